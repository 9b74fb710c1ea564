package ingest

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Replay adds to trace the branches and fall-throughs that counts stand for, as BOLT would have recorded them.
// It reads the instructions from builder, so graph must be the last that builder made.
func Replay(builder *cfg.Builder, graph *cfg.Graph, counts *cfg.Counts, trace *recording.Trace) {
	note := func(from, to vaddr.In, count uint64) {
		recording.Count(trace.Branches, recording.Pair{From: from, To: to}, count)
	}
	// The counts don't say which of several jumps through one table went where. So each jump in turn takes
	// from what is left of the table's counts.
	left := append([]uint64(nil), counts.Edges...)
	for id := range graph.Hubs() {
		_, after := builder.Instructions(id)
		last := &builder.Listing.Insts[after-1]
		for i, end := graph.Out(id); i < end; i++ {
			switch edge, count := graph.Edges[i], counts.Edges[i]; {
			case edge.To == cfg.Exit:
			case edge.To >= graph.Hubs():
				for onward, stop := graph.Out(edge.To); onward < stop && count > 0; onward++ {
					if to, share := graph.Edges[onward].To, min(count, left[onward]); to != cfg.Exit {
						note(last.Addr, graph.Blocks[to].Addr, share)
						count, left[onward] = count-share, left[onward]-share
					}
				}
			case i == end-1 && !last.Stops():
				from, target := after-1, graph.Blocks[edge.To].Addr
				insts := builder.Listing.Insts
				// BOLT makes a block of the padding after a conditional jump.
				if graph.Blocks[id].Ending == cfg.CondJump && last.End() < target && edge.To == id+1 {
					note(last.Addr, last.End(), count)
				}
				for from+1 < len(insts) && insts[from+1].Addr == insts[from].End() && insts[from].End() < target {
					from++
				}
				note(insts[from].Addr, target, count)
			default:
				note(last.Addr, graph.Blocks[edge.To].Addr, count)
			}
		}
	}
	for call := range graph.CallCounts(counts) {
		note(call.Addr, builder.Index.Funcs[call.Callee].Addr, call.Count)
	}
}

// Accesses returns the data samples of the functions that are unchanged in the binary, as unbound functions.
func Accesses(x *index.Index, functions []profile.Function) (unbound []profile.Function) {
	for i := range functions {
		f := &functions[i]
		name := x.Ranked(f.Name, f.Rank)
		if name == nil || x.EntryAt(name.Addr) == index.None || x.Funcs[x.EntryAt(name.Addr)].Hash != f.Hash {
			continue
		}
		for _, access := range f.Accesses {
			for id, part := range x.Parts(x.EntryAt(name.Addr)) {
				if uint32(access.Offset) < part.Size {
					unbound = append(unbound, profile.Function{Name: x.Text(x.NameOf(id)), Rank: x.NameOf(id).Rank, Accesses: []profile.Access{access}})
					break
				}
				access.Offset -= vaddr.Offset(part.Size)
			}
		}
	}
	return unbound
}

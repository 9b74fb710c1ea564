// Package describe writes down a program's functions in the form that a profile stores.
//
// A profile outlives the build that it was made for, so it can hold no address and no function ID.
// It knows a function by its name and hashes, and a block by its offset and hashes.
package describe

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Identify returns a function's names and hashes as a profile holds them.
func Identify(x *index.Index, id index.FuncID) profile.Function {
	name, f := x.NameOf(id), &x.Funcs[id]
	known := profile.Function{Name: x.Text(name), Rank: name.Rank, FileRank: name.FileRank, Hash: f.Hash, LooseHash: f.LooseHash}
	if name.FileRank != 0 {
		known.File = x.FileOf(name)
	}
	return known
}

// AppendBlocks appends the blocks of the builder's last graph, without counts.
func AppendBlocks(blocks []profile.Block, b *cfg.Builder) []profile.Block {
	blocks = slices.Grow(blocks, len(b.Graph().Blocks))
	offset := vaddr.Offset(0)
	for id, block := range b.Graph().Blocks {
		strict, loose := b.BlockHashes(cfg.BlockID(id))
		blocks = append(blocks, profile.Block{Offset: offset, Size: block.Size, Hash: uint32(strict), LooseHash: uint32(loose ^ loose>>32)})
		offset = vaddr.Add(offset, block.Size)
	}
	return blocks
}

// AppendEdges appends the edges of a graph that stay inside its function.
func AppendEdges(edges []profile.Edge, g *cfg.Graph, counts *cfg.Counts) []profile.Edge {
	for i, edge := range g.Edges {
		if edge.To != cfg.Exit {
			edges = append(edges, profile.Edge{From: uint32(edge.From), To: uint32(edge.To), Count: counts.Edges[i]})
		}
	}
	return edges
}

// Function returns the builder's last graph with its counts.
func Function(b *cfg.Builder, counts *cfg.Counts) profile.Function {
	g := b.Graph()
	f := Identify(b.Index, g.Func)
	f.Entries, f.Sampled, f.Blocks = counts.Entries, counts.Sampled, AppendBlocks(nil, b)
	for id := range f.Blocks {
		f.Blocks[id].Count = counts.Blocks[id]
	}
	f.Edges = AppendEdges(nil, g, counts)
	for call := range g.CallCounts(counts) {
		if block, callee := g.BlockAt(call.Addr), b.Index.NameOf(call.Callee); callee != nil && block != cfg.Exit {
			f.Calls = append(f.Calls, profile.Call{
				Block: uint32(block), Offset: vaddr.OffsetFrom(g.Blocks[block].Addr, call.Addr),
				Callee: b.Index.Text(callee), CalleeRank: callee.Rank, Count: call.Count,
			})
		}
	}
	return f
}

package match

import (
	"math/bits"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

const unpaired = -1

// blockGraph is one build of a function, in a form that is the same for a record and for the binary.
type blockGraph struct {
	blocks []profile.Block
	// A block of only a jump comes and goes with the layout, so edges skip it. onward has the target of
	// each such block, and for any other block that block itself.
	onward []int32
	// next and previous hold each block's neighbours, and counts runs parallel to next.
	next, previous [][]int32
	counts         [][]uint64
	// callers has the one block that calls a function, or unpaired if there are several.
	callers map[index.FuncID]int32
	// partner is the block of the other build.
	partner []int32
}

func (m *matcher) recordedGraph(f *profile.Function) *blockGraph {
	o := newGraph(f.Blocks, f.Edges)
	for _, call := range f.Calls {
		o.addCall(int32(call.Block), m.callee(call.Callee, call.CalleeRank))
	}
	return o
}

func builtGraph(g *cfg.Graph, blocks []profile.Block) *blockGraph {
	edges := make([]profile.Edge, 0, len(g.Edges))
	for _, edge := range g.Edges {
		if edge.To != cfg.Exit {
			edges = append(edges, profile.Edge{From: uint32(edge.From), To: uint32(edge.To)})
		}
	}
	o := newGraph(blocks, edges)
	for _, call := range g.Calls {
		o.addCall(int32(call.Block), call.Callee)
	}
	return o
}

func newGraph(blocks []profile.Block, edges []profile.Edge) *blockGraph {
	n := len(blocks)
	o := &blockGraph{
		blocks: blocks, onward: make([]int32, n), partner: make([]int32, n), callers: map[index.FuncID]int32{},
		next: make([][]int32, n), previous: make([][]int32, n), counts: make([][]uint64, n),
	}
	for b := range o.onward {
		o.onward[b], o.partner[b] = int32(b), unpaired
	}
	empty, _ := arch.Hasher{}.Sums()
	isJump := func(b uint32) bool { return b > 0 && blocks[b].Size > 0 && blocks[b].Hash == uint32(empty) }
	for _, edge := range edges {
		if isJump(edge.From) && !isJump(edge.To) {
			o.onward[edge.From] = int32(edge.To)
		}
	}
	for _, edge := range edges {
		if from, to := int32(edge.From), o.onward[edge.To]; o.onward[from] == from {
			o.next[from], o.counts[from] = append(o.next[from], to), append(o.counts[from], edge.Count)
			o.previous[to] = append(o.previous[to], from)
		}
	}
	return o
}

func (o *blockGraph) addCall(block int32, callee index.FuncID) {
	if other, known := o.callers[callee]; known && other != block {
		block = unpaired
	}
	if callee != index.None {
		o.callers[callee] = block
	}
}

// isOpen reports whether b is a block that still needs a partner.
func (o *blockGraph) isOpen(b int32) bool {
	return b >= 0 && int(b) < len(o.blocks) && o.partner[b] == unpaired && o.onward[b] == b
}

// labels returns three hashes for each block: of the block alone, with its neighbours, and with theirs too.
func (o *blockGraph) labels(hash func(*profile.Block) uint32) (labels [3][]uint64) {
	const odd = 0x9e3779b97f4a7c15
	mix := func(h uint64) uint64 { return bits.RotateLeft64(h*odd, 31) * odd }
	for depth := range labels {
		labels[depth] = make([]uint64, len(o.blocks))
		for b := range o.blocks {
			label := uint64(hash(&o.blocks[b])) + 1
			// A hub changes with any one of its many neighbours, and would pass that on to all.
			if depth > 0 && o.blocks[b].Size > 0 {
				for _, side := range [...][]int32{o.next[b], o.previous[b]} {
					label = mix(label)
					for _, neighbour := range side {
						label += labels[depth-1][neighbour]
					}
				}
			}
			labels[depth][b] = mix(label)
		}
	}
	return labels
}

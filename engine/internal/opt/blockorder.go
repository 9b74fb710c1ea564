package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/memo"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/opt/order"
	"github.com/postlink/postlink/engine/internal/profile"
)

// The order of a function's blocks depends only on what a profile stores: their sizes and counts, and the edges between
// them. So it can be worked out before the link, and holds for as long as the function's graph stays as it was recorded.

var orderKind = memo.KindOf("block order", order.Version)

// minMemoBlocks is the fewest hot blocks for which a look-up is quicker than the search.
const minMemoBlocks = 4

// PrecomputeOrders gives a recording memo the block orders that ByProfile will ask for.
func PrecomputeOrders(p *profile.Profile, into *memo.Memo, workers parallel.Workers) error {
	orderers, functions := make([]blockOrderer, workers.Count()), make([]profile.Function, workers.Count())
	return workers.Try(p.Len(), func(worker, i int) error {
		f := &functions[worker]
		if err := p.Decode(i, f); err != nil || !f.Bound() {
			return err
		}
		orderers[worker].order(f.Blocks, f.Edges, into)
		return nil
	})
}

// blockOrderer orders the hot blocks of one function at a time. Its slices are scratch space.
type blockOrderer struct {
	// hot lists the blocks to be ordered. nodeOf gives each block's position there, or -1 if it is cold.
	hot, nodeOf []int32
	// firstEdge holds where each block's edges start, and then their end.
	firstEdge []int32
	nodes     []order.Node
	edges     []order.Edge
	inputs    []uint64
	ordered   []int32
	search    order.Scratch
}

// order returns the entry and the blocks that ran, in their new order. The edges must be grouped by their source. known may be nil.
func (o *blockOrderer) order(blocks []profile.Block, edges []profile.Edge, known *memo.Memo) []int32 {
	o.hot, o.nodes, o.nodeOf = o.hot[:0], o.nodes[:0], flat.Cleared(o.nodeOf, len(blocks))
	for id, block := range blocks {
		o.nodeOf[id] = -1
		if id == 0 || block.Count > 0 && !block.IsHub() {
			o.nodeOf[id], o.hot = int32(len(o.hot)), append(o.hot, int32(id))
			o.nodes = append(o.nodes, order.Node{Size: max(1, block.Size), Count: max(1, block.Count)})
		}
	}
	// One more node stands for all the cold blocks, so that a jump to one still counts as conditional.
	o.nodes = append(o.nodes, order.Node{Size: 1})
	o.findHotEdges(blocks, edges)
	o.ordered = o.ordered[:0]
	for _, node := range o.searchOrReuse(known) {
		if int(node) < len(o.hot) {
			o.ordered = append(o.ordered, o.hot[node])
		}
	}
	return o.ordered
}

// findHotEdges lists the edges that leave the hot blocks.
func (o *blockOrderer) findHotEdges(blocks []profile.Block, edges []profile.Edge) {
	o.firstEdge = flat.Cleared(o.firstEdge, len(blocks)+1)
	for _, edge := range edges {
		o.firstEdge[edge.From+1]++
	}
	for id := range blocks {
		o.firstEdge[id+1] += o.firstEdge[id]
	}
	o.edges = o.edges[:0]
	for from, id := range o.hot {
		out := edges[o.firstEdge[id]:o.firstEdge[id+1]]
		isConditional := len(out) > 1
		// An indirect jump leads to a hub, which others may share. The one that brings most of its count takes over the hub's edges.
		if len(out) > 0 && blocks[out[0].To].IsHub() {
			hub := out[0].To
			if out[0].Count <= blocks[hub].Count/2 {
				continue
			}
			out, isConditional = edges[o.firstEdge[hub]:o.firstEdge[hub+1]], false
		}
		for _, edge := range out {
			if to := o.nodeOf[edge.To]; to >= 0 {
				o.edges = append(o.edges, order.Edge{From: int32(from), To: to, Count: edge.Count})
			} else if isConditional {
				o.edges = append(o.edges, order.Edge{From: int32(from), To: int32(len(o.hot))})
			}
		}
	}
}

func (o *blockOrderer) searchOrReuse(known *memo.Memo) []int32 {
	if known == nil || len(o.hot) < minMemoBlocks {
		return o.search.OrderBlocks(o.nodes, o.edges)
	}
	o.inputs = append(o.inputs[:0], uint64(len(o.nodes)))
	for _, node := range o.nodes {
		o.inputs = append(o.inputs, uint64(node.Size), node.Count)
	}
	for _, edge := range o.edges {
		o.inputs = append(o.inputs, uint64(edge.From)<<32|uint64(edge.To), edge.Count)
	}
	key := orderKind.Key(flat.Bytes(o.inputs))
	for value := range known.Values(key) {
		if stored := flat.Records[int32](value); len(stored) == len(o.nodes) {
			known.Reused(key, value)
			return stored
		}
	}
	found := o.search.OrderBlocks(o.nodes, o.edges)
	known.Computed(key, func() []byte { return flat.Bytes(slices.Clone(found)) })
	return found
}

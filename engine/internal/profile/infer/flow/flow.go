// Package flow turns partial and contradictory counts on a graph into a flow:
// whole counts with which every block is left as often as it is entered.
//
// The flow is the one that departs least from the counts, each weighed by the trust
// in it. That is a minimum-cost flow (Levin, Newman and Haber, "Complementing Missing
// and Inaccurate Profiling Using a Minimum Cost Circulation Algorithm"). The search
// starts from the counts themselves, so it works only where they disagree.
package flow

// Outside is the far end of an edge into or out of the function.
const Outside = -1

// Estimate is a count, and the cost of being wrong about it by one.
type Estimate struct {
	Count uint64
	// Trust may be 0 for a mere guess.
	Trust uint8
}

// Edge leads from one block to another. Either end may be Outside.
type Edge struct {
	From, To int32
	Estimate
}

// MaxCount bounds the counts that are taken in, so that no sum overflows.
const MaxCount = 1 << 44

// effort is the work allowed for each block and edge.
const effort = 512

// Infer returns the flow through each block and along each edge. The time is nearly
// linear: a graph whose counts disagree so widely that it would take longer keeps the
// contradictions that are left, and consistent is false.
func Infer(blocks []Estimate, edges []Edge) (blockCounts, edgeCounts []uint64, consistent bool) {
	// A block is an arc from the node where its edges arrive to the one where they leave.
	outside := int32(2 * len(blocks))
	n := newNetwork(int(outside)+1, len(blocks)+len(edges))
	for b, estimate := range blocks {
		n.add(int32(2*b), int32(2*b+1), estimate)
	}
	for _, edge := range edges {
		from, to := 2*edge.From+1, 2*edge.To
		if edge.From == Outside {
			from = outside
		}
		if edge.To == Outside {
			to = outside
		}
		n.add(from, to, edge.Estimate)
	}
	consistent = n.balance(effort * len(n.arcs))
	counts := make([]uint64, len(n.arcs))
	for i := range n.arcs {
		counts[i] = uint64(n.arcs[i].flow)
	}
	return counts[:len(blocks):len(blocks)], counts[len(blocks):], consistent
}

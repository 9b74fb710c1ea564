package infer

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

// effort is the number of search steps allowed for each block and edge.
const effort = 512

// Repair turns partial and contradictory counts into a flow, and returns the count of each block and edge.
//
// It finds the flow that departs least from the given counts, each weighted by its Trust. That is a
// minimum-cost flow (Levin, Newman and Haber, "Complementing Missing and Inaccurate Profiling Using a
// Minimum Cost Circulation Algorithm"). The search starts from the counts themselves, so it has work
// to do only where they disagree.
//
// The work is limited to be nearly linear in the size of the graph. If that is not enough, some
// contradictions remain, and consistent is false.
func Repair(blocks []Estimate, edges []Edge) (blockCounts, edgeCounts []uint64, consistent bool) {
	// Each block becomes two nodes, one where its edges arrive and one where they leave.
	// The arc between them carries the block's count.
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

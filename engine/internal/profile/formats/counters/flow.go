package counters

// flow is an arc with its count. Node 0 is the outside, and block n is node n+1.
type flow struct {
	from, to int
	flags    ArcFlags
	count    int64
	// largest is the largest counter that a derived count depends on.
	largest int64
}

func (fl *flow) has(flags ArcFlags) bool { return fl.flags&flags != 0 }

// ends returns the nodes in whose balance the arc takes part.
func (fl *flow) ends() (from, to int) {
	if !fl.has(FromOutside) {
		from = fl.from
	}
	if !fl.has(ToOutside) {
		to = fl.to
	}
	return from, to
}

// conserve works out the counts of the arcs that have no counter, which form a tree. As much flows
// out of a node as into it, so a node with only one unknown arc gives that arc's count, and the
// tree can be solved from its leaves inwards. The outside's own balance is never used, since a
// process may die in the function and not come out.
func conserve(flows []flow, nodes int) {
	// surplus is what is known to enter a node, less what is known to leave it. degree counts its unknown
	// arcs, and unknown is the XOR of their positions: once only one is left, that is its position.
	state := make([]struct {
		surplus, largest int64
		degree, unknown  int
	}, nodes)
	for i, fl := range flows {
		source, target := fl.ends()
		from, to := &state[source], &state[target]
		if fl.has(Counted) {
			from.surplus, from.largest = from.surplus-fl.count, max(from.largest, fl.count)
			to.surplus, to.largest = to.surplus+fl.count, max(to.largest, fl.count)
			continue
		}
		from.degree, from.unknown = from.degree+1, from.unknown^i
		to.degree, to.unknown = to.degree+1, to.unknown^i
	}
	for leaf := range nodes {
		for node := leaf; node != 0 && state[node].degree == 1; {
			solved := state[node]
			fl := &flows[solved.unknown]
			from, other := fl.ends()
			fl.count, fl.largest = solved.surplus, solved.largest
			if other == node {
				other, fl.count = from, -solved.surplus
			}
			state[node].degree = 0
			next := &state[other]
			next.degree, next.unknown = next.degree-1, next.unknown^solved.unknown
			next.surplus, next.largest = next.surplus+solved.surplus, max(next.largest, solved.largest)
			node = other
		}
	}
}

// dropNoise zeroes the derived counts that lost updates can explain. Threads overwrite each other's counts for the moment
// until they start taking turns, and a difference of two such counters would make an edge that never ran look warm.
// A counter that is not zero proves that its arc ran, so a block keeps the best way into such an arc.
func dropNoise(flows []flow, nodes int) {
	// The moment lasts for some ten thousand passes, and comes again now and then.
	const firstLoss, laterShare, largestShare = 1 << 16, 256, 32
	isNoise := func(fl *flow) bool {
		return !fl.has(Counted) && fl.count <= min(fl.largest/largestShare, firstLoss+fl.largest/laterShare)
	}
	// best holds the position of the largest arc into each node, plus one.
	best, ran := make([]int, nodes), make([]int, 0, nodes)
	for i := range flows {
		fl := &flows[i]
		if _, to := fl.ends(); best[to] == 0 || fl.count > flows[best[to]-1].count {
			best[to] = i + 1
		}
		if from, _ := fl.ends(); fl.count > 0 && !isNoise(fl) {
			ran = append(ran, from)
		}
	}
	for len(ran) > 0 {
		node := ran[len(ran)-1]
		if ran = ran[:len(ran)-1]; node == 0 || best[node] == 0 {
			continue
		}
		way := &flows[best[node]-1]
		from, _ := way.ends()
		way.count, way.largest, best[node], ran = max(way.count, 1), 0, 0, append(ran, from)
	}
	for i := range flows {
		if isNoise(&flows[i]) {
			flows[i].count = 0
		}
	}
}

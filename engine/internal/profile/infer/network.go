package infer

import (
	"container/heap"
	"math"
)

type arc struct {
	from, to       int32
	flow, estimate int64
	// raise and lower are the costs of each unit above and below the estimate.
	raise, lower int64
}

// A step is a direction on an arc: step 2i goes along arc i, and step 2i+1 against it.
type step = int32

const noStep step = -1

type node struct {
	// surplus is what enters less what leaves.
	surplus int64
	// potential makes the cost of every step non-negative, as Dijkstra's search needs.
	potential int64
	firstStep step

	// search numbers the last search that reached the node, so that nothing has to be cleared
	// between searches. distance and via are that search's.
	search   int32
	distance int64
	via      step
}

type network struct {
	arcs  []arc
	nodes []node
	// nextStep chains the steps that leave one node.
	nextStep []step

	searches int32
	queue    queue
	settled  []int32
	work     int
}

func newNetwork(nodes, arcs int) *network {
	n := &network{arcs: make([]arc, 0, arcs), nodes: make([]node, nodes), nextStep: make([]step, 0, 2*arcs)}
	for i := range n.nodes {
		n.nodes[i].firstStep = noStep
	}
	return n
}

func (n *network) add(from, to int32, e Estimate) {
	count, cost := int64(min(e.Count, MaxCount)), 1+int64(e.Trust)
	a := arc{from: from, to: to, flow: count, estimate: count, raise: cost, lower: cost}
	// Code that did run is better evidence than code that did not: many cold blocks look alike.
	if count > 0 {
		a.lower += cost / 2
	}
	n.arcs = append(n.arcs, a)
	for _, end := range [...]int32{from, to} {
		n.nextStep = append(n.nextStep, n.nodes[end].firstStep)
		n.nodes[end].firstStep = step(len(n.nextStep) - 1)
	}
	n.nodes[from].surplus -= count
	n.nodes[to].surplus += count
}

// follow returns where a step leads, what a unit costs on it, and for how many units that holds.
func (n *network) follow(s step) (to int32, cost, room int64) {
	switch a := &n.arcs[s/2]; {
	case s%2 == 0 && a.flow < a.estimate:
		return a.to, -a.lower, a.estimate - a.flow
	case s%2 == 0:
		return a.to, a.raise, math.MaxInt64
	case a.flow > a.estimate:
		return a.from, -a.raise, a.flow - a.estimate
	default:
		return a.from, a.lower, a.flow
	}
}

// balance sends each node's surplus to the nearest node with a deficit, and reports whether the budget was enough.
// There always is a path, if only back along the arcs that brought the surplus.
func (n *network) balance(budget int) bool {
	// Large amounts go first: they matter most, and moving them often cancels small ones.
	for least := int64(MaxCount); least > 0; least >>= 4 {
		for source := range int32(len(n.nodes)) {
			for n.nodes[source].surplus >= least {
				if n.work > budget {
					return false
				}
				n.send(source, n.nearestDeficit(source))
			}
		}
	}
	return true
}

// nearestDeficit is Dijkstra's search. It leaves the path in the nodes' via.
func (n *network) nearestDeficit(source int32) (sink int32) {
	n.searches++
	n.queue, n.settled = n.queue[:0], n.settled[:0]
	n.reach(source, 0, noStep)
	for {
		nearest := n.queue.take()
		at := &n.nodes[nearest.node]
		if nearest.distance > at.distance {
			continue
		}
		if at.surplus < 0 {
			for _, id := range n.settled {
				n.nodes[id].potential += n.nodes[id].distance - at.distance
			}
			return nearest.node
		}
		n.settled = append(n.settled, nearest.node)
		for s := at.firstStep; s != noStep; s = n.nextStep[s] {
			n.work++
			if to, cost, room := n.follow(s); room > 0 {
				n.reach(to, at.distance+cost+at.potential-n.nodes[to].potential, s)
			}
		}
	}
}

func (n *network) reach(id int32, distance int64, via step) {
	if at := &n.nodes[id]; at.search != n.searches || distance < at.distance {
		at.search, at.distance, at.via = n.searches, distance, via
		n.queue = append(n.queue, reached{distance, id})
		heap.Fix(&n.queue, len(n.queue)-1)
	}
}

// send moves flow along the last search's path, as much as it can before the cost of a unit changes.
func (n *network) send(source, sink int32) {
	amount := min(n.nodes[source].surplus, -n.nodes[sink].surplus)
	for at := sink; at != source; at, _, _ = n.follow(n.nodes[at].via ^ 1) {
		_, _, room := n.follow(n.nodes[at].via)
		amount = min(amount, room)
	}
	for at := sink; at != source; at, _, _ = n.follow(n.nodes[at].via ^ 1) {
		s := n.nodes[at].via
		n.arcs[s/2].flow += amount * int64(1-2*(s%2))
	}
	n.nodes[source].surplus -= amount
	n.nodes[sink].surplus += amount
}

type reached struct {
	distance int64
	node     int32
}

// queue is a heap that passes no element through an interface, which would allocate.
type queue []reached

func (q *queue) Len() int           { return len(*q) }
func (q *queue) Less(i, j int) bool { return (*q)[i].distance < (*q)[j].distance }
func (q *queue) Swap(i, j int)      { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *queue) Push(r any)         { *q = append(*q, r.(reached)) }

func (q *queue) Pop() any {
	*q = (*q)[:len(*q)-1]
	return nil
}

func (q *queue) take() reached {
	first := (*q)[0]
	heap.Pop(q)
	return first
}

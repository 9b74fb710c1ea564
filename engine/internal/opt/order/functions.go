package order

import (
	"math"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Call is a call site and one of its targets.
type Call struct {
	From, To int32
	Offset   vaddr.Offset // of the call in From
	Count    uint64
}

// The cache-directed sort's model, with the values that LLVM uses.
const (
	maxFunctionChain = 128
	cachePage        = 2048 // bytes; the cache holds 16 such pages
	missWeight       = 0.25 // the cost of a cache miss, relative to the gain from a call that is near
)

// OrderFunctions returns the IDs of all nodes in cache-directed order: functions
// that call each other often lie close, unless that would dilute hot code with
// lukewarm code, and the densest chains come first. Ties keep the input's order.
//
// A node's count is the work done in it, in any one unit, such as executed
// instructions or bytes.
func OrderFunctions(nodes []Node, calls []Call) []int32 {
	var c cacheModel
	c.reset(nodes)
	c.arcs = make([]arc, 0, len(calls))
	totalCalls := 0.0
	for _, call := range calls {
		if call.Count > 0 && call.From != call.To {
			c.arcs = append(c.arcs, arc{from: call.From, to: call.To, site: call.Offset, count: float64(call.Count)})
			totalCalls += float64(call.Count)
		}
	}
	totalWork, hotSize := 0.0, int64(0)
	for _, function := range c.chains {
		totalWork += function.count
		if function.count > 0 {
			hotSize += function.size
		}
	}
	c.perWork = 1 / max(totalWork, 1)
	c.missCost = missWeight * totalCalls
	c.apart = nearness(hotSize)
	c.merge(&c, maxFunctionChain)
	return c.order(none)
}

// cacheModel is the objective for functions.
type cacheModel struct {
	merger
	perWork  float64 // turns a count into a share of all work
	missCost float64 // the cost if all work missed the cache, in the same unit as calls
	apart    float64 // the nearness of functions in different chains
}

// nearness is what one call gains from spanning only so many bytes. It falls with the fourth root of the distance.
func nearness(distance int64) float64 {
	return 1 / math.Sqrt(math.Sqrt(max(math.Abs(float64(distance)), 0.1)))
}

// misses estimates the share of all work that is in this code and misses: a page
// has left the cache if the last 16 accesses all went elsewhere.
func (c *cacheModel) misses(count float64, size int64) float64 {
	share := count * c.perWork
	elsewhere := max(1-share*cachePage/float64(size), 0)
	for range 4 {
		elsewhere *= elsewhere
	}
	return share * elsewhere
}

// best tries the two chains in both orders. Unlike chains of blocks, they are never cut.
func (c *cacheModel) best(l *link) (splice, float64) {
	first, second := l.ends[0], l.ends[1]
	if c.chains[second].earliest < c.chains[first].earliest {
		first, second = second, first
	}
	x, y := &c.chains[first], &c.chains[second]
	var kept, swapped float64
	for i := l.arcs.head; i != none; i = c.arcs[i].next {
		a := &c.arcs[i]
		from := &c.places[a.from]
		distance := c.places[a.to].offset - from.offset - int64(a.site)
		if from.chain != first {
			distance = -distance
		}
		kept += a.count * (nearness(distance+x.size) - c.apart)
		swapped += a.count * (nearness(distance-y.size) - c.apart)
	}
	saved := c.misses(x.count, x.size) + c.misses(y.count, y.size) - c.misses(x.count+y.count, x.size+y.size)
	// Small chains go first: they put little distance between others.
	gain := (max(kept, swapped) + c.missCost*saved) / float64(min(x.size, y.size))
	if swapped > kept {
		return splice{second, first, none, y.tail}, gain
	}
	return splice{first, second, none, x.tail}, gain
}

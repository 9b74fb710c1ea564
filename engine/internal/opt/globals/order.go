package globals

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/opt/order"
)

// Order is a way to order the hot clusters.
type Order uint8

const (
	// ByTime puts clusters side by side that are used one after the other.
	ByTime Order = iota
	// ByCount puts those with the most accesses for each byte first.
	ByCount
	// ByFunction groups them by the hottest function that uses them.
	ByFunction
)

func denserFirst(a, b *cluster) int {
	return cmp.Compare(float64(b.total())/float64(b.Size()), float64(a.total())/float64(a.Size()))
}

// chooseHot picks the clusters to pack, the densest first as far as the bounds allow, and orders them.
func (p *planner) chooseHot() {
	var candidates []*cluster
	for _, s := range p.chosen {
		for _, c := range s.clusters {
			wanted := func(o *object) bool { return p.Only.MatchString(p.index.Text(o.name)) }
			if c.pinned == "" && p.Only != nil && !slices.ContainsFunc(c.objects, wanted) {
				c.pinned = unwanted
			}
			if c.pinned == "" && (c.total() > 0 || p.Shuffle != 0 || p.Only != nil) {
				candidates = append(candidates, c)
			}
		}
	}
	slices.SortStableFunc(candidates, denserFirst)
	symbols, bytes := 0, 0
	for _, c := range candidates {
		if p.MaxSymbols > 0 && symbols+len(c.objects) > p.MaxSymbols || p.MaxBytes > 0 && bytes+int(c.Size()) > p.MaxBytes {
			c.pinned = overBudget
			continue
		}
		symbols, bytes = symbols+len(c.objects), bytes+int(c.Size())
		s := p.chosen.at(c.Start)
		s.hot = append(s.hot, c)
	}
	for _, s := range p.chosen {
		switch {
		case p.Shuffle != 0:
			rand.New(rand.NewPCG(p.Shuffle, s.Addr)).Shuffle(len(s.hot), func(i, j int) { s.hot[i], s.hot[j] = s.hot[j], s.hot[i] })
		case p.Order == ByFunction:
			// A cluster that only memory samples saw has the rank 0, which wraps around and so sorts last.
			slices.SortStableFunc(s.hot, func(a, b *cluster) int { return cmp.Compare(uint(a.hottestUser-1), uint(b.hottestUser-1)) })
		case p.Order == ByTime:
			s.hot = p.orderByTime(s.hot)
		}
	}
}

// orderByTime treats a use of one cluster after another as the function order treats a call.
func (p *planner) orderByTime(hot []*cluster) []*cluster {
	nodes, nodeOf := make([]order.Node, len(hot)), map[*cluster]int32{}
	for i, c := range hot {
		nodes[i], nodeOf[c] = order.Node{Size: c.Size(), Count: c.total()}, int32(i)
	}
	var links []order.Call
	for both, count := range p.affinity {
		a, isA := nodeOf[both[0]]
		if b, isB := nodeOf[both[1]]; isA && isB {
			links = append(links, order.Call{From: min(a, b), To: max(a, b), Offset: vaddr.Offset(nodes[min(a, b)].Size / 2), Count: count})
		}
	}
	slices.SortFunc(links, func(a, b order.Call) int { return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To)) })
	ordered := make([]*cluster, 0, len(hot))
	for _, node := range order.OrderFunctions(nodes, links) {
		ordered = append(ordered, hot[node])
	}
	return ordered
}

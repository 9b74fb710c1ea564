package placement

import (
	"github.com/postlink/postlink/engine/internal/cfg"
	"github.com/postlink/postlink/engine/internal/emit"
)

const (
	loopAlignment = 16
	// minTrips is how often a loop must go round, for each time that its padding is run through.
	minTrips = 4
	// minLoopCount spares the bytes of loops that hardly ran.
	minLoopCount = 1000
)

// alignLoops aligns the targets of hot backward jumps.
func alignLoops(g *cfg.Graph, counts *cfg.Counts, nodes []emit.Node) {
	// Positions are offset by one, so that 0 is a block that is not here.
	position := make([]int, len(g.Blocks))
	for i, node := range nodes {
		position[node.Block] = i + 1
	}
	back, fall := make([]uint64, len(nodes)), make([]uint64, len(nodes))
	for i, edge := range g.Edges {
		if edge.To == cfg.Exit || position[edge.From] == 0 || position[edge.To] == 0 {
			continue
		}
		if from, to := position[edge.From], position[edge.To]; to <= from {
			back[to-1] += counts.Edges[i]
		} else if to == from+1 {
			fall[to-1] += counts.Edges[i]
		}
	}
	for i := range nodes {
		if back[i] >= minLoopCount && back[i]/minTrips >= max(fall[i], counts.Entries) {
			nodes[i].Align, nodes[i].MaxPadding = loopAlignment, loopAlignment-1
		}
	}
}

package cfg

import (
	"slices"
	"testing"
)

func graphOf(successors [][]BlockID, cold ...BlockID) *Graph {
	g := &Graph{}
	for from, targets := range successors {
		g.Blocks = append(g.Blocks, Block{firstEdge: uint32(len(g.Edges))})
		for _, to := range targets {
			g.Edges = append(g.Edges, Edge{From: BlockID(from), To: to})
		}
	}
	for _, id := range cold {
		g.Blocks[id].Flags = CallsCold
	}
	return g
}

func TestLoopDepths(t *testing.T) {
	for name, c := range map[string]struct {
		graph *Graph
		want  []int32
	}{
		"a backward jump that is no loop": {graphOf([][]BlockID{{2}, {Exit}, {1}}), []int32{0, 0, 0}},
		"one block":                       {graphOf([][]BlockID{{1}, {1, 2}, {}}), []int32{0, 1, 0}},
		"nested, with the tests last":     {graphOf([][]BlockID{{4}, {3}, {3}, {2, 4}, {1, 5}, {}}), []int32{0, 1, 2, 2, 1, 0}},
		"two back edges":                  {graphOf([][]BlockID{{1}, {2, 3}, {1}, {1, 4}, {}}), []int32{0, 1, 1, 1, 0}},
		"two entries":                     {graphOf([][]BlockID{{1, 2}, {2}, {1, 3}, {}}), []int32{0, 1, 1, 0}},
		"a stack check":                   {graphOf([][]BlockID{{2, 1}, {}, {0}}, 2), []int32{0, 0, 0}},
		"a loop that nothing leads to":    {graphOf([][]BlockID{{}, {1}}), []int32{0, 0}},
	} {
		if got := c.graph.LoopDepths(); !slices.Equal(got, c.want) {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}

package match

import (
	"testing"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

func TestJumpToTheEntryMayBeAnEdgeOrAnExit(t *testing.T) {
	for _, to := range []cfg.BlockID{0, cfg.Exit} {
		for _, edges := range [][]profile.Edge{nil, {{Count: 7}}} {
			graph := &cfg.Graph{Blocks: make([]cfg.Block, 1), Edges: []cfg.Edge{{To: to}}}
			recorded := &profile.Function{Blocks: []profile.Block{{Count: 7}}, Edges: edges}
			var counts cfg.Counts
			if !copyCounts(graph, recorded, &counts) || counts.Edges[0] != 7 {
				t.Errorf("a jump to %d, recorded as %v, has the counts %v", to, edges, counts.Edges)
			}
		}
	}
}

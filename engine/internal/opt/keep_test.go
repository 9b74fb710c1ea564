package opt

import (
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/plan/plantest"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

func keptOf(f *plan.Function) (blocks []cfg.BlockID) {
	for id := range f.Graph.Hubs() {
		if f.Keeps(id) {
			blocks = append(blocks, id)
		}
	}
	return blocks
}

func TestWhichColdBlocksAreKept(t *testing.T) {
	// Block 0 is long enough to take a forwarding jump. It branches over block 1, and only that branch ran.
	prologue := strings.Repeat("b801000000", 3) + "85ff"
	const done = "31c0 c3"
	for _, c := range []struct {
		name, code string
		want       []cfg.BlockID
	}{
		{"one that returns", prologue + "7403  ffc0 c3" + done, []cfg.BlockID{1}},
		{"one that rejoins by a near jump", prologue + "7407  ffc0 e900000000" + done, []cfg.BlockID{1}},
		{"one that calls a function with no return", prologue + "7405  e8e8000000" + done, []cfg.BlockID{1}},
		{"not one that rejoins by a short jump", prologue + "7404  ffc0 eb00" + done, nil},
		{"not one that falls through", prologue + "7402  ffc0" + done, nil},
		{"one that returns, but not the one before it, which branches to a block that must move", prologue + "7407  7803  ffc0 c3  ffc8" + done, []cfg.BlockID{2}},
		{"not one under the forwarding jump", "85ff 7403  ffc0 c3" + done, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := plantest.New(t, c.code, "0f0b")
			got := ByProfile(&p.Input, []match.Function{p.Ran(0, 100, 100)}, nil, 1)
			if kept := keptOf(&got.Functions[0]); !slices.Equal(kept, c.want) {
				t.Errorf("kept blocks %v, want %v", kept, c.want)
			}
		})
	}
}

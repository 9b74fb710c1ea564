package verify_test

import (
	"regexp"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

func TestGoFaultsOnAArch64(t *testing.T) {
	t.Setenv("GOARCH", "arm64")
	sample := shuffledGo(t, "exe")
	cases := func(p *pair) (before, after []uint64) {
		before, after = flat.Records[uint64](p.in.Section(".rodata").Data), flat.Records[uint64](p.out.Section(".rodata").Data)
		at := slices.IndexFunc(before, func(w uint64) bool { return w-uint64(p.old("main.choose"))-1 < p.symbol(p.in, "main.choose").Size-1 })
		return before[at:], after[at:]
	}
	for _, c := range []struct {
		name, message string
		damage        func(p *pair)
	}{
		{"length of a run", `"main.rescue": has another value .* table 0`, func(p *pair) { p.goTable("main.rescue", 4)[1]++ }},
		{"restart", `"main.rescue": has another value .* table 3`, func(p *pair) {
			// The second run is the stack check. Its value falls by two and not by one, and the third's rises as much.
			table := p.goTable("main.rescue", 11)
			table[2], table[4] = 3, 4
		}},
		{"case", `in ".rodata": refers to .* in the new "main.choose", but in the input to`, func(p *pair) { _, after := cases(p); after[0] = after[1] }},
		{"case left behind", `must move together`, func(p *pair) { before, after := cases(p); after[0] = before[0] }},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := sample.clone(t)
			c.damage(p)
			if err := p.check(); err == nil || !regexp.MustCompile(c.message).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, c.message)
			}
		})
	}
}

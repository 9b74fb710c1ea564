package cfg

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// findRewrites lists the instructions that need other code in a new place.
func (b *Builder) findRewrites() index.Reason {
	rewrites, ok := b.Decoder.Rewrites(rewriteContext{b})
	if !ok {
		return index.ShortOnlyOperand
	}
	slices.SortFunc(rewrites, func(a, b arch.Rewrite) int { return cmp.Compare(a.Old.Start, b.Old.Start) })
	b.graph.Rewrites = rewrites
	return index.Movable
}

type rewriteContext struct{ *Builder }

func (c rewriteContext) IsEntered(i int) bool { return c.marks[i] != 0 }

func (c rewriteContext) DropsNops() bool { return c.Index.Funcs[c.graph.Func].Has(index.DroppableNops) }

func (c rewriteContext) FieldAt(site vaddr.In) (arch.Field, bool) {
	if refs := c.graph.RefsIn(site, site+1); len(refs) > 0 {
		return refs[0].Field, true
	}
	return 0, false
}

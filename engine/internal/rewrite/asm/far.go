package asm

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Where a near branch may not reach, a far one takes its place. See index.Spread.

// isFar reports whether it takes a far branch to get to what was at an address of the input.
func (a *assembler) isFar(target vaddr.In) bool {
	if x := a.index; x.Spread == index.Apart && a.moves != nil {
		id := x.EntryAt(target)
		return id == index.None || !a.moves[id] || x.Funcs[id].IsCalledAtOldEntry()
	}
	return a.index.Spread != index.Near
}

// listRewrites adds the function's far calls to its graph's rewrites.
func (a *assembler) listRewrites() {
	g := a.plan.Graph
	if a.rewrites = g.Rewrites; a.index.Spread == index.Near {
		return
	}
	a.rewrites = slices.Clone(a.rewrites)
	for _, ref := range g.Refs {
		if ref.Use == index.Call && a.isFar(ref.Target) {
			call := vaddr.Sized(ref.Site-vaddr.In(ref.Lead), uint32(a.arch.CallSize))
			code := a.arch.Far.FarCall(a.index.LacksMark(ref.Target))
			// The instruction that leaves stands for the old call, so that the unwinder finds its landing pad.
			a.rewrites = append(a.rewrites, arch.Rewrite{Old: call, Code: code, Lead: uint8(len(code)) - a.arch.CallSize, HasField: true, Field: arch.PairBits})
		}
	}
	slices.SortFunc(a.rewrites, func(a, b arch.Rewrite) int { return cmp.Compare(a.Old.Start, b.Old.Start) })
}

// farJump writes one to an address of the input.
func (a *assembler) farJump(target vaddr.In) {
	ref := index.Ref{Target: target, Func: a.index.EntryAt(target), Field: arch.PairBits, Use: index.Jump}
	a.out.Fixups.addInput(a.here(), &ref)
	a.out.Bytes = a.arch.Far.AppendFarJump(a.out.Bytes, a.index.LacksMark(target))
}

// Together returns the text with each function's fragments side by side, so that the near jumps between them reach however much code there is.
func (t Text) Together() (joined Text) {
	for _, entry := range t.Hot {
		for i := range entry.Code.Fragments {
			joined.Hot = append(joined.Hot, &entry.Code.Fragments[i])
		}
	}
	return joined
}

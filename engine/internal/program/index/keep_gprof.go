package index

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// A program that is linked with -pg starts with monstartup(__executable_start, etext), and then records only the calls
// and samples between those addresses. So it must be told where the new code ends.

// findProfilerBound finds the instruction that loads etext for that call. If there is none that can be replaced, nothing may move.
func (b *builder) findProfilerBound() {
	if b.profilerStart == None {
		return
	}
	starters := b.targetSet("__monstartup", "monstartup")
	if !slices.ContainsFunc(b.RefsOf(b.profilerStart), func(ref Ref) bool { return starters[ref.Target] }) {
		return
	}
	f := &b.Funcs[b.profilerStart]
	if at, ok := b.Arch.FindSecondArgument(b.Code(f)); ok && !f.Has(Unpatchable) {
		b.ProfilerBound = vaddr.Add(f.Addr, at)
		b.keepInPlace(b.profilerStart, Profiled)
		return
	}
	for id := range FuncID(len(b.Funcs)) {
		b.keepInPlace(id, Profiled)
	}
}

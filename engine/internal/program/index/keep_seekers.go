package index

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// keepTableSeekers serves a program that asks the runtime for its tables. The asker stays, in case it asks about itself.
//
// One that takes a function's value to ask with is after the list of all functions, as libraries for mocking are. It can then
// find any entry by name, and patch, copy or decode the code there. So none of the runtime's code may change.
func (b *builder) keepTableSeekers() {
	if len(b.runtime.TableFinders) == 0 {
		return
	}
	taken, takesFunction := map[vaddr.In]bool{}, false
	for _, call := range b.refsWhere(b.Refs, func(ref *Ref) bool { return ref.Use.IsBranch() && slices.Contains(b.runtime.TableFinders, ref.Target) }) {
		asker := b.RangeAt(call.Site)
		if b.runtime.IsOwn(b.Funcs[asker].Addr, call.Site) {
			continue
		}
		b.keepInPlace(asker, AddressCompared)
		for _, ref := range b.RefsOf(asker) {
			if ref.Use == Address || ref.Use == Read {
				taken[ref.Target], takesFunction = true, takesFunction || ref.Func != None
			}
		}
	}
	if takesFunction || len(taken) > 0 && slices.ContainsFunc(b.Pointers, func(ref Ref) bool { return ref.Func != None && taken[b.SlotOf(&ref)] }) {
		b.keepBytesIn(b.runtime.Code)
	}
}

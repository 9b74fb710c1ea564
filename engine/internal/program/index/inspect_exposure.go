package index

import (
	"debug/elf"
	"slices"
)

// findMerelyListed marks the functions whose addresses are only exported or listed in data, as in a vtable, in a program
// that has no means to do more than call them. Patching an entry takes writable code, and learning a fault's address takes
// a signal handler. An interpreter that exports its whole API has thousands of such functions, and gains much from inlining them.
func (b *builder) findMerelyListed() {
	const writableCode = elf.PF_W | elf.PF_X
	hasWritableCode := slices.ContainsFunc(b.File.Loads(), func(p elf.Prog64) bool { return elf.ProgFlag(p.Flags)&writableCode == writableCode })
	// Nothing is known of the programs that load a library, and a runtime such as Go's makes system calls by their numbers.
	if hasWritableCode || b.File.IsLibrary() || len(b.runtime.Functions) > 0 || len(b.targetSet("mprotect", "pkey_mprotect")) > 0 {
		return
	}
	held := make([]bool, len(b.Funcs))
	for _, ref := range b.refsWhere(b.Refs, func(ref *Ref) bool { return ref.Func != None && !ref.Use.IsBranch() }) {
		held[ref.Func] = true
	}
	for i := range b.Derived {
		if id := b.Derived[i].Func; id != None && !b.Derived[i].Use.IsBranch() {
			held[id] = true
		}
	}
	got := b.File.Section(".got")
	for _, ref := range b.refsWhere(b.Pointers, func(ref *Ref) bool {
		if ref.Func == None {
			return false
		}
		// Code gets an address from the GOT as it would from one of its own instructions.
		isTakenByCode := b.code.Has(ref.Site) || got != nil && got.Range().Has(b.SlotOf(ref))
		isExport := b.File.DynamicSymbols.Section != nil && b.File.DynamicSymbols.Section.Range().Has(ref.Site)
		return isTakenByCode || !isExport && len(b.handlers) > 0 && b.mayFault(ref.Target)
	}) {
		held[ref.Func] = true
	}
	for i := range b.Pointers {
		b.mark(b.Pointers[i].Func, merelyListed)
	}
	for id := range b.Funcs {
		if held[id] {
			b.Funcs[id].Flags &^= merelyListed
		}
	}
}

package index

import "github.com/postlink/postlink/engine/internal/base/vaddr"

// Runtime is what a language's runtime, such as Go's, knows of its own code. It stands in for relocations and unwind tables.
type Runtime struct {
	// Code holds all the runtime's functions. Any other code that lies there does not move.
	Code      vaddr.InRange
	Functions []RuntimeFunc
	// Frozen is code whose bytes must not change, and Fixed is data whose pointers must not.
	Frozen, Fixed vaddr.InRange
	// Pointers are the places in data that may hold a function's address with no relocation.
	Pointers []vaddr.In
	// JumpTableEntries, if set, returns the places of the jump tables' entries that have no relocation.
	// Build calls it with an index that has only Funcs and Refs so far.
	JumpTableEntries func(*Index) []vaddr.In
	// TableFinders are the functions that return the runtime's tables for an address of code. The new code has tables of its own.
	TableFinders []vaddr.In
	// IsOwn reports whether the code at addr, in the function at entry, comes from the runtime's source and not from the program's.
	IsOwn func(entry, addr vaddr.In) bool
}

// RuntimeFunc is a function that the runtime has tables for.
type RuntimeFunc struct {
	vaddr.InRange
	Immovable Reason
	// Flags are added to the function's. One that may move has HasPCTables.
	Flags Flags
}

// markRuntimeFuncs says which of the runtime's functions may move.
func (b *builder) markRuntimeFuncs() {
	for _, f := range b.runtime.Functions {
		id := b.StartingAt(f.Start)
		if id == None || b.Funcs[id].End() > f.End {
			continue
		}
		b.mark(id, f.Flags)
		if f.Immovable != Movable {
			b.keepInPlace(id, f.Immovable)
		}
	}
	for id := range FuncID(len(b.Funcs)) {
		if f := &b.Funcs[id]; b.runtime.Code.Has(f.Addr) && !f.Has(HasPCTables) {
			b.keepInPlace(id, NoPCTables)
		}
	}
	if frozen := b.runtime.Frozen; frozen.End > frozen.Start {
		b.keepBytesIn(frozen)
	}
}

// addRuntimePointers adds the runtime's pointers to those that relocations have shown.
func (b *builder) addRuntimePointers() {
	if len(b.runtime.Functions) == 0 {
		return
	}
	for _, site := range b.runtime.Pointers {
		if target, ok := b.word(site, pointerField); ok && b.StartingAt(target) != None {
			b.addPointer(site, pointerField)
		}
	}
	for i := range b.Pointers {
		if ref := &b.Pointers[i]; b.runtime.Fixed.Has(b.SlotOf(ref)) {
			ref.Fixed = true
		}
	}
}

// addRuntimeJumpTables adds the entries of the runtime's jump tables to the pointers.
func (b *builder) addRuntimeJumpTables() {
	if b.runtime.JumpTableEntries == nil {
		return
	}
	for _, site := range b.runtime.JumpTableEntries(b.Index) {
		b.addPointer(site, pointerField)
	}
	b.sortPointers()
}

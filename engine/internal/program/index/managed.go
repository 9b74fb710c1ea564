package index

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Managed is what a language's runtime knows of its own code. It stands in for relocations and unwind tables.
type Managed struct {
	// Code holds all the runtime's functions. What else lies there stays.
	Code      vaddr.InRange
	Functions []ManagedFunction
	// Frozen is code whose bytes must not change, and Fixed is data whose pointers must not.
	Frozen, Fixed vaddr.InRange
	// Pointers are the places in data that hold a function's address with no relocation.
	Pointers []vaddr.In
}

// ManagedFunction is a function that the runtime has tables for.
type ManagedFunction struct {
	vaddr.InRange
	Immovable Reason
	// Flags may hold Pinned and Seldom.
	Flags Flags
}

// markManaged says which of the runtime's functions may move.
func (b *builder) markManaged() {
	for _, m := range b.managed.Functions {
		id := b.StartingAt(m.Start)
		if id == None || b.Funcs[id].End() > m.End {
			continue
		}
		if b.mark(id, m.Flags); m.Immovable == Movable {
			b.mark(id, IsManaged)
		} else {
			b.keepInPlace(id, m.Immovable)
		}
	}
	for id := range FuncID(len(b.Funcs)) {
		if f := &b.Funcs[id]; b.managed.Code.Has(f.Addr) && !f.Has(IsManaged) {
			b.keepInPlace(id, Unmanaged)
		}
	}
	if frozen := b.managed.Frozen; frozen.End > frozen.Start {
		b.freeze(frozen.Start, frozen.End)
	}
}

// addManagedPointers adds the runtime's pointers to those that relocations have shown.
func (b *builder) addManagedPointers() {
	for _, site := range b.managed.Pointers {
		if target, ok := b.word(uint64(site), amd64.Abs64); ok && b.StartingAt(target) != None {
			b.addPointer(uint64(site), amd64.Abs64)
		}
	}
	for i := range b.Pointers {
		if ref := &b.Pointers[i]; b.managed.Fixed.Has(b.SlotOf(ref)) {
			ref.Fixed = true
		}
	}
}

// findLabelTables finds the jump tables of managed functions, where no relocation shows their entries.
// A table is the read-only words that lead into the function, from the address that a jump goes through up to the next that any code takes.
func (b *builder) findLabelTables() {
	var (
		tables  []vaddr.InRange
		listing amd64.Listing
	)
	for id := range FuncID(len(b.Funcs)) {
		f := &b.Funcs[id]
		if !f.Has(IsManaged) || !f.Has(JumpsIndirectly) || !b.List(id, &listing) {
			continue
		}
		for i := range listing.Insts {
			start, ok := loadedTable(&listing, i)
			if !ok {
				continue
			}
			if s := b.File.SectionAt(start); s == nil || s.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
				continue
			}
			table := vaddr.Between(start, start)
			for target, ok := b.word(uint64(table.End), amd64.Abs64); ok && target-f.Addr < f.Size; target, ok = b.word(uint64(table.End), amd64.Abs64) {
				table.End += 8
			}
			if table.End > table.Start {
				tables = append(tables, table)
			}
		}
	}
	if len(tables) == 0 {
		return
	}
	slices.SortFunc(tables, func(a, b vaddr.InRange) int { return cmp.Compare(a.Start, b.Start) })
	tables = slices.Compact(tables)
	for i := range b.Refs {
		if target := b.Refs[i].Target; target > tables[0].Start {
			next, _ := slices.BinarySearchFunc(tables, target, func(t vaddr.InRange, addr uint32) int { return cmp.Compare(t.Start, addr) })
			tables[next-1].End = min(tables[next-1].End, target)
		}
	}
	for _, table := range tables {
		for site := table.Start; site+8 <= table.End; site += 8 {
			b.addPointer(uint64(site), amd64.Abs64)
		}
	}
	b.sortPointers()
}

// loadedTable returns the table of instruction i, if that is `jmp *(base,index,8)` straight after `lea table(%rip), base`.
// Any other constant may equal an address in the function by chance.
func loadedTable(l *amd64.Listing, i int) (addr uint32, ok bool) {
	if l.Insts[i].Flow != amd64.IndirectJump {
		return 0, false
	}
	m, _ := l.Insts[i].Memory(l.Code(i))
	for i--; i >= 0 && l.Insts[i].IsNop(); {
		i--
	}
	if i < 0 || m.Scale != 8 || m.Disp != 0 {
		return 0, false
	}
	lea, code := &l.Insts[i], l.Code(i)
	return lea.End() + uint32(lea.Disp(code)), lea.RIPRelative() && lea.Access() == amd64.NoAccess && lea.Writes(code).Has(m.Base)
}

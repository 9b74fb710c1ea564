package datalayout

import (
	"debug/elf"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/index"
	"github.com/postlink/postlink/engine/internal/x86"
)

// pinRelativeTables keeps in place clang's tables of offsets from themselves, and what they lead to.
// Within one section such an entry has no relocation, so only the code that reads it shows what it is.
func (l *Layout) pinRelativeTables() {
	x := l.index
	var listing x86.Listing
	listed, decoded := index.None, false
	for id := range index.FuncID(len(x.Funcs)) {
		for _, ref := range x.RefsOf(id) {
			if ref.Use != index.Address || ref.Encoding != index.Rel32 || l.entry(ref.Target, 0) == 0 {
				continue
			}
			if owner := x.Owner(id); owner != listed {
				listed, decoded = owner, x.List(owner, &listing)
			}
			if decoded && !listing.AddsEntryTo(ref.Site) {
				continue
			}
			l.pin(ref.Target, relativeData)
			for i := uint32(0); l.entry(ref.Target, i) != 0; i++ {
				l.pin(l.entry(ref.Target, i), relativeData)
				l.pin(l.entry(ref.Target, i)-1, relativeData)
			}
		}
	}
}

// entry returns the data that entry i of a read-only table of offsets would lead to, or 0.
func (l *Layout) entry(table, i uint32) uint32 {
	file := l.index.File
	home := file.SectionAt(table)
	if table%4 != 0 || home == nil || home.Data == nil || home.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) || table+4*i+4 > home.End() {
		return 0
	}
	if s := l.sectionAt(table); s != nil && s.objectAt(table+4*i) != s.objectAt(table) {
		return 0
	}
	target := table + binary.LittleEndian.Uint32(home.Data[table+4*i-home.Start():])
	// An entry may be the end of an array, and so of a section.
	if to := file.SectionAt(target - 1); target == table || (to == nil || to.IsCode()) && l.sectionAt(target) == nil {
		return 0
	}
	return target
}

package globals

import (
	"debug/elf"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// pinRelativeTables keeps in place clang's tables of offsets from themselves, and what they lead to.
// Within one section such an entry has no relocation, so only the code that reads it shows what it is.
func (l *Layout) pinRelativeTables() {
	x := l.index
	var listing amd64.Listing
	// Each trace may cross the whole function. Past this many, what looks like a table is taken for one.
	const maxTraces = 64
	listed, traces := index.None, 0
	tables := map[uint32]bool{}
	for id := range index.FuncID(len(x.Funcs)) {
		for _, ref := range x.RefsOf(id) {
			if ref.Use != index.Address || !ref.Field.IsRelative() || tables[ref.Target] || l.entry(ref.Target, 0) == 0 {
				continue
			}
			if owner := x.Owner(id); owner != listed {
				if listed, traces = owner, 0; !x.List(owner, &listing) {
					traces = maxTraces
				}
			}
			if traces++; traces > maxTraces || listing.AddsEntryTo(ref.Site) {
				tables[ref.Target] = true
			}
		}
	}
	for table := range tables {
		l.pin(table, relativeData)
		for i := uint32(0); l.entry(table, i) != 0 && (i == 0 || !tables[table+4*i]); i++ {
			l.pin(l.entry(table, i), relativeData)
			l.pin(l.entry(table, i)-1, relativeData)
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

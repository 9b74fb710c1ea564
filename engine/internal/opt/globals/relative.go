package globals

import (
	"debug/elf"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// pinRelativeTables pins clang's relative lookup tables, and the data that they lead to. Each entry of such a table
// is the distance from the table to its target. If both are in one section, the entry has no relocation
// and looks like any number. Only the code shows what it is, by adding the entry to the table's address.
func (p *planner) pinRelativeTables() {
	x := p.index
	listing := x.NewDecoder()
	// Tracing one reference may cross the whole function. After this many in a function, whatever looks like a table counts as one.
	const maxTraces = 64
	listed, traces := index.None, 0
	tables := map[vaddr.In]bool{}
	for id := range index.FuncID(len(x.Funcs)) {
		for _, ref := range x.RefsOf(id) {
			if ref.Use != index.Address || !ref.Field.IsRelative() || tables[ref.Target] || p.entry(ref.Target, 0) == 0 {
				continue
			}
			if owner := x.Owner(id); owner != listed {
				listed, traces = owner, 0
				if !x.List(owner, listing) {
					traces = maxTraces
				}
			}
			traces++
			if traces > maxTraces || listing.AddsEntryTo(ref.Site) {
				tables[ref.Target] = true
			}
		}
	}
	for table := range tables {
		p.pin(table, relativeData)
		for i := uint32(0); p.entry(table, i) != 0 && (i == 0 || !tables[vaddr.Add(table, i*entrySize)]); i++ {
			p.pin(p.entry(table, i), relativeData)
			p.pin(p.entry(table, i)-1, relativeData)
		}
	}
}

// entrySize is that of an entry of a relative lookup table, which LLVM defines as an i32.
const entrySize = 4

// entry returns the data that entry i of a read-only table of offsets would lead to, or 0.
func (p *planner) entry(table vaddr.In, i uint32) vaddr.In {
	file := p.index.File
	home, at := file.SectionAt(table), vaddr.Add(table, i*entrySize)
	if table%entrySize != 0 || home == nil || home.Data == nil || home.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) || at+entrySize > home.End() {
		return 0
	}
	if s := p.chosen.at(table); s != nil && s.objectAt(at) != s.objectAt(table) {
		return 0
	}
	target := vaddr.Add(table, binary.LittleEndian.Uint32(home.Data[at-home.Start():]))
	// An entry may be the end of an array, and so of a section.
	if to := file.SectionAt(target - 1); target == table || (to == nil || to.IsCode()) && p.chosen.at(target) == nil {
		return 0
	}
	return target
}

package golang

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// jumpTableEntries returns the places of all entries of the Go functions' jump tables. Only a PIE has relocations for them.
//
// A table's length is not stored. It starts at the address that a jump goes through, and ends
// at the first word that does not lead into the function, or whose address any code takes.
func (p *Program) jumpTableEntries(x *index.Index) (sites []vaddr.In) {
	tables := p.findJumpTables(x)
	if len(tables) == 0 {
		return nil
	}
	slices.SortFunc(tables, func(a, b vaddr.InRange) int { return cmp.Compare(a.Start, b.Start) })
	tables = slices.Compact(tables)
	for i := range x.Refs {
		if target := x.Refs[i].Target; target > tables[0].Start && x.Refs[i].Use != index.Page {
			next, _ := slices.BinarySearchFunc(tables, target, func(t vaddr.InRange, addr vaddr.In) int { return cmp.Compare(t.Start, addr) })
			tables[next-1].End = min(tables[next-1].End, target)
		}
	}
	for _, table := range tables {
		for site := table.Start; site+8 <= table.End; site += 8 {
			sites = append(sites, site)
		}
	}
	return sites
}

// findJumpTables returns the read-only words that lead into a function, from each address that one of its jumps goes through.
// Other constants don't count, since they may equal an address in the function by chance.
func (p *Program) findJumpTables(x *index.Index) (tables []vaddr.InRange) {
	listing := x.NewDecoder()
	for id := range index.FuncID(len(x.Funcs)) {
		f := &x.Funcs[id]
		if !f.Has(index.JumpsByLabels) || !f.Has(index.JumpsIndirectly) || !x.List(id, listing) {
			continue
		}
		leadsInside := func(site vaddr.In) bool {
			return p.word(vaddr.Virtual(p.file.Base, site))-vaddr.Virtual(p.file.Base, f.Addr) < uint64(f.Size)
		}
		for i := range listing.Listing().Insts {
			start, ok := listing.AbsoluteJumpTable(i)
			if !ok {
				continue
			}
			if s := p.file.SectionAt(start); s == nil || s.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
				continue
			}
			end := start
			for leadsInside(end) {
				end += 8
			}
			if end > start {
				tables = append(tables, vaddr.Between(start, end))
			}
		}
	}
	return tables
}

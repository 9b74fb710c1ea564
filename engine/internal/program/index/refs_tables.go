package index

import (
	"cmp"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Entry returns where entry i of the table leads, or 0 past the end of its section.
func (x *Index) Entry(t *Table, i uint32) vaddr.In {
	return t.Target(x.File.At(t.Addr), x.File.Base, i)
}

// mayBeCase reports whether a table that counts from code may lead to addr: into the same function, or to the end of one of its parts.
func (b *builder) mayBeCase(t *arch.Table, addr vaddr.In) bool {
	owner := b.Owner(b.RangeAt(t.Origin))
	return b.Owner(b.RangeAt(addr)) == owner || b.Owner(b.RangeAt(addr-1)) == owner
}

// objectAfter returns where the next variable starts after a table whose own bytes say little about its end, or else vaddr.Limit.
func (b *builder) objectAfter(t *arch.Table) vaddr.In {
	if t.CountsFromCode() {
		if i := sort.Search(len(b.objects), func(i int) bool { return b.objects[i].Start > t.Addr }); i < len(b.objects) {
			return b.objects[i].Start
		}
	}
	return vaddr.Limit
}

// isCodeAddress reports whether addr is in a code section or at its very end, where a switch's unreachable case may
// lead.
func (b *builder) isCodeAddress(addr vaddr.In) bool {
	if addr < b.code.Start || addr > b.code.End {
		return false
	} else if b.RangeAt(addr) != None {
		return true
	}
	return slices.ContainsFunc(b.File.Loaded, func(s *elffile.Section) bool { return s.IsCode() && s.Start() <= addr && addr <= s.End() })
}

// boundTables gives each table its extent. Two tables never overlap, and every
// entry leads to code or is null, so a table ends at the next one or at the first other word.
func (b *builder) boundTables(dispatches []arch.Dispatch, endOf func(vaddr.In) vaddr.In) {
	slices.SortFunc(dispatches, func(a, b arch.Dispatch) int { return cmp.Compare(a.Table.Addr, b.Table.Addr) })
	var owners []FuncID
	for _, d := range dispatches {
		if len(b.Tables) == 0 || b.Tables[len(b.Tables)-1].Addr != d.Table.Addr {
			b.Tables = append(b.Tables, Table{Table: d.Table})
			owners = append(owners, b.Owner(b.RangeAt(d.Jump)))
		}
		last := &b.Tables[len(b.Tables)-1]
		last.Entries = max(last.Entries, d.Bound)
		if last.Table != d.Table {
			b.keepInPlace(b.RangeAt(d.Jump), ComputedJump)
		}
		b.Switches = append(b.Switches, Switch{d.Jump, d.Site, uint32(len(b.Tables) - 1)})
	}
	b.workers.Each(len(b.Tables), func(_, i int) {
		t := &b.Tables[i]
		data, bound, end := b.File.At(t.Addr), t.Entries, b.objectAfter(&t.Table)
		if i+1 < len(b.Tables) {
			end = min(end, b.Tables[i+1].Addr)
		}
		// Nearly any bytes pass for entries that count from code. Only those that the jump's proof has followed are cases.
		size, likelyEnd := uint32(t.EntrySize), vaddr.In(vaddr.Limit)
		if t.CountsFromCode() {
			likelyEnd = endOf(t.Addr)
		}
		for n := range min(max(vaddr.Distance(t.Addr, end)/size, bound), uint32(len(data))/size) {
			target := t.Target(data, b.File.Base, n)
			// A table of labels may have null entries.
			if target == 0 && t.IsAbsolute() {
				continue
			} else if !b.isCodeAddress(target) || t.CountsFromCode() && !b.mayBeCase(&t.Table, target) {
				break
			}
			t.MaxEntries = n + 1
			if bound == 0 && n < vaddr.Distance(t.Addr, likelyEnd)/size && b.Owner(b.RangeAt(target)) == owners[i] {
				t.Entries = t.MaxEntries
			}
		}
	})
	// A bounds check that allows more than the table has shows it to be something else.
	b.Switches = slices.DeleteFunc(b.Switches, func(s Switch) bool {
		t := &b.Tables[s.Table]
		if t.Entries > t.MaxEntries && !t.IsAbsolute() {
			b.keepInPlace(b.RangeAt(s.Jump), ComputedJump)
		}
		return t.Entries > t.MaxEntries
	})
	slices.SortFunc(b.Switches, func(a, b Switch) int {
		return cmp.Or(cmp.Compare(a.Jump, b.Jump), cmp.Compare(a.Table, b.Table), cmp.Compare(a.Site, b.Site))
	})
	b.Switches = slices.Compact(b.Switches)
}

package index

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Entry returns where entry i of the table leads, or 0 past the end of its section.
func (x *Index) Entry(t *Table, i uint32) vaddr.In { return x.entry(x.File.At(t.Addr), t, i) }

// entry is Entry for a caller that has the table's bytes at hand.
func (x *Index) entry(data []byte, t *Table, i uint32) vaddr.In {
	return amd64.JumpTableTarget(data, x.File.Base, t.Addr, t.EntrySize, i)
}

// isCodeAddress reports whether addr is in a code section or at its very end, where a switch's unreachable case may
// lead.
func (b *builder) isCodeAddress(addr vaddr.In) bool {
	if b.RangeAt(addr) != None {
		return true
	}
	return slices.ContainsFunc(b.File.Loaded, func(s *elffile.Section) bool { return s.IsCode() && s.Start() <= addr && addr <= s.End() })
}

// boundTables gives each table its extent. Two tables never overlap, and every
// entry leads to code or is null, so a table ends at the next one or at the first other word.
func (b *builder) boundTables(dispatches []amd64.Dispatch) {
	slices.SortFunc(dispatches, func(a, b amd64.Dispatch) int { return cmp.Compare(a.Table, b.Table) })
	var owners []FuncID
	for _, d := range dispatches {
		if len(b.Tables) == 0 || b.Tables[len(b.Tables)-1].Addr != d.Table {
			b.Tables = append(b.Tables, Table{Addr: d.Table, EntrySize: d.EntrySize})
			owners = append(owners, b.Owner(b.RangeAt(d.Jump)))
		}
		last := &b.Tables[len(b.Tables)-1]
		last.Entries = max(last.Entries, d.Bound)
		if last.EntrySize != d.EntrySize {
			b.keepInPlace(b.RangeAt(d.Jump), ComputedJump)
		}
		b.Switches = append(b.Switches, Switch{d.Jump, d.Site, uint32(len(b.Tables) - 1)})
	}
	b.workers.Each(len(b.Tables), func(_, i int) {
		t := &b.Tables[i]
		data, bound, limit := b.File.At(t.Addr), t.Entries, uint32(vaddr.Limit)
		if i+1 < len(b.Tables) {
			limit = vaddr.Distance(t.Addr, b.Tables[i+1].Addr) / t.EntrySize
		}
		for n := range min(max(limit, bound), uint32(len(data))/t.EntrySize) {
			target := b.entry(data, t, n)
			// A table of labels may have null entries.
			if target == 0 && t.IsAbsolute() {
				continue
			} else if !b.isCodeAddress(target) {
				break
			}
			t.MaxEntries = n + 1
			if bound == 0 && b.Owner(b.RangeAt(target)) == owners[i] {
				t.Entries = t.MaxEntries
			}
		}
	})
	// A bounds check that allows more than the table has shows it to be something else.
	b.Switches = slices.DeleteFunc(b.Switches, func(s Switch) bool { return b.Tables[s.Table].Entries > b.Tables[s.Table].MaxEntries })
	slices.SortFunc(b.Switches, func(a, b Switch) int {
		return cmp.Or(cmp.Compare(a.Jump, b.Jump), cmp.Compare(a.Table, b.Table), cmp.Compare(a.Site, b.Site))
	})
	b.Switches = slices.Compact(b.Switches)
}

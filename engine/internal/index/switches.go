package index

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/x86"
)

// List decodes all parts of a function into listing, and reports whether it could.
func (x *Index) List(id FuncID, listing *x86.Listing) bool {
	listing.Reset(x.File.Data)
	for _, part := range x.Parts(id) {
		if !listing.Append(part.Addr, x.File.Offset(part.Addr), part.Size) {
			return false
		}
	}
	return true
}

// Entry returns where entry i of the table leads, or 0 past the end of its section.
func (x *Index) Entry(t *Table, i uint32) uint32 { return entry(x.File.At(t.Addr), t, i) }

func entry(data []byte, t *Table, i uint32) uint32 {
	if uint64(i+1)*uint64(t.EntrySize) > uint64(len(data)) {
		return 0
	}
	if t.EntrySize == 4 {
		return t.Addr + binary.LittleEndian.Uint32(data[4*i:])
	}
	return uint32(min(binary.LittleEndian.Uint64(data[8*i:]), elffile.AddressLimit))
}

type functionSwitches struct {
	dispatches []x86.Dispatch
	why        Reason
}

// findSwitches proves the jump tables of the functions that jump indirectly.
func (b *builder) findSwitches() {
	var ids []FuncID
	for id := range FuncID(len(b.Funcs)) {
		if f := &b.Funcs[id]; f.Has(JumpsIndirectly) && f.Parent == None && !f.Has(Opaque|IsManaged) {
			ids = append(ids, id)
		}
	}
	results := make([]functionSwitches, len(ids))
	listings := make([]x86.Listing, b.workers.Count())
	b.workers.Each(len(ids), func(worker, i int) { results[i] = b.analyzeJumps(ids[i], &listings[worker]) })

	var all []x86.Dispatch
	for i, result := range results {
		all = append(all, result.dispatches...)
		if result.why == Movable {
			continue
		}
		b.stay(ids[i], result.why)
		// The labels of a function that is not understood may be data.
		for id, part := range b.Parts(ids[i]) {
			if len(b.LabelsOf(part)) > 0 && slices.ContainsFunc(b.RefsOf(id), func(ref Ref) bool { return ref.Use == Label }) {
				b.mark(id, Opaque)
			}
		}
	}
	b.boundTables(all)
}

func (b *builder) analyzeJumps(id FuncID, listing *x86.Listing) functionSwitches {
	if !b.List(id, listing) {
		return functionSwitches{why: Undecodable}
	}
	var cases []int
	dispatches, proved := listing.Dispatches(func(addr, entrySize uint32) []int {
		cases = b.appendCases(cases[:0], &Table{Addr: addr, EntrySize: entrySize}, listing)
		return cases
	})
	result := functionSwitches{dispatches: dispatches}
	if !proved {
		result.why = ComputedJump
	}
	for part := range b.Parts(id) {
		for _, ref := range b.RefsOf(part) {
			if ref.Use != Label {
				continue
			}
			if !proved || listing.DoesArithmeticOn(ref.Site) {
				result.why = LabelArithmetic
			} else if !b.KnowsPointers() {
				result.why = UnknownTargets
			}
		}
	}
	return result
}

// isCodeAddress allows the end of a section, where an unreachable case may lead.
func (b *builder) isCodeAddress(addr uint32) bool {
	if b.RangeAt(addr) != None {
		return true
	}
	return slices.ContainsFunc(b.File.Loaded, func(s *elffile.Section) bool { return s.IsCode() && s.Start() <= addr && addr <= s.End() })
}

// appendCases adds the instructions that the table's leading entries lead to.
func (b *builder) appendCases(cases []int, t *Table, listing *x86.Listing) []int {
	const maxForeignRun = 64
	section := b.File.SectionAt(t.Addr)
	if section == nil || section.Data == nil || section.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
		return cases
	}
	data := b.File.At(t.Addr)
	for i, foreign := uint32(0), 0; foreign < maxForeignRun; i++ {
		target := entry(data, t, i)
		position, inside := listing.Find(target)
		switch {
		case position > 0: // with only the entry, it is a table of functions
			cases, foreign = append(cases, position), 0
		case inside && position < 0 || !b.isCodeAddress(target):
			return cases
		default:
			foreign++
		}
	}
	return cases
}

// boundTables gives each table its extent. Two tables never overlap, and every
// entry leads to code or is null, so a table ends at the next one or at the first other word.
func (b *builder) boundTables(dispatches []x86.Dispatch) {
	slices.SortFunc(dispatches, func(a, b x86.Dispatch) int { return cmp.Compare(a.Table, b.Table) })
	var owners []FuncID
	for _, d := range dispatches {
		if len(b.Tables) == 0 || b.Tables[len(b.Tables)-1].Addr != d.Table {
			b.Tables = append(b.Tables, Table{Addr: d.Table, EntrySize: d.EntrySize})
			owners = append(owners, b.Owner(b.RangeAt(d.Jump)))
		}
		last := &b.Tables[len(b.Tables)-1]
		last.Entries = max(last.Entries, d.Bound)
		if last.EntrySize != d.EntrySize {
			b.stay(b.RangeAt(d.Jump), ComputedJump)
		}
		b.Switches = append(b.Switches, Switch{d.Jump, d.Site, uint32(len(b.Tables) - 1)})
	}
	b.workers.Each(len(b.Tables), func(_, i int) {
		t := &b.Tables[i]
		data, bound, limit := b.File.At(t.Addr), t.Entries, uint32(elffile.AddressLimit)
		if i+1 < len(b.Tables) {
			limit = (b.Tables[i+1].Addr - t.Addr) / t.EntrySize
		}
		for n := range min(max(limit, bound), uint32(len(data))/t.EntrySize) {
			target := entry(data, t, n)
			// A table of labels may have holes, and the check before its jump may be about something else.
			if target == 0 && t.EntrySize == 8 {
				continue
			} else if !b.isCodeAddress(target) {
				break
			}
			if t.Span = n + 1; bound == 0 && b.Owner(b.RangeAt(target)) == owners[i] {
				t.Entries = t.Span
			}
		}
	})
	// A bounds check that allows more than the table has shows it to be something else.
	b.Switches = slices.DeleteFunc(b.Switches, func(s Switch) bool { return b.Tables[s.Table].Entries > b.Tables[s.Table].Span })
	slices.SortFunc(b.Switches, func(a, b Switch) int {
		return cmp.Or(cmp.Compare(a.Jump, b.Jump), cmp.Compare(a.Table, b.Table), cmp.Compare(a.Site, b.Site))
	})
	b.Switches = slices.Compact(b.Switches)
}

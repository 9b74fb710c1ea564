package index

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// siteTables returns the sections in which other tools list places in the code.
func (b *builder) siteTables() (tables []*elffile.Section) {
	for _, section := range b.File.Loaded {
		if isPatchTable(section) || strings.HasPrefix(section.Name, "__rseq_") || strings.HasPrefix(section.Name, "__sancov_pcs") {
			tables = append(tables, section)
		}
	}
	return tables
}

func isPatchTable(s *elffile.Section) bool {
	return s.Name == "__patchable_function_entries" || s.Name == "__mcount_loc"
}

// readUnrelocatedSites finds the entries of those tables where no relocation shows them.
func (b *builder) readUnrelocatedSites() {
	for _, table := range b.siteTables() {
		for at := 0; at+8 <= len(table.Data) && !table.IsCode(); at += 8 {
			b.addPointer(table.Addr+uint64(at), Abs64)
		}
	}
}

// classifySite handles a pointer in one of the tables, and reports whether it is one.
func (b *builder) classifySite(ref *Ref, tables []*elffile.Section) bool {
	if len(tables) == 0 || ref.Use != Guess && b.File.SectionAt(ref.Site) == nil {
		return false
	}
	place := ref.Site
	if ref.Use != Guess {
		place = b.Place(ref)
	}
	table := b.File.SectionAt(place)
	if !slices.Contains(tables, table) {
		return false
	}
	id := b.SiteOwner(ref.Target)
	if id == None {
		return false
	}
	f := &b.Funcs[id]
	if !isPatchTable(table) || ref.Fixed || ref.Target+maxLead < f.Addr {
		b.stay(id, Tabulated)
		return true
	}
	if ref.Target < f.Addr {
		f.Lead = max(f.Lead, uint8(f.Addr-ref.Target))
	}
	ref.Use, ref.Func = PatchSite, None
	b.mark(b.Owner(id), KeepNops|listed)
	return true
}

// SiteOwner returns the function that a listed place lies in or before. Code
// without a size seems to reach up to the next entry, over the NOPs before that.
func (x *Index) SiteOwner(addr uint32) FuncID {
	id := x.RangeFrom(addr)
	if id == None || int(id)+1 == len(x.Funcs) {
		return id
	}
	if f := &x.Funcs[id]; f.Has(Opaque) && f.Addr < addr && f.End()-addr <= maxLead && IsPadding(x.File.At(addr)[:f.End()-addr]) {
		return id + 1
	}
	return id
}

// keepPinnedPatchSites serves tracers that look up a function's site by its address: both move or neither does.
func (b *builder) keepPinnedPatchSites() {
	for id := range FuncID(len(b.Funcs)) {
		if f := &b.Funcs[id]; f.Has(listed) && f.Has(Pinned) {
			b.stay(id, Tabulated)
		}
	}
}

// keepListedFunctions keeps in place what a table could not follow.
func (b *builder) keepListedFunctions() {
	b.keepPinnedPatchSites()
	// XRay changes the protection of all pages between its first site and its last. With
	// sites in both the old and the new code, the program's data would lie among them.
	const sledSize = 32
	if sleds := b.File.Section("xray_instr_map"); sleds != nil {
		for at := 0; at+sledSize <= len(sleds.Data); at += sledSize {
			b.stay(b.RangeAt(relativeWord(sleds, at)), Tabulated)
		}
	}
	// Tables such as __ex_table, which are found by __start_ symbols, hold distances to instructions.
	for _, s := range b.File.Loaded {
		if s.IsCode() || strings.HasPrefix(s.Name, ".") || isPatchTable(s) || !b.HasRelocations && !strings.HasPrefix(s.Name, "__") {
			continue
		}
		for at := 0; at+4 <= len(s.Data); at += 4 {
			if _, relocated := slices.BinarySearch(b.relativeWords, s.Start()+uint32(at)); relocated || !b.HasRelocations {
				if target := relativeWord(s, at); b.StartingAt(target) == None {
					b.stay(b.RangeAt(target), Tabulated)
				}
			}
		}
	}
}

// relativeWord returns where the word at an offset of the section leads, counted from itself.
func relativeWord(s *elffile.Section, at int) uint32 {
	return s.Start() + uint32(at) + binary.LittleEndian.Uint32(s.Data[at:])
}

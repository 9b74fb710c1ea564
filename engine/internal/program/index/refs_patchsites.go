package index

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// siteTables returns the sections that list the places where tracers patch the code.
func (b *builder) siteTables() (tables []*elffile.Section) {
	for _, section := range b.File.Loaded {
		if isPatchTable(section) {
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
			b.addPointer(vaddr.Add(table.Start(), uint32(at)), pointerField)
		}
	}
}

// classifySite handles a pointer that is an entry in a table of patch sites, and reports whether it was one.
func (b *builder) classifySite(ref *Ref, tables []*elffile.Section) bool {
	if len(tables) == 0 || ref.Use != Guess && b.File.SectionAt(ref.Site) == nil {
		return false
	}
	place := ref.Site
	if ref.Use != Guess {
		place = b.SlotOf(ref)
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
	if ref.Fixed || ref.Target+maxPrefix < f.Addr {
		b.keepInPlace(id, InUnknownTable)
		return true
	}
	if ref.Target < f.Addr {
		f.PrefixSize = max(f.PrefixSize, uint8(f.Addr-ref.Target))
	}
	ref.Use, ref.Func = PatchSite, None
	b.mark(b.Owner(id), KeepNops|hasPatchSite)
	return true
}

// SiteOwner returns the function that a patch site belongs to: the one that it lies in, or whose entry follows. A
// symbol with no size is taken to reach up to the next entry, so a site in the NOPs at its end belongs to the next
// function.
func (x *Index) SiteOwner(addr vaddr.In) FuncID {
	id := x.RangeFrom(addr)
	if id == None || int(id)+1 == len(x.Funcs) {
		return id
	}
	if f := &x.Funcs[id]; f.Has(Unpatchable) && f.Addr < addr && f.End()-addr <= maxPrefix && x.Arch.IsFiller(x.File.At(addr)[:f.End()-addr]) {
		return id + 1
	}
	return id
}

// keepPinnedPatchSites keeps a pinned function in place if it has a patch site. Tracers find the site from the
// function's address, so the two must move together.
func (b *builder) keepPinnedPatchSites() {
	for id := range FuncID(len(b.Funcs)) {
		if f := &b.Funcs[id]; f.Has(hasPatchSite) && f.Has(AddressPinned) {
			b.keepInPlace(id, InUnknownTable)
		}
	}
}

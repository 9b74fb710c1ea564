package index

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// A call to a shared library goes through a PLT entry or a GOT slot. This file finds those by the function's name.

// findImports lists the GOT slots and PLT entries of each function that has some, by its name or by the address of its ifunc resolver.
func (b *builder) findImports() {
	entries := map[vaddr.In]vaddr.In{}
	for _, section := range b.File.Loaded {
		if !section.IsPLT() {
			continue
		}
		for id := range b.rangesIn(vaddr.Between(section.Start(), section.End())) {
			for _, ref := range b.RefsOf(id) {
				entries[ref.Target] = b.Arch.PLTEntryAround(section, ref.Site)
			}
		}
	}
	b.imports, b.pltEntries = map[imported][]vaddr.In{}, entries
	for r := range b.symbolicRelocations {
		key := imported{resolver: b.File.Address(uint64(r.Addend))}
		if r.Symbol != 0 {
			key = imported{name: b.File.DynamicSymbols.Name(r.Symbol)}
		}
		if entry, ok := entries[b.File.Address(r.Addr)]; ok {
			b.imports[key] = append(b.imports[key], entry)
		}
		if b.Arch.KindOf(r) != arch.RelocAbsolute {
			b.imports[key] = append(b.imports[key], b.File.Address(r.Addr))
		}
	}
}

type imported struct {
	name     string
	resolver vaddr.In
}

// callTargets returns the entries, PLT entries and GOT slots through which a function is called.
func (b *builder) callTargets(name string) []vaddr.In {
	targets := slices.Clone(b.imports[imported{name: name}])
	for _, n := range b.Named(name) {
		if b.RangeAt(n.Addr) != None {
			targets = append(append(targets, n.Addr), b.imports[imported{resolver: n.Addr}]...)
		}
	}
	return targets
}

// symbolicRelocations yields the dynamic relocations that name a symbol or an ifunc's resolver.
func (x *Index) symbolicRelocations(yield func(*elffile.Relocation) bool) {
	for _, section := range x.File.Loaded {
		if !section.Is(elf.SHT_RELA) {
			continue
		}
		list := flat.Records[elffile.Relocation](section.Data)
		for i := range list {
			r := &list[i]
			named := r.Symbol != 0 && int(r.Symbol) < len(x.File.DynamicSymbols.List)
			if (named || r.Symbol == 0 && x.Arch.KindOf(r) == arch.RelocIRelative) && !yield(r) {
				return
			}
		}
	}
}

// ForeignSlots returns the GOT slots that the loader fills with symbols of other files, in order.
func (x *Index) ForeignSlots() (slots []vaddr.In) {
	for r := range x.symbolicRelocations {
		if x.Arch.KindOf(r) == arch.RelocSymbolic && r.Symbol != 0 && !x.File.DynamicSymbols.List[r.Symbol].InSection() {
			slots = append(slots, x.File.Address(r.Addr))
		}
	}
	slices.Sort(slots)
	return slots
}

// targetSet returns the addresses through which any of some functions is called.
func (b *builder) targetSet(names ...string) map[vaddr.In]bool {
	set := map[vaddr.In]bool{}
	for _, name := range names {
		for _, addr := range b.callTargets(name) {
			set[addr] = true
		}
	}
	return set
}

// refsTo returns the references from code to any of the addresses, with the derived ones last.
func (b *builder) refsTo(addresses map[vaddr.In]bool) []*Ref {
	if len(addresses) == 0 {
		return nil
	}
	// Most targets are ruled out by their low bits, without the map.
	var mayBeWanted [1 << 14]bool
	for addr := range addresses {
		mayBeWanted[int(addr/4)%len(mayBeWanted)] = true
	}
	search := func(refs []Ref) []*Ref {
		return parallel.Gather(b.workers, len(refs), func(start, end int, found []*Ref) []*Ref {
			for i := start; i < end; i++ {
				if ref := &refs[i]; mayBeWanted[int(ref.Target/4)%len(mayBeWanted)] && addresses[ref.Target] {
					found = append(found, ref)
				}
			}
			return found
		})
	}
	return append(search(b.Refs), search(b.Derived)...)
}

// sitesOf returns the sites of those references.
func (b *builder) sitesOf(addresses map[vaddr.In]bool) (sites []vaddr.In) {
	for _, ref := range b.refsTo(addresses) {
		sites = append(sites, ref.Site)
	}
	return sites
}

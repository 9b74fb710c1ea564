package index

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// readRelocations finds the addresses that decoding can't: those in data, and absolute ones in code. A linker that
// relaxes an instruction may leave its relocation as it was, so a relocation only says where to look, and the value
// comes from the bytes.
func (b *builder) readRelocations() error {
	file := b.File
	if !file.IsPIC() {
		b.absoluteSites = bitmap{b.directory.start, make([]uint64, b.directory.size/64+1)}
	}
	for i := range file.Sections {
		section := &file.Sections[i]
		var err error
		switch loaded := section.Has(elf.SHF_ALLOC); {
		case section.IsStaticRelocations() && int(section.Info) < len(file.Sections):
			err = b.readStatic(section, &file.Sections[section.Info])
		case !loaded:
		case section.Is(elf.SHT_RELA):
			b.readDynamic(section)
		case section.Is(elffile.SectionRELR) || section.Is(elffile.SectionAndroidRELR):
			for addr := range section.PackedAddresses() {
				if site, ok := file.Base.In(addr); ok {
					b.addPointer(site, pointerField)
				}
			}
		case section.Is(elf.SHT_REL) || section.Is(elffile.SectionAndroidRELA) || section.Is(elffile.SectionCREL):
			err = fmt.Errorf("has dynamic relocations in an unsupported form (%q); link it without -z rel or --pack-dyn-relocs=android", section.Name)
		}
		if err != nil {
			return err
		}
	}
	b.readDynamicTables()
	if !b.KnowsPointers() {
		b.readUnrelocatedSites()
	}
	b.addRuntimePointers()
	b.sortPointers()
	if !file.IsPIC() {
		b.readUnrelocated()
		b.sortPointers()
	}
	return nil
}

func (b *builder) sortPointers() {
	// The pointers come in a few sorted runs, on which a merge sort is quick.
	sorted, count := mergeRuns(b.Pointers), min(1, len(b.Pointers))
	for i := 1; i < len(sorted); i++ {
		if sorted[i].Site != sorted[count-1].Site {
			sorted[count], count = sorted[i], count+1
		}
	}
	b.Pointers = sorted[:count]
}

// mergeRuns sorts by site in place, keeping the order of equals.
func mergeRuns(refs []Ref) []Ref {
	var starts []int
	for i := range refs {
		if i == 0 || refs[i].Site < refs[i-1].Site {
			starts = append(starts, i)
		}
	}
	var spare []Ref
	for width := 1; width < len(starts); width *= 2 {
		for n := 0; n+width < len(starts); n += 2 * width {
			end := len(refs)
			if n+2*width < len(starts) {
				end = starts[n+2*width]
			}
			// Only the right run is copied out, which is mostly the short one.
			spare = append(spare[:0], refs[starts[n+width]:end]...)
			for left, right := starts[n+width], len(spare); right > 0; end-- {
				if left > starts[n] && refs[left-1].Site > spare[right-1].Site {
					refs[end-1], left = refs[left-1], left-1
				} else {
					refs[end-1], right = spare[right-1], right-1
				}
			}
		}
	}
	return refs
}

// word returns the address in the field at site. It reports false if the file has no bytes there, or if they are no address.
func (b *builder) word(site vaddr.In, field arch.Field) (vaddr.In, bool) {
	return field.Read(b.File.At(site), b.File.Base, site)
}

// addressEndingIn returns the address whose low 32 bits start data. A search for addresses in bytes of unknown
// meaning looks at these alone, as that finds both the short and the long form.
func (x *Index) addressEndingIn(data []byte) vaddr.In {
	return x.File.Address(uint64(binary.LittleEndian.Uint32(data)))
}

// addPointer records the field at site, unless it is null or no address.
func (b *builder) addPointer(site vaddr.In, field arch.Field) {
	if target, ok := b.word(site, field); ok && target != 0 {
		b.Pointers = append(b.Pointers, Ref{Site: site, Target: target, Field: field, Use: Address, Fixed: field.MayOverflow(b.File.Base, target)})
		// Only a text relocation puts a pointer in code.
		if id := b.RangeAt(site); id != None {
			b.keepBytes(id, UnsupportedRelocation)
			b.Pointers[len(b.Pointers)-1].Fixed = true
		}
	}
}

// readDynamic adds the pointers that the loader fills in. The address of each is in its relocation's addend.
func (b *builder) readDynamic(section *elffile.Section) {
	list := flat.Records[elffile.Relocation](section.Data)
	// Each run of relocations writes its pointers to as many places of its own.
	first := len(b.Pointers)
	b.Pointers = slices.Grow(b.Pointers, len(list)*9/8) // with room for the few that later passes add
	runs := parallel.Runs(b.workers, len(list), func(start, end int) dynamicPointers {
		found := dynamicPointers{addends: b.Pointers[first+start : first+start : first+end]}
		for i := start; i < end; i++ {
			found.read(b, &list[i], vaddr.Add(section.Start(), uint32(i*elffile.RelocationSize+elffile.AddendOffset)))
		}
		return found
	})
	for _, run := range runs {
		b.Pointers = append(b.Pointers, run.addends...)
		for _, id := range run.patched {
			b.keepBytes(id, UnsupportedRelocation)
		}
	}
	for _, run := range runs {
		for _, slot := range run.copies {
			b.addPointer(slot, pointerField)
		}
	}
}

// dynamicPointers is what some dynamic relocations show.
type dynamicPointers struct {
	addends []Ref
	// copies are the slots in which the linker has written the addend as well, as most do.
	copies []vaddr.In
	// patched are the ranges that the loader writes to.
	patched []FuncID
}

func (found *dynamicPointers) read(b *builder, r *elffile.Relocation, addend vaddr.In) {
	slot, inImage := b.File.Base.In(r.Addr)
	patched := b.RangeAt(slot)
	if patched != None {
		found.patched = append(found.patched, patched)
	}
	target, ok := b.File.Base.In(uint64(r.Addend))
	if kind := b.Arch.KindOf(r); !ok || kind != arch.RelocRelative && kind != arch.RelocIRelative {
		return
	}
	found.addends = append(found.addends, Ref{Site: addend, Target: target, Field: pointerField, Use: Address, Fixed: patched != None})
	if value, ok := b.word(slot, pointerField); inImage && ok && value == target {
		found.copies = append(found.copies, slot)
	}
}

// SlotOf returns the address of the word that a pointer is for. That is its
// site, unless it is the addend of a dynamic relocation.
func (x *Index) SlotOf(pointer *Ref) vaddr.In {
	if section := x.File.SectionAt(pointer.Site); section != nil && section.Is(elf.SHT_RELA) &&
		(pointer.Site-section.Start())%elffile.RelocationSize == elffile.AddendOffset {
		return x.File.Address(binary.LittleEndian.Uint64(section.Data[pointer.Site-section.Start()-elffile.AddendOffset:]))
	}
	return pointer.Site
}

// readDynamicTables adds the addresses in the dynamic section and the dynamic symbols, which have no relocations.
func (b *builder) readDynamicTables() {
	const valueOffset, entrySize = 8, 16
	for _, tag := range []elf.DynTag{elf.DT_INIT, elf.DT_FINI} {
		if i := b.File.DynamicEntry(tag); i >= 0 {
			b.addPointer(vaddr.Add(b.File.DynamicAddr, uint32(i*entrySize+valueOffset)), pointerField)
		}
	}
	table := &b.File.DynamicSymbols
	for i := range table.List {
		if b.File.Home(&table.List[i]) != nil && table.Section.Has(elf.SHF_ALLOC) {
			b.addPointer(vaddr.Add(table.Section.Start(), uint32(i*elffile.SymbolSize+valueOffset)), pointerField)
		}
	}
}

// readUnrelocated finds the function addresses that the linker wrote into data without leaving a relocation. A GOT
// slot is sure to be an address. Any other word may be a plain number, so it is not patched, and the function that it
// equals is pinned.
func (b *builder) readUnrelocated() {
	known := b.Pointers
	for _, section := range b.File.Loaded {
		if section.IsCode() || section.Data == nil || section.Is(elf.SHT_DYNSYM) || section.Is(elf.SHT_RELA) || isUnwindSection(section) {
			continue
		}
		isGOT := section.Name == ".got" || section.Name == ".got.plt"
		for site := elffile.AlignUp(section.Start(), 8); site+8 <= section.End(); site += 8 {
			value, ok := b.File.Base.In(binary.LittleEndian.Uint64(section.Data[site-section.Start():]))
			if !ok || value == 0 {
				continue
			}
			for len(known) > 0 && known[0].Site < site {
				known = known[1:]
			}
			switch {
			case len(known) > 0 && known[0].Site == site:
			case isGOT:
				b.addPointer(site, pointerField)
			case b.StartingAt(value) != None, !b.HasRelocations && b.isNamedPlace(value) && b.RangeAt(value) == None:
				b.guess(site, value, pointerField)
			case !b.HasRelocations && b.RangeAt(value) != None:
				b.innerWords = append(b.innerWords, cell{place: site, value: value})
			}
		}
	}
}

func isUnwindSection(s *elffile.Section) bool {
	return strings.HasPrefix(s.Name, ".eh_frame") || strings.HasPrefix(s.Name, ".gcc_except_table") || s.Name == ".sframe"
}

package verify

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// checkPointers finds the addresses in the input's data, by its relocations.
func (c *checker) checkPointers() error {
	c.knowsPointers = c.in.IsPIC()
	for i := range c.in.Sections {
		var err error
		switch s := &c.in.Sections[i]; {
		case s.IsStaticRelocations() && int(s.Info) < len(c.in.Sections):
			err = c.checkStaticRelocations(s, &c.in.Sections[s.Info])
		case !s.Has(elf.SHF_ALLOC):
		case s.Is(elf.SHT_RELA):
			err = c.checkDynamicRelocations(s)
		case s.Is(elffile.SectionRELR) || s.Is(elffile.SectionAndroidRELR):
			for place := range s.PackedAddresses() {
				if err = c.checkPointer(place, place, 8); err != nil {
					break
				}
			}
		case s.Is(elf.SHT_REL) || s.Is(elffile.SectionAndroidRELA) || s.Is(elffile.SectionCREL):
			err = fmt.Errorf("the relocations in %q are of a kind that can't be checked", s.Name)
		case !c.in.IsPIC() && (s.Name == ".got" || s.Name == ".got.plt"):
			// The linker fills these without a relocation.
			for at := uint64(0); at < uint64(len(s.Data)) && err == nil; at += 8 {
				err = c.checkPointer(s.Addr+at, s.Addr+at, 8)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// word reads a field of 4 or 8 bytes, if the file has it and it could be an address.
func word(file *elffile.File, site uint64, size uint32) (uint32, bool) {
	data := bytesAt(file, uint32(site), size)
	if site >= vaddr.Limit || data == nil || size == 8 && binary.LittleEndian.Uint32(data[4:]) != 0 {
		return 0, false
	}
	return binary.LittleEndian.Uint32(data), true
}

// checkPointer checks the field at site, whose address the program finds at place.
func (c *checker) checkPointer(site, place uint64, size uint32) error {
	old, ok := word(c.in, site, size)
	if !ok || c.excused.has(uint32(site)) {
		return nil
	}
	now, _ := word(c.out, uint64(c.placeOf(uint32(site))), 4)
	if old != now {
		c.excused.add(uint32(site), 4)
	}
	if s := c.in.SectionAt(uint32(place)); s != nil && isPatchTable(s) {
		return c.checkPatchSite(uint32(place), old, now)
	}
	c.serial().useValue(uint32(place), old, now)
	return nil
}

// checkPatchSite checks an address at which a tracer may change the code.
func (c *checker) checkPatchSite(site, old, now uint32) error {
	if want := c.copyOf(old); now != want {
		return c.fault(site, "has %#x for the patch site %s, which is now at %#x", now, c.describe(old), want)
	}
	return nil
}

func (c *checker) checkDynamicRelocations(s *elffile.Section) error {
	for i, r := range flat.Records[elffile.Relocation](s.Data) {
		if c.watched.has(uint32(r.Addr)) && c.ownerAt(uint32(r.Addr)) != nil {
			return c.fault(uint32(r.Addr), "has moved, but the loader relocates only the original")
		}
		if kind := elf.R_X86_64(r.Type); kind != elf.R_X86_64_RELATIVE && kind != elf.R_X86_64_IRELATIVE {
			continue
		}
		if err := c.checkPointer(s.Addr+uint64(i*elffile.RelocationSize+elffile.AddendOffset), r.Addr, 8); err != nil {
			return err
		}
		// Most linkers write the addend in its place as well.
		if value, ok := word(c.in, r.Addr, 8); ok && int64(value) == r.Addend {
			if err := c.checkPointer(r.Addr, r.Addr, 8); err != nil {
				return err
			}
		}
	}
	return nil
}

func isUnwindSection(s *elffile.Section) bool {
	return strings.HasPrefix(s.Name, ".eh_frame") || strings.HasPrefix(s.Name, ".gcc_except_table") || s.Name == ".sframe"
}

func (c *checker) checkStaticRelocations(relocations, s *elffile.Section) error {
	if !s.Has(elf.SHF_ALLOC) || s.Data == nil || isUnwindSection(s) {
		return nil
	}
	list, err := relocations.Relocations()
	if err != nil {
		return fmt.Errorf("the input %w", err)
	}
	inCode := s.IsCode()
	c.hasRelocations = c.hasRelocations || inCode
	c.knowsPointers = c.knowsPointers || inCode
	for i := range list {
		r := &list[i]
		// Decoding finds these, which are nearly all.
		if kind := elf.R_X86_64(r.Type); inCode && (kind == elf.R_X86_64_PC32 && r.Addend == -4 || kind == elf.R_X86_64_PLT32) {
			continue
		}
		if int(r.Symbol) >= len(c.in.Symbols.List) {
			return fmt.Errorf("the input has a bad relocation in %q", relocations.Name)
		}
		if err := c.checkStaticRelocation(r, s); err != nil {
			return err
		}
	}
	return nil
}

// checkStaticRelocation takes values from the bytes, as a kept relocation may be stale after relaxation.
func (c *checker) checkStaticRelocation(r *elffile.Relocation, s *elffile.Section) error {
	sym, site := &c.in.Symbols.List[r.Symbol], uint32(r.Addr)
	kind := plainType(r)
	// An offset from data is no function's address, even where it equals one.
	if home := c.in.Home(sym); home != nil && !home.IsCode() && r.Addend != 0 {
		c.biased.add(site, 1)
		if kind == elf.R_X86_64_PC32 && s.IsCode() {
			c.keepEntry(site, uint32(sym.Value)+uint32(r.Addend)+4)
		} else if kind == elf.R_X86_64_64 || kind == elf.R_X86_64_32 || kind == elf.R_X86_64_32S {
			c.keepEntry(site, uint32(sym.Value)+uint32(r.Addend))
		}
	}
	if kind == elf.R_X86_64_PC32 && s.IsCode() {
		return nil
	}
	switch kind {
	case elf.R_X86_64_64, elf.R_X86_64_32, elf.R_X86_64_32S:
		switch {
		case c.in.IsPIC() || sym.Shndx == uint16(elf.SHN_ABS):
		case s.IsCode():
			c.addAbsoluteField(site)
		case kind == elf.R_X86_64_64:
			return c.checkPointer(r.Addr, r.Addr, 8)
		default:
			return c.checkPointer(r.Addr, r.Addr, 4)
		}
	case elf.R_X86_64_GOTPCREL, elf.R_X86_64_GOTPCRELX, elf.R_X86_64_REX_GOTPCRELX:
		// The linker may have made the load an immediate.
		if value, ok := word(c.in, r.Addr, 4); ok && !c.in.IsPIC() && s.IsCode() && uint64(value) == sym.Value && value != 0 {
			c.addAbsoluteField(site)
		}
	case elf.R_X86_64_PC32, elf.R_X86_64_PLT32:
		// Without a function's symbol, a word among the constants may count from the start of a jump table.
		if sym.IsFunction() {
			c.keepEntry(site, uint32(sym.Value))
		} else if !strings.Contains(s.Name, "rodata") {
			c.keepEntry(site, uint32(sym.Value)+uint32(r.Addend))
		}
	case elf.R_X86_64_PC64, elf.R_X86_64_GOTPC64, elf.R_X86_64_GOTPCREL64:
		if kind == elf.R_X86_64_GOTPC64 && c.isAnchor(site-uint32(r.Addend)) {
			break
		}
		if c.ownerAt(site) != nil {
			return c.fault(site, "has moved, with a field that depends on its place (%v)", kind)
		}
		fallthrough
	case elf.R_X86_64_GOTOFF64:
		c.keepEntry(site, uint32(sym.Value)+uint32(r.Addend))
	}
	return nil
}

// keepEntry records that the field at site, which is never patched, refers to addr, if that is a moved function.
func (c *checker) keepEntry(site, addr uint32) {
	if c.byEntry[addr] != nil {
		c.serial().useValue(site, addr, addr)
	}
}

// addAbsoluteField notes an address in code. It may be data there, which decoding would miss.
func (c *checker) addAbsoluteField(site uint32) {
	c.absolute.add(site, 1)
	if old, ok := word(c.in, uint64(site), 4); ok && c.watched.has(old) && !c.overwritten.has(site+3) {
		now, _ := word(c.out, uint64(site), 4)
		c.serial().useValue(site, old, now)
	}
}

// plainType returns the relocation's type. APX's R_X86_64_CODE_4, CODE_5 and CODE_6 types only tell
// the linker how long the instruction is, and are given as the plain types that they vary.
func plainType(r *elffile.Relocation) elf.R_X86_64 {
	const first, last = 43, 51
	if first <= r.Type && r.Type <= last {
		return [...]elf.R_X86_64{elf.R_X86_64_GOTPCRELX, elf.R_X86_64_GOTTPOFF, elf.R_X86_64_GOTPC32_TLSDESC}[(r.Type-first)%3]
	}
	return elf.R_X86_64(r.Type)
}

package verify

import (
	"debug/elf"
	"fmt"
	"slices"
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

// checkPointer checks the field at site, whose value the program finds at place. Both are virtual addresses.
// They differ for the addend of a dynamic relocation, which the loader stores elsewhere.
func (c *checker) checkPointer(site, place uint64, size uint32) error {
	field := c.in.Address(site)
	old, ok := c.in.pointer(site, size)
	if !ok || c.excused.Has(field) {
		return nil
	}
	now, ok := c.out.pointer(c.out.virtual(c.placeOf(field)), size)
	if !ok {
		return c.fault(field, "held the address of %s, and now holds none", c.describe(old))
	}
	if !same(old, now) {
		c.excused.add(field, size)
	}
	if s := c.in.SectionAt(c.in.Address(place)); s != nil && isPatchTable(s) {
		return c.checkPatchSite(c.in.Address(place), old, now)
	}
	c.serial().useValue(vaddr.Unmoved(c.in.Address(place)), old, now)
	return nil
}

// checkPatchSite checks an address at which a tracer may change the code.
func (c *checker) checkPatchSite(site, old vaddr.In, now vaddr.Out) error {
	if want := c.copyOf(old); now != want {
		return c.fault(site, "has %#x for the patch site %s, which is now at %#x", now, c.describe(old), want)
	}
	return nil
}

func (c *checker) checkDynamicRelocations(s *elffile.Section) error {
	for i, r := range flat.Records[elffile.Relocation](s.Data) {
		if c.watched.Has(c.in.Address(r.Addr)) && c.ownerAt(c.in.Address(r.Addr)) != nil {
			return c.fault(c.in.Address(r.Addr), "has moved, but the loader relocates only the original")
		}
		if kind := elf.R_X86_64(r.Type); kind != elf.R_X86_64_RELATIVE && kind != elf.R_X86_64_IRELATIVE || slices.Contains(c.golang.repointed, r.Addr) {
			continue
		}
		if err := c.checkPointer(s.Addr+uint64(i*elffile.RelocationSize+elffile.AddendOffset), r.Addr, 8); err != nil {
			return err
		}
		// Most linkers write the addend in its place as well.
		if value, ok := c.in.word(r.Addr, 8); ok && int64(value) == r.Addend {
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
	if !s.Has(elf.SHF_ALLOC) || s.Data == nil || isUnwindSection(s) || s == c.replacedGoTable() {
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

// checkStaticRelocation reads values from the bytes, not from the relocation, which is stale if the linker relaxed the instruction.
func (c *checker) checkStaticRelocation(r *elffile.Relocation, s *elffile.Section) error {
	sym, site := &c.in.Symbols.List[r.Symbol], c.in.Address(r.Addr)
	kind := plainType(r)
	// An offset from data is no function's address, even where it equals one.
	if home := c.in.Home(sym); home != nil && !home.IsCode() && r.Addend != 0 {
		c.biased.add(site, 1)
		if kind == elf.R_X86_64_PC32 && s.IsCode() {
			c.keepEntry(site, c.in.Address(sym.Value+uint64(r.Addend))+4)
		} else if kind == elf.R_X86_64_64 || kind == elf.R_X86_64_32 || kind == elf.R_X86_64_32S {
			c.keepEntry(site, c.in.Address(sym.Value+uint64(r.Addend)))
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
			c.addAbsoluteField(site, kind == elf.R_X86_64_64)
		case kind == elf.R_X86_64_64:
			return c.checkPointer(r.Addr, r.Addr, 8)
		default:
			return c.checkPointer(r.Addr, r.Addr, 4)
		}
	case elf.R_X86_64_GOTPCREL, elf.R_X86_64_GOTPCRELX, elf.R_X86_64_REX_GOTPCRELX:
		// The linker may have made the load an immediate.
		if value, ok := c.in.word(r.Addr, 4); ok && !c.in.IsPIC() && s.IsCode() && value == sym.Value && value != 0 {
			c.addAbsoluteField(site, false)
		}
	case elf.R_X86_64_PC32, elf.R_X86_64_PLT32:
		// Without a function's symbol, a word among the constants may count from the start of a jump table.
		if sym.IsFunction() {
			c.keepEntry(site, c.in.Address(sym.Value))
		} else if !strings.Contains(s.Name, "rodata") {
			c.keepEntry(site, c.in.Address(sym.Value+uint64(r.Addend)))
		}
	case elf.R_X86_64_PC64, elf.R_X86_64_GOTPC64, elf.R_X86_64_GOTPCREL64:
		if kind == elf.R_X86_64_GOTPC64 && c.isAnchor(site-vaddr.In(r.Addend)) {
			break
		}
		if c.ownerAt(site) != nil {
			return c.fault(site, "has moved, with a field that depends on its place (%v)", kind)
		}
		fallthrough
	case elf.R_X86_64_GOTOFF64:
		c.keepEntry(site, c.in.Address(sym.Value+uint64(r.Addend)))
	}
	return nil
}

// keepEntry records that the field at site, which is never patched, refers to addr.
// If that is the entry of a moved function, checkValues then demands that its address stays the same everywhere.
func (c *checker) keepEntry(site, addr vaddr.In) {
	if c.byEntry[addr] != nil {
		c.serial().useValue(vaddr.Unmoved(site), addr, vaddr.Unmoved(addr))
	}
}

// addAbsoluteField notes an absolute address in a code section.
// It records the use at once, since the field may be data among the code, which decoding would miss.
func (c *checker) addAbsoluteField(site vaddr.In, isWide bool) {
	c.absolute.add(site, 1)
	if _, isBound := c.ipltBounds[site]; isBound {
		return
	}
	size := uint32(4)
	if isWide {
		size = 8
	}
	// The upper halves are compared with the rest of the code.
	before, ok := c.in.word(c.in.virtual(site), size)
	if old := c.in.Address(before); ok && c.watched.Has(old) && !c.overwritten.Has(site+3) {
		after, _ := c.out.word(c.in.virtual(site), size)
		c.serial().useValue(vaddr.Unmoved(site), old, c.out.Address(after))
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

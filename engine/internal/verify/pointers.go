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
		if r.Type != c.conventions.relative && r.Type != c.conventions.indirect || slices.Contains(c.golang.repointed, r.Addr) {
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
	return c.machine.checkStaticRelocations(list, s)
}

func badRelocation(s *elffile.Section) error {
	return fmt.Errorf("the input has a bad relocation for %q", s.Name)
}

// keepEntry records that the field at site, which is never patched, refers to addr.
// If that is the entry of a moved function, checkValues then demands that its address stays the same everywhere.
func (c *checker) keepEntry(site, addr vaddr.In) {
	if c.byEntry[addr] != nil {
		c.serial().useValue(vaddr.Unmoved(site), addr, vaddr.Unmoved(addr))
	}
}

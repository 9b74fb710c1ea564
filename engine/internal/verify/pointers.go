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
			err = eachOf(c, flat.Records[elffile.Relocation](s.Data), func(w *worker, first int, part []elffile.Relocation) error {
				return w.checkDynamicRelocations(s.Addr+uint64(first*elffile.RelocationSize), part)
			})
		case s.Is(elffile.SectionRELR) || s.Is(elffile.SectionAndroidRELR):
			err = eachOf(c, slices.Collect(s.PackedAddresses()), (*worker).checkPackedRelocations)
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
		c.excusePointers()
	}
	return nil
}

// excusePointers excuses the fields that the workers have checked. They leave that until a whole table is done, so that none sees how far another is.
func (c *checker) excusePointers() {
	for i := range c.workers {
		w := &c.workers[i]
		for _, field := range w.changedPointers {
			c.excused.add(field.Start, field.Size())
		}
		w.changedPointers = w.changedPointers[:0]
	}
}

// checkPointer is checkField for a check that does not run in parallel.
func (c *checker) checkPointer(site, place uint64, size uint32) error {
	defer c.excusePointers()
	return c.serial().checkField(site, place, size)
}

// checkField checks the pointer at site, whose value the program finds at place. Both are virtual addresses.
// They differ for the addend of a dynamic relocation, which the loader stores elsewhere.
func (w *worker) checkField(site, place uint64, size uint32) error {
	field := w.in.Address(site)
	old, ok := w.in.pointer(site, size)
	if !ok || w.excused.Has(field) {
		return nil
	}
	now, ok := w.out.pointer(w.out.virtual(w.placeOf(field)), size)
	if !ok {
		return w.fault(field, "held the address of %s, and now holds none", w.describe(old))
	}
	if !same(old, now) {
		w.changedPointers = append(w.changedPointers, vaddr.Sized(field, size))
	}
	if s := w.in.SectionAt(w.in.Address(place)); s != nil && isPatchTable(s) {
		return w.checkPatchSite(w.in.Address(place), old, now)
	}
	w.useValue(vaddr.Unmoved(w.in.Address(place)), old, now)
	return nil
}

// checkPatchSite checks an address at which a tracer may change the code.
func (c *checker) checkPatchSite(site, old vaddr.In, now vaddr.Out) error {
	if want := c.copyOf(old); now != want {
		return c.fault(site, "has %#x for the patch site %s, which is now at %#x", now, c.describe(old), want)
	}
	return nil
}

func (w *worker) checkPackedRelocations(_ int, places []uint64) error {
	for _, place := range places {
		if err := w.checkField(place, place, 8); err != nil {
			return err
		}
	}
	return nil
}

// checkDynamicRelocations checks a list that lies at a virtual address.
func (w *worker) checkDynamicRelocations(addr uint64, list []elffile.Relocation) error {
	for i, r := range list {
		if w.watched.Has(w.in.Address(r.Addr)) && w.ownerAt(w.in.Address(r.Addr)) != nil {
			return w.fault(w.in.Address(r.Addr), "has moved, but the loader relocates only the original")
		}
		if r.Type != w.conventions.relative && r.Type != w.conventions.indirect || slices.Contains(w.golang.repointed, r.Addr) {
			continue
		}
		if err := w.checkField(addr+uint64(i*elffile.RelocationSize+elffile.AddendOffset), r.Addr, 8); err != nil {
			return err
		}
		// Most linkers write the addend in its place as well.
		if value, ok := w.in.word(r.Addr, 8); ok && int64(value) == r.Addend {
			if err := w.checkField(r.Addr, r.Addr, 8); err != nil {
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
	return eachOf(c, list, func(w *worker, _ int, part []elffile.Relocation) error {
		return w.machine.checkStaticRelocations(part, s)
	})
}

func badRelocation(s *elffile.Section) error {
	return fmt.Errorf("the input has a bad relocation for %q", s.Name)
}

// keepEntry records that the field at site, which is never patched, refers to addr.
// If that is the entry of a moved function, checkValues then demands that its address stays the same everywhere.
func (w *worker) keepEntry(site, addr vaddr.In) {
	if w.watched.Has(addr) && w.byEntry[addr] != nil {
		w.useValue(vaddr.Unmoved(site), addr, vaddr.Unmoved(addr))
	}
}

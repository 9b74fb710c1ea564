package verify

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// In a static program, glibc's start-up code applies the relocations between these two symbols.
const ipltStart, ipltEnd, ipltReader = "__rela_iplt_start", "__rela_iplt_end", "__libc_start_main"

// isIPLT reports whether the section holds just those relocations.
func (c *checker) isIPLT(s *elffile.Section) bool {
	if !s.Is(elf.SHT_RELA) || c.in.IsPIC() || len(c.in.Dynamic) > 0 {
		return false
	}
	start, end := c.onlySymbol(ipltStart), c.onlySymbol(ipltEnd)
	return start != nil && end != nil && start.Value == s.Addr && end.Value == s.Addr+s.Size
}

// onlySymbol returns the input's symbol of that name, or nil unless there is exactly one.
func (c *checker) onlySymbol(name string) (found *elffile.Symbol) {
	for i := range c.in.Symbols.List {
		if c.in.Symbols.Name(uint32(i)) != name {
			continue
		}
		if found != nil {
			return nil
		}
		found = &c.in.Symbols.List[i]
	}
	return found
}

// checkIPLT finds the one field for each bound of that table, if it has moved. It checks those in the GOT, and leaves
// those in code to checkBound. The other checks refuse any other reference to the table.
func (c *checker) checkIPLT() error {
	i := slices.IndexFunc(c.evicted, c.isIPLT)
	if i < 0 {
		return nil
	}
	old, now := c.evicted[i], c.out.rangeOf(c.kept[c.evicted[i].Index])
	c.ipltStart, c.ipltBounds = old.Start(), map[vaddr.In]vaddr.Out{}
	var reader vaddr.InRange
	if sym := c.onlySymbol(ipltReader); sym != nil {
		reader = vaddr.Sized(c.in.Address(sym.Value), uint32(sym.Size))
	}
	for _, bound := range []use{{old: old.Start(), now: now.Start}, {old: old.End(), now: now.End}} {
		fields := c.machine.findBound(reader, bound.old)
		if len(fields) != 1 {
			return fmt.Errorf("the section %q has moved, but %s has %d fields for its bound %#x", old.Name, ipltReader, len(fields), bound.old)
		}
		if field := fields[0]; c.in.isCode(field) {
			c.ipltBounds[field] = bound.now
		} else if value, _ := c.out.word(c.in.virtual(field), 8); value == c.out.virtual(bound.now) {
			c.excused.add(field, 8)
		} else {
			return c.fault(field, "has %#x for a bound of the start-up relocations, which is now at %#x", value, bound.now)
		}
	}
	return c.checkNoPointerTo(old)
}

// checkNoPointerTo looks for a section's address in the data, unless relocations show all pointers.
func (c *checker) checkNoPointerTo(old *elffile.Section) error {
	for i := range c.in.Sections {
		if c.in.Sections[i].IsStaticRelocations() {
			return nil
		}
	}
	for _, s := range c.in.Loaded {
		for at := -s.Addr % 8; !s.IsCode() && !isUnwindSection(s) && at+8 <= uint64(len(s.Data)); at += 8 {
			if site := vaddr.Add(s.Start(), uint32(at)); binary.LittleEndian.Uint64(s.Data[at:]) == old.Addr && !c.excused.Has(site) {
				return c.fault(site, "may point to %q, which has moved", old.Name)
			}
		}
	}
	return nil
}

// checkBound checks an operand, in old code or new, if the input's field is one of c.ipltBounds.
func (c *checker) checkBound(field vaddr.In, site, now vaddr.Out) (isBound bool, err error) {
	want, isBound := c.ipltBounds[field]
	if isBound && now != want {
		return true, c.faultOut(site, "has %#x for a bound of the start-up relocations, which is now at %#x", now, want)
	}
	return isBound, nil
}

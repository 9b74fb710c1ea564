package verify

import (
	"debug/elf"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// checkDynamicTables covers the dynamic section and the dynamic symbols.
func (c *checker) checkDynamicTables() error {
	const entrySize, valueOffset = 16, 8
	for i, d := range c.in.Dynamic {
		site := c.in.virtual(c.in.DynamicAddr) + uint64(i*entrySize+valueOffset)
		if tag := elf.DynTag(d.Tag); tag == elf.DT_INIT || tag == elf.DT_FINI {
			if err := c.checkPointer(site, site, 8); err != nil {
				return err
			}
		} else if old, ok := c.in.fromPointer(d.Val); ok && namesTable(d) && !c.excused.Has(c.in.Address(site)) {
			if now, ok := c.out.pointer(site, 8); !ok || now != c.placeOf(old) {
				return c.fault(c.in.Address(site), "%v no longer leads to its table", tag)
			}
			c.excused.add(c.in.Address(site), 8)
		}
	}
	return c.checkDynamicSymbols()
}

func (c *checker) checkDynamicSymbols() error {
	const sectionOffset, valueOffset = 6, 8
	table := &c.in.DynamicSymbols
	if table.Section == nil || c.kept[table.Section.Index] == nil {
		return nil
	}
	after := flat.Records[elffile.Symbol](c.kept[table.Section.Index].Data)
	for i, want := range table.List {
		if !want.InSection() {
			continue
		}
		got, site := after[i], vaddr.Add(table.Section.Start(), uint32(i*elffile.SymbolSize))
		home := c.homeOfExport(&want)
		var section *elffile.Section
		if int(want.Shndx) < len(c.kept) {
			section = c.kept[want.Shndx]
		}
		now, inRange := c.out.inRange(got.Value)
		switch {
		case slices.Contains(c.evicted, home):
			want.Value += c.kept[home.Index].Addr - home.Addr
		case home != nil && inRange:
			c.serial().useValue(vaddr.Unmoved(site+valueOffset), c.in.Address(want.Value), now)
			if got.Value != want.Value {
				section = c.out.SectionAt(now)
				if f := c.byEntry[c.in.Address(want.Value)]; f != nil {
					want.Size = uint64(f.fragments[0].Size)
				}
				want.Value = got.Value
			}
		}
		// An empty section has no counterpart, and the loader cares only that there is one.
		if section != nil {
			want.Shndx = uint16(section.Index)
		} else if got.InSection() {
			want.Shndx = got.Shndx
		}
		if got != want {
			return fmt.Errorf("the dynamic symbol %.200q has changed", table.Name(uint32(i)))
		}
		c.excused.add(site+sectionOffset, elffile.SymbolSize-sectionOffset)
	}
	return nil
}

// homeOfExport returns the input's section at a dynamic symbol's address, or nil. Like the loader,
// it asks of the symbol's section number only whether it is one: stripping may have left it stale.
func (c *checker) homeOfExport(sym *elffile.Symbol) *elffile.Section {
	addr, ok := c.in.inRange(sym.Value)
	if !ok || !sym.InSection() || sym.Type() == elf.STT_TLS {
		return nil
	}
	return c.in.SectionAt(addr)
}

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
		site := uint64(c.in.DynamicAddr) + uint64(i*entrySize+valueOffset)
		if tag := elf.DynTag(d.Tag); tag == elf.DT_INIT || tag == elf.DT_FINI {
			if err := c.checkPointer(site, site, 8); err != nil {
				return err
			}
		} else if namesTable(d) && !c.excused.has(uint32(site)) {
			if now, _ := word(c.out, site, 4); now != c.placeOf(uint32(d.Val)) {
				return c.fault(uint32(site), "%v no longer leads to its table", tag)
			}
			c.excused.add(uint32(site), 4)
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
		if !want.InSection() || int(want.Shndx) >= len(c.kept) {
			continue
		}
		got, site := after[i], table.Section.Start()+uint32(i*elffile.SymbolSize)
		home := c.kept[want.Shndx]
		switch {
		case home != nil && slices.Contains(c.evicted, &c.in.Sections[want.Shndx]):
			want.Value += home.Addr - c.in.Sections[want.Shndx].Addr
		case c.in.Home(&want) != nil && got.Value < vaddr.Limit:
			c.serial().useValue(site+valueOffset, uint32(want.Value), uint32(got.Value))
			if got.Value != want.Value {
				home = c.out.SectionAt(uint32(got.Value))
				if f := c.byEntry[uint32(want.Value)]; f != nil {
					want.Size = uint64(f.fragments[0].Size)
				}
				want.Value = got.Value
			}
		}
		// An empty section has no counterpart, and the loader cares only that there is one.
		if home != nil {
			want.Shndx = uint16(home.Index)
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

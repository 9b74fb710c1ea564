package verify

import (
	"bytes"
	"debug/elf"
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// readAddedRelocations accepts a new table of dynamic relocations that is the old one with relative ones after it.
// Whatever needs each of those must take it from c.addedRelocations.
func (c *checker) readAddedRelocations() error {
	oldAddr, _ := c.in.DynamicValue(elf.DT_RELA)
	addr, _ := c.out.DynamicValue(elf.DT_RELA)
	if addr == uint64(c.placeOf(uint32(oldAddr))) {
		return nil
	}
	oldSize, _ := c.in.DynamicValue(elf.DT_RELASZ)
	size, _ := c.out.DynamicValue(elf.DT_RELASZ)
	old, table := c.in.SectionAt(uint32(oldAddr)), c.out.SectionAt(uint32(addr))
	if old == nil || old.Addr != oldAddr || old.Size != oldSize || !slices.Contains(c.added, table) || table.Addr != addr || table.Size != size ||
		size%elffile.RelocationSize != 0 || !bytes.HasPrefix(table.Data, c.kept[old.Index].Data) {
		return errors.New("DT_RELA no longer leads to its table")
	}
	c.addedRelocations = map[uint32]uint64{}
	for _, r := range flat.Records[elffile.Relocation](table.Data[old.Size:]) {
		if _, twice := c.addedRelocations[uint32(r.Addr)]; twice || r.Addr >= vaddr.Limit || r.Symbol != 0 || elf.R_X86_64(r.Type) != elf.R_X86_64_RELATIVE {
			return c.fault(uint32(r.Addr), "has a new relocation that is no plain pointer")
		}
		c.addedRelocations[uint32(r.Addr)] = uint64(r.Addend)
	}
	c.serial().explain(table.Start(), table.End())
	for _, tag := range []elf.DynTag{elf.DT_RELA, elf.DT_RELASZ} {
		c.excused.add(c.in.DynamicAddr+16*uint32(c.in.DynamicEntry(tag))+8, 8)
	}
	return nil
}

// checkNewPointer shows that the program finds the address of target at place, wherever it is loaded.
func (c *checker) checkNewPointer(place uint32, target uint64) error {
	value, ok := word(c.out, uint64(place), 8)
	addend, relocated := c.addedRelocations[place]
	delete(c.addedRelocations, place)
	if relocated && c.isPacked(place) || !relocated && c.in.IsPIC() && !c.isPacked(place) || relocated && addend != target || !ok || uint64(value) != target {
		return c.fault(place, "must point to %#x, and does not", target)
	}
	c.excused.add(place, 8)
	return nil
}

func (c *checker) isPacked(place uint32) bool {
	return slices.ContainsFunc(c.in.Loaded, func(s *elffile.Section) bool {
		return s.Is(elffile.SectionRELR) && slices.Contains(slices.Collect(s.PackedAddresses()), uint64(place))
	})
}

func (c *checker) checkNoRelocationIsLeft() error {
	if len(c.addedRelocations) > 0 {
		return errors.New("a dynamic relocation was added that nothing accounts for")
	}
	return nil
}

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
	if old, ok := c.in.inRange(oldAddr); ok && addr == c.out.virtual(c.placeOf(old)) || !ok && addr == oldAddr {
		return nil
	}
	oldSize, _ := c.in.DynamicValue(elf.DT_RELASZ)
	size, _ := c.out.DynamicValue(elf.DT_RELASZ)
	old, table := c.in.SectionAt(c.in.Address(oldAddr)), c.out.SectionAt(c.out.Address(addr))
	if old == nil || old.Addr != oldAddr || old.Size != oldSize || !slices.Contains(c.added, table) || table.Addr != addr || table.Size != size ||
		size%elffile.RelocationSize != 0 || !bytes.HasPrefix(table.Data, c.kept[old.Index].Data) {
		return errors.New("DT_RELA no longer leads to its table")
	}
	c.addedRelocations = map[vaddr.Out]uint64{}
	for _, r := range flat.Records[elffile.Relocation](table.Data[old.Size:]) {
		place, inRange := c.out.inRange(r.Addr)
		if _, twice := c.addedRelocations[place]; twice || !inRange || r.Symbol != 0 || r.Type != c.conventions.relative {
			return c.faultOut(place, "has a new relocation that is no plain pointer")
		}
		c.addedRelocations[place] = uint64(r.Addend)
	}
	c.explainSection(table)
	for _, tag := range []elf.DynTag{elf.DT_RELA, elf.DT_RELASZ} {
		c.excused.add(vaddr.Add(c.in.DynamicAddr, 16*uint32(c.in.DynamicEntry(tag)))+8, 8)
	}
	return nil
}

// checkNewPointer shows that the program finds the address of target at place, wherever it is loaded.
func (c *checker) checkNewPointer(place vaddr.Out, target uint64) error {
	value, ok := c.out.word(c.out.virtual(place), 8)
	addend, relocated := c.addedRelocations[place]
	delete(c.addedRelocations, place)
	if relocated && c.isPacked(inInput(place)) || !relocated && c.in.IsPIC() && !c.isPacked(inInput(place)) || relocated && addend != target || !ok || value != target {
		return c.faultOut(place, "must point to %#x, and does not", target)
	}
	c.excused.add(inInput(place), 8)
	return nil
}

func (c *checker) isPacked(place vaddr.In) bool {
	return slices.ContainsFunc(c.in.Loaded, func(s *elffile.Section) bool {
		return s.Is(elffile.SectionRELR) && slices.Contains(slices.Collect(s.PackedAddresses()), c.in.virtual(place))
	})
}

func (c *checker) checkNoRelocationIsLeft() error {
	if len(c.addedRelocations) > 0 {
		return errors.New("a dynamic relocation was added that nothing accounts for")
	}
	return nil
}

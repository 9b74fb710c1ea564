package verify

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// dataMoves is the moved data, in the order of its old and of its new addresses.
type dataMoves struct {
	byOld, byNew []addrmap.Move
	// oldEnd is where the input ends. Data that moves to beyond it overwrites nothing.
	oldEnd vaddr.Out
}

// address returns where the input's byte at addr is now.
func (d *dataMoves) address(addr vaddr.In) vaddr.Out {
	i := sort.Search(len(d.byOld), func(i int) bool { return vaddr.Add(d.byOld[i].Old, d.byOld[i].Size) > addr })
	if i < len(d.byOld) && d.byOld[i].Old <= addr {
		return vaddr.At(d.byOld[i].New, vaddr.OffsetFrom(d.byOld[i].Old, addr))
	}
	return vaddr.Unmoved(addr)
}

// isLost reports whether the byte at addr stayed, and other data has taken its place.
func (d *dataMoves) isLost(addr vaddr.In) bool {
	now := vaddr.Unmoved(addr)
	i := sort.Search(len(d.byNew), func(i int) bool { return vaddr.Add(d.byNew[i].New, d.byNew[i].Size) > now })
	return now < d.oldEnd && i < len(d.byNew) && d.byNew[i].New <= now && d.address(addr) == now
}

// together reports whether two bytes are still the same distance apart.
func (d *dataMoves) together(a, b vaddr.In) bool {
	return vaddr.Distance(d.address(a), d.address(b)) == vaddr.Distance(a, b) && !d.isLost(a) && !d.isLost(b)
}

// putDataBack checks where the moved data went, and then replaces the output with a copy in which it is
// back in its old place. The other checks then prove its content as they do that of all old data.
func (c *checker) putDataBack() error {
	if len(c.claim.Data) == 0 {
		return nil
	}
	d := &c.data
	d.oldEnd = c.oldEnd
	d.byOld = slices.SortedFunc(slices.Values(c.claim.Data), func(a, b addrmap.Move) int { return cmp.Compare(a.Old, b.Old) })
	d.byNew = slices.SortedFunc(slices.Values(c.claim.Data), func(a, b addrmap.Move) int { return cmp.Compare(a.New, b.New) })
	for i, m := range d.byOld {
		if err := c.checkDataMove(m); err != nil {
			return err
		}
		if i > 0 && (vaddr.Add(d.byOld[i-1].Old, d.byOld[i-1].Size) > m.Old || vaddr.Add(d.byNew[i-1].New, d.byNew[i-1].Size) > d.byNew[i].New) {
			return c.fault(m.Old, "is moved data that overlaps other moved data")
		}
	}
	copied, err := c.out.Reparse(bytes.Clone(c.out.Data))
	if err != nil {
		return err
	}
	restored := image[vaddr.Out]{copied}
	for _, m := range d.byNew {
		// A pointer to the end may belong to it too.
		c.watched.add(m.Old, m.Size+1)
		if before := c.in.bytes(inInput(m.New), m.Size); m.New < d.oldEnd {
			c.watched.add(inInput(m.New), m.Size)
			copy(restored.At(m.New), before)
		} else if c.out.At(m.New) != nil {
			c.serial().explain(m.New, vaddr.Add(m.New, m.Size))
			// The old copy gets the same patches, and would otherwise go unchecked.
			if !bytes.Equal(c.out.bytes(vaddr.Unmoved(m.Old), m.Size), c.out.bytes(m.New, m.Size)) {
				return c.fault(m.Old, "has changed in one of its two copies")
			}
		}
	}
	for _, m := range d.byOld {
		copy(restored.At(vaddr.Unmoved(m.Old)), c.out.bytes(m.New, m.Size))
	}
	for _, table := range c.in.Loaded {
		if !table.Is(elf.SHT_RELA) {
			continue
		}
		after := flat.Records[elffile.Relocation](restored.Sections[c.kept[table.Index].Index].Data)
		for i, r := range flat.Records[elffile.Relocation](table.Data) {
			place, inRange := c.in.inRange(r.Addr)
			if !inRange && after[i].Addr != r.Addr || inRange && (after[i].Addr != c.out.virtual(d.address(place)) || d.isLost(place)) {
				return c.fault(place, "has a dynamic relocation that did not follow it")
			}
			after[i].Addr = r.Addr
		}
	}
	c.out = restored
	for _, list := range [][]*elffile.Section{c.kept, c.added} {
		for i, s := range list {
			if s != nil {
				list[i] = &restored.Sections[s.Index]
			}
		}
	}
	return nil
}

// checkDataMove shows that data has gone from plain data to the same section, or to a new one of the same kind.
func (c *checker) checkDataMove(m addrmap.Move) error {
	from, to := c.in.SectionAt(m.Old), c.out.SectionAt(m.New)
	if from == nil || to == nil || m.Size == 0 || m.Size > vaddr.Distance(m.Old, from.End()) || m.Size > vaddr.Distance(m.New, c.out.rangeOf(to).End) ||
		from.Has(elf.SHF_EXECINSTR|elf.SHF_TLS) || !from.Is(elf.SHT_PROGBITS) && !from.Is(elf.SHT_NOBITS) {
		return c.errorf("the address map moves %#x to %#x, which is not plain data", m.Old, m.New)
	}
	const permissions = uint64(elf.SHF_WRITE | elf.SHF_EXECINSTR | elf.SHF_TLS)
	relro := c.in.Segment(elf.PT_GNU_RELRO)
	isProtected := relro != nil && from.Addr-relro.Vaddr < relro.Memsz
	if to != c.kept[from.Index] && (isProtected || !slices.Contains(c.added, to) || to.Type != from.Type || (to.Flags^from.Flags)&permissions != 0) {
		return c.fault(m.Old, "has moved to a section of another kind")
	}
	// What moved data covers without moving away must be padding.
	for i, b := range c.in.bytes(inInput(m.New), m.Size) {
		if b != 0 && c.data.isLost(inInput(vaddr.Add(m.New, uint32(i)))) {
			return c.faultOut(vaddr.Add(m.New, uint32(i)), "has been overwritten by moved data")
		}
	}
	return nil
}

// checkMovedObjects shows that objects have moved whole and aligned.
func (c *checker) checkMovedObjects() error {
	if len(c.claim.Data) == 0 {
		return nil
	}
	if !slices.ContainsFunc(c.in.Sections, func(s elffile.Section) bool { return s.IsStaticRelocations() }) {
		return c.fault(c.claim.Data[0].Old, "has moved, but without relocations its uses can't be found")
	}
	d := &c.data
	for i := range c.in.Symbols.List {
		sym := &c.in.Symbols.List[i]
		home := c.in.Home(sym)
		if home == nil || home.IsCode() || sym.Size == 0 {
			continue
		}
		start, last := c.in.Address(sym.Value), c.in.Address(sym.Value+sym.Size-1)
		if align := min(sym.Value&-sym.Value, home.Addralign); !d.together(start, last) || align > 0 && c.out.virtual(d.address(start))%align != 0 {
			return c.fault(start, "is %.200q, which has been cut, overwritten or misaligned", c.in.Symbols.Name(uint32(i)))
		}
	}
	for _, sym := range c.in.DynamicSymbols.List {
		if addr := c.in.Address(sym.Value); c.homeOfExport(&sym) != nil && !same(addr, d.address(addr)) {
			return c.fault(addr, "is exported, and has moved")
		}
	}
	return nil
}

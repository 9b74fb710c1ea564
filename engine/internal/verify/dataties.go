package verify

import (
	"debug/elf"
	"fmt"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// ties is what the input's relocations say of which data belongs together. For example, code
// may reach an object as `symbol + 8`, or as an offset in its section, with no symbol at all.
type ties struct {
	// named says of each symbol whether a relocation names it.
	named []bool
	// ambiguous holds, for a section, the site of an address that is given as an offset in it.
	// A compiler may have added any constant to that, so it may belong to any static there.
	ambiguous map[*elffile.Section]vaddr.In
}

// tieKind says how a relocation ties data together.
type tieKind uint8

const (
	// noTie includes a load or store, which uses the very address that it holds. Decoding has checked those.
	noTie tieKind = iota
	// addressTie is an address that is taken or stored, and distanceTie one that counts from somewhere else.
	addressTie
	distanceTie
)

// checkDataTies shows that objects have moved with all that relocations tie them to.
func (c *checker) checkDataTies() error {
	if len(c.claim.Data) == 0 {
		return nil
	}
	t := ties{named: make([]bool, len(c.in.Symbols.List)), ambiguous: map[*elffile.Section]vaddr.In{}}
	for i := range c.in.Sections {
		if err := c.checkTies(&c.in.Sections[i], &t); err != nil {
			return err
		}
	}
	for i := range c.in.Symbols.List {
		sym := &c.in.Symbols.List[i]
		if site, ok := t.ambiguous[c.in.Home(sym)]; ok && sym.Size > 0 && !t.named[i] && !c.data.stayed(c.in.Address(sym.Value)) {
			return c.fault(site, "holds an address that may belong to %.200q, which has moved", c.in.Symbols.Name(uint32(i)))
		}
	}
	for _, m := range c.data.byNew {
		if site, ok := t.ambiguous[c.in.SectionAt(m.Old)]; ok && m.New < c.data.oldEnd && !c.data.isVacated(inInput(m.New), inInput(vaddr.Add(m.New, m.Size))) {
			return c.fault(site, "holds an address that may belong to data with no symbol at %s, which has been overwritten", c.describeOut(m.New))
		}
	}
	return nil
}

// stayed reports whether the byte at addr is still there.
func (d *dataMoves) stayed(addr vaddr.In) bool { return same(addr, d.address(addr)) && !d.isLost(addr) }

// firstMoveIn returns the first object that has moved from between start and end.
func (d *dataMoves) firstMoveIn(start, end vaddr.In) (m addrmap.Move, ok bool) {
	for _, m := range addrmap.MovedData(d.byOld).From(start) {
		if start >= end || m.Old >= end {
			break
		}
		if !same(m.Old, m.New) {
			return m, true
		}
	}
	return m, false
}

// anchoredBy returns the part of a section that code may reach from an anchor.
func (c *checker) anchoredBy(anchor vaddr.In, home *elffile.Section) (start, end vaddr.In) {
	return max(anchor-min(anchor, c.conventions.beforeAnchor), home.Start()), min(anchor+c.conventions.afterAnchor, home.End())
}

// isVacated reports whether all the input's bytes from start up to end have moved away.
func (d *dataMoves) isVacated(start, end vaddr.In) bool {
	for moves := addrmap.MovedData(d.byOld).From(start); start < end; moves = moves[1:] {
		if len(moves) == 0 || moves[0].Old > start {
			return false
		}
		start = vaddr.Add(moves[0].Old, moves[0].Size)
	}
	return true
}

// checkTies goes through one section of relocations.
func (c *checker) checkTies(table *elffile.Section, t *ties) error {
	d := &c.data
	if table.Is(elffile.SectionRELR) || table.Is(elffile.SectionAndroidRELR) {
		for place := range table.PackedAddresses() {
			if !d.stayed(c.in.Address(place)) {
				return c.fault(c.in.Address(place), "has moved, but its packed relocation has not")
			}
		}
	}
	if !table.IsStaticRelocations() || int(table.Info) >= len(c.in.Sections) || !c.in.Sections[table.Info].Has(elf.SHF_ALLOC) {
		return nil
	}
	list, err := table.Relocations()
	if err != nil {
		return fmt.Errorf("the input %w", err)
	}
	inCode := c.in.Sections[table.Info].IsCode()
	for _, r := range list {
		if int(r.Symbol) >= len(c.in.Symbols.List) {
			continue
		}
		t.named[r.Symbol] = true
		sym, site := &c.in.Symbols.List[r.Symbol], c.in.Address(r.Addr)
		target, ok := c.in.Address(sym.Value+uint64(r.Addend)), true
		kind, lead := c.machine.tieOf(&r, inCode)
		switch kind {
		case noTie:
			continue
		case addressTie:
			target += lead
		case distanceTie:
			ok = d.stayed(site) && (sym.Type() == elf.STT_SECTION && c.in.isCode(c.in.Address(sym.Value)) || d.stayed(target))
		}
		switch home := c.in.Home(sym); {
		case home == nil || home.IsCode():
		case sym.Type() != elf.STT_SECTION:
			ok = ok && d.together(c.in.Address(sym.Value), target)
		default:
			t.ambiguous[home] = site
			isEnd := home.Start() < target && target <= home.End()
			ok = ok && d.stayed(target) && (!isEnd || d.stayed(target-1))
			if m, moved := d.firstMoveIn(c.anchoredBy(target, home)); ok && moved && kind == addressTie {
				return c.fault(site, "may be an anchor from which code reaches %s, which has moved", c.describe(m.Old))
			}
		}
		if !ok {
			return c.fault(site, "refers to %s, which has moved apart from what the reference may belong to", c.describe(target))
		}
	}
	return nil
}

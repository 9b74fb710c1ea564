package verify

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// explain records that a check has covered new bytes of the output.
func (w *worker) explain(start, end vaddr.Out) {
	w.explained = append(w.explained, vaddr.Between(start, end))
}

// explainSection explains all of a section of the output.
func (c *checker) explainSection(s *elffile.Section) {
	r := c.out.rangeOf(s)
	c.serial().explain(r.Start, r.End)
}

// excuseBuildID accepts any value for it, as it has to change.
func (c *checker) excuseBuildID() error {
	if note, s := c.in.BuildID(); s != nil && s.Has(elf.SHF_ALLOC) {
		c.excused.add(vaddr.Add(s.Start(), uint32(note.Offset)), uint32(len(note.Desc)))
	}
	return nil
}

// checkOldBytes compares all that the input loads, except for the code, which checkOldCode has compared.
func (c *checker) checkOldBytes() error {
	var runs []run
	add := func(addr vaddr.In, before, after []byte) {
		const chunkSize = 1 << 20
		for at := 0; at < len(before); at += chunkSize {
			end := min(at+chunkSize, len(before))
			runs = append(runs, run{old: vaddr.Add(addr, uint32(at)), before: before[at:end], after: after[at:end]})
		}
	}
	for _, s := range c.evicted {
		add(s.Start(), s.Data, c.kept[s.Index].Data)
	}
	for i, p := range c.oldLoads {
		before, after := content(c.in.File, p), content(c.out.File, c.keptLoads[i])
		at := uint64(0)
		compareUpTo := func(end uint64) {
			if at < end {
				add(c.in.Address(p.Vaddr+at), before[at:end], after[at:])
				at = end
			}
		}
		// The headers have been checked.
		if p.Off <= elffile.HeaderSize {
			if at = elffile.HeaderSize - p.Off; !c.tableHasMoved() {
				at = tableEnd(c.out.File) - p.Off
			}
		}
		vacateUpTo := func(end uint64) error {
			for ; at < end; at++ {
				if addr := c.in.Address(p.Vaddr + at); after[at] != 0 && !c.holdsEvicted(vaddr.Unmoved(addr)) && !c.holdsSectionHeaders(c.keptLoads[i].Off+at) {
					return c.fault(addr, "has been vacated, but is not empty")
				}
			}
			return nil
		}
		wasVacated := false
		for _, s := range c.in.Loaded {
			if s.Data == nil || s.Addr+s.Size <= p.Vaddr || s.Addr >= p.Vaddr+p.Filesz {
				continue
			}
			start, end := max(s.Addr, p.Vaddr)-p.Vaddr, min(s.Addr+s.Size-p.Vaddr, p.Filesz)
			isVacated := c.kept[s.Index] == nil || c.kept[s.Index].Addr != s.Addr
			// The padding after a vacated section may hold one that was pushed back.
			if wasVacated {
				if err := vacateUpTo(start); err != nil {
					return err
				}
			}
			if wasVacated = isVacated; isVacated {
				compareUpTo(start)
				if err := vacateUpTo(end); err != nil {
					return err
				}
			} else if s.IsCode() {
				compareUpTo(start)
				at = max(at, end)
			}
		}
		if !wasVacated {
			compareUpTo(p.Filesz)
		}
		if err := vacateUpTo(max(p.Filesz, uint64(len(after)))); err != nil {
			return err
		}
	}
	return c.each(len(runs), func(_ *worker, i int) error { return c.compareData(&runs[i]) })
}

// holdsEvicted reports whether an evicted section now lies at addr.
func (c *checker) holdsEvicted(addr vaddr.Out) bool {
	return slices.ContainsFunc(c.evicted, func(s *elffile.Section) bool { return c.out.rangeOf(c.kept[s.Index]).Has(addr) })
}

func (c *checker) compareData(r *run) error {
	const step = 64
	for at := 0; at < len(r.before); at += step {
		end := min(at+step, len(r.before))
		if bytes.Equal(r.before[at:end], r.after[at:end]) {
			continue
		}
		for i := at; i < end; i++ {
			if addr := vaddr.Add(r.old, uint32(i)); r.before[i] != r.after[i] && !c.excused.Has(addr) {
				return c.fault(addr, "has changed from %#02x to %#02x for no reason", r.before[i], r.after[i])
			}
		}
	}
	return nil
}

// checkNewBytes shows that whatever else the output loads is filler, and that no byte is explained twice.
func (c *checker) checkNewBytes() error {
	explained := gather(c, func(w *worker) []vaddr.OutRange { return w.explained })
	slices.SortFunc(explained, func(a, b vaddr.OutRange) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End)) })
	for _, p := range c.addedLoads {
		data, start := content(c.out.File, p), c.out.Address(p.Vaddr)
		at, end := start, vaddr.Add(start, uint32(len(data)))
		for ; len(explained) > 0 && explained[0].Start < end; explained = explained[1:] {
			s := explained[0]
			if s.Start < at || s.End > end {
				return c.faultOut(s.Start, "overlaps other code or data")
			}
			if err := c.checkFiller(at, data[at-start:s.Start-start]); err != nil {
				return err
			}
			at = s.End
		}
		if err := c.checkFiller(at, data[at-start:]); err != nil {
			return err
		}
	}
	return nil
}

// checkFiller wants traps in code, and zeros elsewhere.
func (c *checker) checkFiller(addr vaddr.Out, data []byte) error {
	for len(data) > 0 {
		size, filler := 1, byte(0)
		if s := c.out.SectionAt(addr); s != nil && s.IsCode() {
			size, filler = min(len(data), int(c.out.rangeOf(s).End-addr)), c.conventions.filler
		}
		if i := slices.IndexFunc(data[:size], func(b byte) bool { return b != filler }); i >= 0 {
			return c.faultOut(vaddr.Add(addr, uint32(i)), "holds the byte %#02x, which nothing accounts for", data[i])
		}
		addr, data = vaddr.Add(addr, uint32(size)), data[size:]
	}
	return nil
}

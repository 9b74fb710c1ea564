package verify

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// explain records that a check has covered new bytes of the output.
func (w *worker) explain(start, end uint32) { w.explained = append(w.explained, span{start, end}) }

// checkOldBytes compares all that the input loads, but for the code, which has been compared.
func (c *checker) checkOldBytes() error {
	// The build ID must change, and means nothing but that.
	if note, s := c.in.BuildID(); s != nil && s.Has(elf.SHF_ALLOC) {
		c.excused.add(s.Start()+uint32(note.Offset), uint32(len(note.Desc)))
	}
	var runs []run
	add := func(addr uint32, before, after []byte) {
		const chunkSize = 1 << 20
		for at := 0; at < len(before); at += chunkSize {
			end := min(at+chunkSize, len(before))
			runs = append(runs, run{old: addr + uint32(at), before: before[at:end], after: after[at:end]})
		}
	}
	for i, p := range c.in.Loads() {
		before, after := content(c.in, p), content(c.out, c.keptLoads[i])
		at := uint64(0)
		compareUpTo := func(end uint64) {
			if at < end {
				add(uint32(p.Vaddr+at), before[at:end], after[at:])
				at = end
			}
		}
		// The headers have been checked.
		if p.Off <= elffile.HeaderSize {
			if at = elffile.HeaderSize - p.Off; !c.tableHasMoved() {
				at = tableEnd(c.out) - p.Off
			}
		}
		for _, s := range c.in.Loaded {
			if s.Data == nil || s.Addr-p.Vaddr >= p.Filesz || !s.IsCode() && c.kept[s.Index].Addr == s.Addr {
				continue
			}
			compareUpTo(s.Addr - p.Vaddr)
			end := max(at, s.Addr+s.Size-p.Vaddr)
			if !s.IsCode() {
				add(s.Start(), s.Data, c.kept[s.Index].Data)
				if at < end && slices.Max(after[at:end]) != 0 {
					return c.fault(uint32(p.Vaddr+at), "has been vacated, but is not empty")
				}
			}
			at = end
		}
		compareUpTo(p.Filesz)
	}
	return c.each(len(runs), func(_ *worker, i int) error { return c.compareData(&runs[i]) })
}

func (c *checker) compareData(r *run) error {
	const step = 64
	for at := 0; at < len(r.before); at += step {
		end := min(at+step, len(r.before))
		if bytes.Equal(r.before[at:end], r.after[at:end]) {
			continue
		}
		for i := at; i < end; i++ {
			if addr := r.old + uint32(i); r.before[i] != r.after[i] && !c.excused.has(addr) {
				return c.fault(addr, "has changed from %#02x to %#02x for no reason", r.before[i], r.after[i])
			}
		}
	}
	return nil
}

// checkNewBytes shows that whatever else the output loads is filler, and that no byte serves two ends.
func (c *checker) checkNewBytes() error {
	explained := gather(c, func(w *worker) []span { return w.explained })
	slices.SortFunc(explained, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, p := range c.addedLoads {
		data, start := content(c.out, p), uint32(p.Vaddr)
		at, end := start, start+uint32(len(data))
		for ; len(explained) > 0 && explained[0].start < end; explained = explained[1:] {
			s := explained[0]
			if s.start < at || s.end > end {
				return c.fault(s.start, "overlaps other code or data")
			}
			if err := c.checkFiller(at, data[at-start:s.start-start]); err != nil {
				return err
			}
			at = s.end
		}
		if err := c.checkFiller(at, data[at-start:]); err != nil {
			return err
		}
	}
	return nil
}

// checkFiller wants traps in code, and zeros elsewhere.
func (c *checker) checkFiller(addr uint32, data []byte) error {
	for len(data) > 0 {
		size, filler := 1, byte(0)
		if s := c.out.SectionAt(addr); s != nil && s.IsCode() {
			size, filler = min(len(data), int(s.End()-addr)), amd64.TrapByte
		}
		if i := slices.IndexFunc(data[:size], func(b byte) bool { return b != filler }); i >= 0 {
			return c.fault(addr+uint32(i), "holds the byte %#02x, which nothing accounts for", data[i])
		}
		addr, data = addr+uint32(size), data[size:]
	}
	return nil
}

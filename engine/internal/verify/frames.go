package verify

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// frameIndex holds the FDEs that an unwinder finds.
type frameIndex struct {
	// old holds the input's, in address order.
	old       []*frameEntry
	oldStarts directory[vaddr.In]
	// moved holds those of the fragments and of long forwarding jumps, by their start.
	moved map[vaddr.Out]*frameEntry
	// lsdas holds the addresses of the fragments' LSDAs, in order.
	lsdas []vaddr.Out
}

// recordsOf lists those of a file's .eh_frame, which may be missing.
func recordsOf(file *elffile.File) (*records, error) {
	if s := file.Section(".eh_frame"); s != nil && s.Has(elf.SHF_ALLOC) {
		return listRecords(s.Data, s.Addr)
	}
	return &records{}, nil
}

func (o *Original) readOldFrames() {
	if o.unwindRecords, o.unwindErr = recordsOf(o.in.File); o.unwindErr == nil {
		o.unwindFrames, o.unwindErr = o.unwindRecords.readFrames()
	}
}

// frameSpan is the code that an FDE covers.
type frameSpan struct{ begin, size uint64 }

// checkFrameTables shows that the new .eh_frame starts with the old one's records, and that its header lists them all.
func (c *checker) checkFrameTables() error {
	if c.unwindErr != nil {
		return fmt.Errorf("in the input, %w", c.unwindErr)
	}
	section := c.out.Section(".eh_frame")
	after, err := recordsOf(c.out.File)
	if err != nil {
		return err
	}
	if !slices.Contains(c.added, section) {
		if _, err := after.readFrames(); err != nil {
			return err
		}
		return c.checkNoFrames()
	}
	if after.firstEnd != section.Addr+section.Size-4 || len(after.frames) < len(c.unwindFrames) || len(after.commons) < len(c.unwindRecords.commons) {
		return errors.New("the new .eh_frame lacks records, or does not end at its terminator")
	}
	c.explainSection(section)
	if err := c.compareOldCommons(after); err != nil {
		return err
	}
	spans, added, err := c.readOutputFrames(after)
	if err != nil {
		return err
	}
	if err := c.checkShortenedFrames(); err != nil {
		return err
	}
	if err := c.together(func() error { return c.indexNewFrames(added) }, func() error { return c.checkFrameHeader(section, after, spans) })(); err != nil {
		return err
	}
	c.explainSection(c.out.Section(".eh_frame_hdr"))
	return nil
}

// readOutputFrames compares the output's first FDEs with the input's. It returns the spans of all, and the FDEs that were added.
func (c *checker) readOutputFrames(after *records) (spans []frameSpan, added []frameEntry, err error) {
	oldCount := len(c.unwindFrames)
	spans, added = make([]frameSpan, len(after.frames)), make([]frameEntry, len(after.frames)-oldCount)
	err = eachOf(c, spans, func(_ *worker, first int, part []frameSpan) error {
		for i := first; i < first+len(part); i++ {
			var e frameEntry
			if err := after.readFrame(i, &e); err != nil {
				return err
			}
			spans[i] = frameSpan{e.begin, e.size}
			if i >= oldCount {
				added[i-oldCount] = e
			} else if err := c.compareOldFrame(&c.unwindFrames[i], &e); err != nil {
				return err
			}
		}
		return nil
	})
	return spans, added, err
}

// checkNoFrames checks an output that has no unwind tables of its own.
func (c *checker) checkNoFrames() error {
	old, now := segmentsOf(c.in.File, elf.PT_GNU_EH_FRAME), segmentsOf(c.out.File, elf.PT_GNU_EH_FRAME)
	for i := range old {
		old[i].Off += c.slideAt(old[i].Vaddr)
	}
	if slices.ContainsFunc(c.unwindFrames, func(e frameEntry) bool { return c.describesCode(e.begin, e.size) }) || !slices.Equal(old, now) {
		return errors.New("the new code has no unwind tables")
	}
	return nil
}

// describesCode is false for the FDEs that linkers leave of discarded functions.
func (c *checker) describesCode(begin, size uint64) bool {
	start, ok := c.in.inRange(begin)
	return ok && size > 0 && size < vaddr.Limit && c.in.isCode(start)
}

func (c *checker) compareOldCommons(after *records) error {
	for i, old := range c.unwindRecords.commons {
		if now := after.commons[i]; now.commonFacts != old.commonFacts || !sameProgram(old.initial, now.initial, old) {
			return c.faultOut(c.out.Address(now.addr), "differs from the input's CIE at %#x", old.addr)
		}
	}
	return nil
}

func (c *checker) compareOldFrame(old, now *frameEntry) error {
	// The start of a discarded function's FDE is garbage, which wraps around.
	_, oldInRange := c.in.inRange(old.begin)
	_, newInRange := c.out.inRange(now.begin)
	sameStart := now.begin == old.begin || !oldInRange && !newInRange
	if !sameStart || now.size != c.sizeLeft(old) || now.lsda != old.lsda || now.common.number != old.common.number || !sameProgram(c.programLeft(old), now.program(), old.common) {
		return c.fault(c.in.Address(old.begin), "has an FDE at %#x that differs from the input's", now.addr)
	}
	return nil
}

// restOfForwardingJump returns the instructions of a long one that come after its first.
func (c *checker) restOfForwardingJump(f *function) vaddr.OutRange {
	return vaddr.Between(vaddr.Add(vaddr.Unmoved(f.forward.Start), c.conventions.shortest), vaddr.Unmoved(f.forward.End))
}

// sizeLeft returns the size that an FDE of the input must now have. It ends where that of a long forwarding jump starts.
func (c *checker) sizeLeft(e *frameEntry) uint64 {
	if !c.hasLongForwarding || !c.describesCode(e.begin, e.size) {
		return e.size
	}
	f := c.byEntry[c.in.Address(e.begin)]
	if f == nil || !f.forwardIsLong {
		return e.size
	}
	if end := c.in.Address(e.limit()); end > f.home.End && !c.isPaddedUpTo(f.home.End, end) {
		return e.size
	}
	return min(e.size, c.out.virtual(c.restOfForwardingJump(f).Start)-e.begin)
}

// programLeft returns the CFI that an FDE of the input must now have. If it starts by noting that the first instruction has signed
// the return address, and a landing pad and a jump are there now, that note comes after the jump. No later rule moves.
func (c *checker) programLeft(e *frameEntry) cursor {
	const advance, negate = 0x40, 0x2d
	program := e.program()
	if !c.hasLongForwarding || !c.describesCode(e.begin, e.size) || len(e.cfi) < 4 {
		return program
	}
	f, step := c.byEntry[c.in.Address(e.begin)], e.cfi[0]-advance
	if f != nil && f.forwardIsMarked && uint64(step)*e.common.codeAlign == uint64(c.conventions.shortest) &&
		e.cfi[1] == negate && advance+step <= e.cfi[2] && e.cfi[2] < 2*advance {
		program.data = append([]byte{advance + 2*step, negate, e.cfi[2] - step}, e.cfi[3:]...)
	}
	return program
}

// checkShortenedFrames shows that the input's .eh_frame, if it is still there, has the new sizes and rules too.
func (c *checker) checkShortenedFrames() error {
	const lengthAndCIE = 8
	section := c.in.Section(".eh_frame")
	for i := 0; c.hasLongForwarding && i < len(c.unwindFrames) && c.kept[section.Index] != nil; i++ {
		e := &c.unwindFrames[i]
		if want := c.programLeft(e); !bytes.Equal(want.data, e.cfi) {
			if !bytes.HasPrefix(c.out.cursorAt(want.addr).data, want.data[:3]) {
				return c.fault(c.in.Address(e.begin), "has an FDE at %#x that is wrong about its forwarding jump", e.addr)
			}
			c.excused.add(c.in.Address(want.addr), 3)
		}
		if want := c.sizeLeft(e); want != e.size {
			r := c.out.cursorAt(e.addr + lengthAndCIE)
			r.number(e.common.codeEncoding)
			field := r.addr
			if r.number(e.common.codeEncoding) != want {
				return c.fault(c.in.Address(e.begin), "has an FDE at %#x that covers the rest of its forwarding jump", e.addr)
			}
			c.excused.add(c.in.Address(field), uint32(r.addr-field))
		}
	}
	return nil
}

// describable returns the run of code that a new FDE at start must cover. It is empty if there can be none.
func (c *checker) describable(start vaddr.Out) vaddr.OutRange {
	if at := c.fragmentAt(start); at >= 0 {
		return fragmentRange(&c.claim.Fragments[at])
	}
	if f := c.ownerAt(inInput(start) - 1); f != nil && f.forwardIsLong {
		return c.restOfForwardingJump(f)
	}
	return vaddr.OutRange{}
}

// sameProgram compares CFI. Its bytes differ where it holds an address that counts from its own place.
func sameProgram(old, now cursor, common *commonEntry) bool {
	if len(old.data) != len(now.data) {
		return false
	}
	if bytes.Equal(old.data, now.data) && surelyHoldsNoAddress(old.data) {
		return true
	}
	for len(old.data) > 0 {
		oldRest, newRest := old.data, now.data
		a, b := readDirective(&old, common), readDirective(&now, common)
		if old.bad {
			return bytes.Equal(oldRest, newRest)
		}
		if now.bad || len(old.data) != len(now.data) || a != b {
			return false
		}
	}
	return true
}

func (c *checker) indexNewFrames(frames []frameEntry) error {
	c.frames.moved = make(map[vaddr.Out]*frameEntry, len(frames))
	for i := range frames {
		e := &frames[i]
		start, startInRange := c.out.inRange(e.begin)
		lsda, hasLSDA := c.out.inRange(e.lsda)
		if e.size == 0 || !startInRange || e.size >= vaddr.Limit || e.lsda != 0 && !hasLSDA ||
			vaddr.Sized(start, uint32(e.size)) != c.describable(start) || c.frames.moved[start] != nil || e.hasSpareData {
			return c.faultOut(start, "has an FDE at %#x that does not cover one run of new code", e.addr)
		}
		// Nothing relocates the new tables.
		if encodings := e.common.commonFacts; c.in.IsPIC() && (isAbsolute(encodings.codeEncoding) || isAbsolute(encodings.lsdaEncoding) || isAbsolute(encodings.personalityEncoding)) {
			return c.faultOut(start, "has an FDE with absolute addresses")
		}
		c.frames.moved[start] = e
		if hasLSDA && lsda >= c.oldEnd {
			c.frames.lsdas = append(c.frames.lsdas, lsda)
		}
	}
	slices.Sort(c.frames.lsdas)
	return nil
}

func isAbsolute(encoding byte) bool { return encoding&baseMask == 0 }

// checkFrameHeader checks the table in which unwinders search for FDEs.
func (c *checker) checkFrameHeader(section *elffile.Section, after *records, spans []frameSpan) error {
	// Version 1, with the only encodings for which libgcc does a binary search.
	const usual = "\x01\x1b\x03\x3b"
	segments, header := segmentsOf(c.out.File, elf.PT_GNU_EH_FRAME), c.out.Section(".eh_frame_hdr")
	if !slices.Contains(c.added, header) || len(segments) != 1 || segments[0] != (elf.Prog64{
		Type: uint32(elf.PT_GNU_EH_FRAME), Flags: uint32(elf.PF_R), Off: header.Off, Vaddr: header.Addr, Paddr: header.Addr, Filesz: header.Size, Memsz: header.Size, Align: 4,
	}) {
		return errors.New("PT_GNU_EH_FRAME does not lead to the new .eh_frame_hdr")
	}
	r := cursor{data: header.Data, addr: header.Addr}
	if string(r.take(4)) != usual || r.pointer(usual[1], 0).addr != section.Addr || r.fixed(4)*8 != uint64(len(r.data)) || r.bad {
		return c.faultOut(c.out.Address(header.Addr), "does not start as a table of the new .eh_frame")
	}
	type entry struct{ begin, frame int32 }
	entries, listed := flat.Records[entry](r.data), make([]bool, len(after.frames))
	at, previous := 0, uint64(0)
	c.frames.old = make([]*frameEntry, 0, len(c.unwindFrames))
	starts := make([]vaddr.In, 0, len(c.unwindFrames))
	for n, e := range entries {
		start, addr := header.Addr+uint64(e.begin), header.Addr+uint64(e.frame)
		at++
		if at >= len(spans) || after.frameAddress(at) != addr {
			at, _ = slices.BinarySearch(after.frames, uint32(addr-section.Addr))
		}
		if at == len(spans) || after.frameAddress(at) != addr || spans[at].begin != start || spans[at].size == 0 || start < previous || listed[at] {
			return c.faultOut(c.out.Address(r.addr+uint64(8*n)), "is out of order, or does not lead to the FDE of %s", c.describeOut(c.out.Address(start)))
		}
		listed[at], previous = true, start
		// An FDE that starts outside the image is that of a discarded function.
		if old, ok := c.in.inRange(start); ok && at < len(c.unwindFrames) {
			c.frames.old, starts = append(c.frames.old, &c.unwindFrames[at]), append(starts, old)
		}
	}
	c.frames.oldStarts = newDirectory(starts)
	for i, e := range spans {
		if listed[i] || i < len(c.unwindFrames) && !c.describesCode(e.begin, e.size) {
			continue
		}
		// Functions that were folded into one may each have left an FDE.
		if twin := c.oldFrameBefore(c.in.Address(e.begin)); twin == nil || twin.begin != e.begin {
			return c.faultOut(c.out.Address(e.begin), "has an FDE that .eh_frame_hdr does not list")
		}
	}
	return nil
}

// oldFrameBefore returns the input's last FDE that starts at or before addr, or nil.
func (c *checker) oldFrameBefore(addr vaddr.In) *frameEntry {
	if i := c.frames.oldStarts.countUpTo(addr); i > 0 {
		return c.frames.old[i-1]
	}
	return nil
}

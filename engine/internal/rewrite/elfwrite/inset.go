package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// New code that follows .bss can mirror .text (offsets.go) only if the file is padded by the size of .bss. But Go's
// .gopclntab, which is written anew, is about as large as all of a program's code. In its place, the code needs no padding:
//
//	input    [ .text ][ .rodata  .gopclntab                .typelink ][ .data  .bss ]
//	output   [ .text ][ .rodata ][ new code ]            [ .typelink ][ .data  .bss ][ .gopclntab ]
//
// Such an inset has a segment and pages of its own, so no constant becomes executable.

// Inset calls place, whose sections become a segment of code in the place of old. The caller must give old to [draft.Move] later.
// If they don't fit or would not mirror .text, Inset forgets them and returns false.
func (l *Layout) Inset(old *elffile.Section, place func()) bool {
	if !l.mayInsetIn(old) {
		return false
	}
	next, segments, added, align := l.next, l.newSegments, l.added, l.alignmentFor(elf.PF_X)
	inset := &newSegment{flags: elf.PF_R | elf.PF_X, align: align}
	l.next, l.newSegments = elffile.AlignUp(old.Addr, align), append(segments, inset)
	place()
	fits := len(inset.sections) > 0 && inset.align == align && elffile.AlignUp(l.next, l.page) <= old.Addr+old.Size
	if l.next, l.newSegments = next, segments; !fits {
		l.added = added
		return false
	}
	l.inset, l.placeholders = inset, append(l.placeholders, inset.sections...)
	return true
}

// mayInsetIn reports whether a section mirrors .text, and will leave a hole that can be cut. It must follow .text, since Go counts code from there.
func (d *draft) mayInsetIn(old *elffile.Section) bool {
	text, constants, loads := d.file.Section(".text"), d.file.Section(".rodata"), d.file.Loads()
	if text == nil || constants == nil || old.Addr < max(text.Addr, constants.Addr) || old.Addr-old.Off != text.Addr-text.Off {
		return false
	}
	return inFileOrder(loads) && !d.mayCountToNote(old.Addr) && slices.ContainsFunc(loads, func(p elf.Prog64) bool {
		return constants.Addr-p.Vaddr < p.Memsz && old.Addr-p.Vaddr < p.Memsz && p.Filesz == p.Memsz && elf.ProgFlag(p.Flags)&elf.PF_W == 0
	})
}

// openInset gives the inset its segment, and cuts out the rest of its hole. It returns the holes that can still be cut:
// one between .text and the inset would end the mirroring.
func (im *Image) openInset(holes []hole) []hole {
	code := segmentOf(elf.PT_LOAD, im.inset.flags, im.inset.align, im.inset.sections...)
	around := holes[slices.IndexFunc(holes, func(h hole) bool { return code.Vaddr < h.end })]
	p := im.segmentAt(around.start)
	code.Off = p.Off + code.Vaddr - p.Vaddr
	tail, free, align := im.measure(around)
	free -= elffile.AlignUp(code.Vaddr+code.Memsz, im.page) - around.start
	im.cut(around, tail, free&^(align-1))
	im.tails = append(im.tails, code)
	text := im.file.Section(".text").Addr
	return slices.DeleteFunc(holes, func(h hole) bool { return text < h.start && h.start <= around.start })
}

// newCode returns the sections of the new code, in address order.
func (d *draft) newCode() []*Section {
	if d.inset != nil {
		return d.inset.sections
	}
	return d.newSegments[slices.IndexFunc(d.newSegments, func(l *newSegment) bool { return l.flags&elf.PF_X != 0 })].sections
}

package unwind

import (
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// CallSite is a run of code that exceptions may pass through. In code that has
// an LSDA, one that arrives outside every call site ends the program.
type CallSite struct {
	Start, End vaddr.In
	Pad        vaddr.In // the landing pad, or 0 to keep unwinding

	action uint32 // one more than an offset in the action table, or 0 for a cleanup
}

// lsda is a language-specific data area, in the format of GCC's personality routines.
type lsda struct {
	reader
	lsdaHeader
	code vaddr.InRange
}

type lsdaHeader struct {
	padBase uint64 // the virtual address that landing pads count from

	padEncoding, typeEncoding, siteEncoding encoding
	// Positions in the reader. Types lie below typeBase, and exception specifications above it.
	actions, typeBase int64
}

var errAbsolute = errors.New("an absolute pointer may need a dynamic relocation")

// openLSDA reads the header, and leaves the reader at the first call site.
func (t *Table) openLSDA(fde FDE) lsda {
	l := lsda{reader: t.image.readerAt(t.image.Memory(fde.LSDA), fde.LSDA), code: vaddr.Between(fde.Start, fde.End)}
	l.lsdaHeader = l.header(fde.Start)
	if l.padEncoding.absolute() && t.image.PIC {
		l.Fail(errAbsolute)
	}
	return l
}

func (r *reader) header(function vaddr.In) lsdaHeader {
	h := lsdaHeader{padBase: vaddr.Virtual(r.base, function)}
	if h.padEncoding = encoding(r.Byte()); h.padEncoding != omit {
		if h.padEncoding&indirect != 0 {
			r.Fail(h.padEncoding.unsupported())
		}
		// With a null base, the call sites hold the virtual addresses of their pads.
		h.padBase = 0
		if addr := r.pointer(h.padEncoding, function); addr != 0 {
			h.padBase = vaddr.Virtual(r.base, addr)
		}
	}
	if h.typeEncoding = encoding(r.Byte()); h.typeEncoding != omit {
		distance := r.narrow(r.ULEB())
		h.typeBase = int64(r.Pos) + int64(distance)
	}
	if h.siteEncoding = encoding(r.Byte()); h.siteEncoding != h.siteEncoding.format() {
		r.Fail(h.siteEncoding.unsupported())
	}
	size := r.narrow(r.ULEB())
	h.actions = int64(r.Pos) + int64(size)
	return h
}

// atNextLSDA reports whether the reader has reached the header of another LSDA of the same function.
// With basic-block sections, LLVM writes an LSDA for each section, and one action table for them all:
//
//	header 1 | call sites 1 | header 2 | call sites 2 | actions
//
// Header 1 counts all the bytes up to the actions as its call sites. There may be no FDE that points
// to header 2, so we recognise it by its content, which decodes to the same as header 1.
func (l *lsda) atNextLSDA() bool {
	// A header with no pad base and no types starts with ff ff 01, and so does a call site at this offset.
	const lookalike = 0x7fff
	if l.padEncoding == omit && (l.typeEncoding != omit || l.code.Size() >= lookalike) {
		return false
	}
	const maxPadding = 3
	for pos := l.Pos; pos <= l.Pos+maxPadding && pos < len(l.Data); pos++ {
		if encoding(l.Data[pos]) == l.padEncoding {
			r := l.reader
			r.Pos = pos
			if h := r.header(l.code.Start); r.Err == nil && h == l.lsdaHeader {
				return true
			}
		}
		if l.Data[pos] != 0 {
			break
		}
	}
	return false
}

func (l *lsda) appendSites(dst []CallSite) []CallSite {
	reached := l.code.Start
	for int64(l.Pos) < l.actions && l.Err == nil && !l.atNextLSDA() {
		var site CallSite
		site.Start = l.after(l.code.Start, l.number(l.siteEncoding))
		site.End = l.after(site.Start, l.number(l.siteEncoding))
		pad, action := l.number(l.siteEncoding), l.narrow(l.ULEB())
		if pad != 0 {
			site.Pad, site.action = l.address(l.padBase+pad), action
		}
		switch {
		case int64(l.Pos) > l.actions:
			l.Fail(wire.ErrTruncated)
		case site.Start < reached || site.End < site.Start:
			l.Fail(errors.New("call sites are out of order"))
		case site.End > l.code.End:
			l.Fail(errors.New("a call site lies outside its FDE"))
		case pad != 0 && site.Pad == 0:
			l.Fail(wire.ErrRange)
		case site.Start < site.End:
			dst = append(dst, site)
		}
		reached = site.End
	}
	return dst
}

func (l *lsda) failure() error {
	if l.Err != nil {
		return fmt.Errorf("exception table: %w", l.Err)
	}
	return nil
}

package unwind

import (
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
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
	padBase                                 uint32
	padEncoding, typeEncoding, siteEncoding encoding
	// Positions in the reader. Types lie below typeBase, and exception specifications above it.
	actions, typeBase int64
}

var errAbsolute = errors.New("an absolute pointer may need a dynamic relocation")

// openLSDA reads the header, and leaves the reader at the first call site.
func (t *Table) openLSDA(fde FDE) lsda {
	l := lsda{reader: reader{data: t.image.Memory(fde.LSDA), addr: fde.LSDA}, code: vaddr.Between(fde.Start, fde.End)}
	if l.lsdaHeader = l.header(fde.Start); l.padEncoding.absolute() && t.image.PIC {
		l.fail(errAbsolute)
	}
	return l
}

func (r *reader) header(function uint32) lsdaHeader {
	h := lsdaHeader{padBase: function}
	if h.padEncoding = encoding(r.byte()); h.padEncoding != omit {
		if h.padEncoding&indirect != 0 {
			r.fail(h.padEncoding.unsupported())
		}
		h.padBase = r.pointer(h.padEncoding, function)
	}
	if h.typeEncoding = encoding(r.byte()); h.typeEncoding != omit {
		distance := r.narrow(r.uleb())
		h.typeBase = int64(r.pos) + int64(distance)
	}
	if h.siteEncoding = encoding(r.byte()); h.siteEncoding != h.siteEncoding.format() {
		r.fail(h.siteEncoding.unsupported())
	}
	size := r.narrow(r.uleb())
	h.actions = int64(r.pos) + int64(size)
	return h
}

// atSibling says whether another LSDA of the function comes next. With
// basic-block sections, LLVM gives them all one action table, and each claims
// all the bytes before that as its call sites. No FDE need point to the
// sibling, so it is known by a header that says the same as ours.
func (l *lsda) atSibling() bool {
	// A header with no pad base is so short that it could be a call site at this offset.
	const lookalike = 0x7fff
	if l.padEncoding == omit && (l.typeEncoding != omit || l.code.End-l.code.Start >= lookalike) {
		return false
	}
	const maxPadding = 3
	for pos := l.pos; pos <= l.pos+maxPadding && pos < len(l.data); pos++ {
		if encoding(l.data[pos]) == l.padEncoding {
			r := reader{data: l.data, pos: pos, addr: l.addr}
			if h := r.header(l.code.Start); r.err == nil && h == l.lsdaHeader {
				return true
			}
		}
		if l.data[pos] != 0 {
			break
		}
	}
	return false
}

func (l *lsda) appendSites(dst []CallSite) []CallSite {
	reached := l.code.Start
	for int64(l.pos) < l.actions && l.err == nil && !l.atSibling() {
		var site CallSite
		site.Start = l.narrow(uint64(l.code.Start) + l.number(l.siteEncoding))
		site.End = l.narrow(uint64(site.Start) + l.number(l.siteEncoding))
		pad, action := l.number(l.siteEncoding), l.narrow(l.uleb())
		if pad != 0 {
			site.Pad, site.action = l.narrow(uint64(l.padBase)+pad), action
		}
		switch {
		case int64(l.pos) > l.actions:
			l.fail(errTruncated)
		case site.Start < reached || site.End < site.Start:
			l.fail(errors.New("call sites are out of order"))
		case site.End > l.code.End:
			l.fail(errors.New("a call site lies outside its FDE"))
		case pad != 0 && site.Pad == 0:
			l.fail(errRange)
		case site.Start < site.End:
			dst = append(dst, site)
		}
		reached = site.End
	}
	return dst
}

func (l *lsda) failure() error {
	if l.err != nil {
		return fmt.Errorf("exception table: %w", l.err)
	}
	return nil
}

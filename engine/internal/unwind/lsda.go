package unwind

import (
	"errors"
	"fmt"
	"slices"
)

// CallSite is a run of code that exceptions may pass through. In code that has
// an LSDA, one that arrives outside every call site ends the program.
type CallSite struct {
	Start, End uint32
	Pad        uint32 // the landing pad, or 0 to keep unwinding

	action uint32 // one more than an offset in the action table, or 0 for a cleanup
}

// lsda is a language-specific data area, in the format of GCC's personality routines.
type lsda struct {
	reader
	code         Range
	padBase      uint32
	typeEncoding encoding
	siteEncoding encoding
	// Positions in the reader. Types lie below typeBase, and exception specifications above it.
	sitesEnd, actions, typeBase int64
}

var errAbsolute = errors.New("an absolute pointer may need a dynamic relocation")

// openLSDA reads the header, and leaves the reader at the first call site.
func (t *Table) openLSDA(fde FDE) lsda {
	l := lsda{reader: reader{data: t.memory(fde.LSDA), addr: fde.LSDA}, code: Range{fde.Start, fde.End}, padBase: fde.Start}
	if e := encoding(l.byte()); e != omit {
		if e&indirect != 0 {
			l.fail(e.unsupported())
		}
		if l.padBase = l.pointer(e, fde.Start); e.absolute() && t.PIC {
			l.fail(errAbsolute)
		}
	}
	if l.typeEncoding = encoding(l.byte()); l.typeEncoding != omit {
		distance := l.narrow(l.uleb())
		l.typeBase = int64(l.pos) + int64(distance)
	}
	if l.siteEncoding = encoding(l.byte()); l.siteEncoding != l.siteEncoding.format() {
		l.fail(l.siteEncoding.unsupported())
	}
	size := l.narrow(l.uleb())
	l.actions = int64(l.pos) + int64(size)
	l.sitesEnd = l.actions
	// With basic-block sections, LLVM gives a function's LSDAs one action
	// table, and each claims all the bytes before it as call sites. The real
	// ones end at the padding before the next LSDA.
	if next, _ := slices.BinarySearch(t.lsdas, sortKey(fde.LSDA, 1)); next < len(t.lsdas) {
		const maxPadding = 3
		if distance := int64(t.lsdas[next]>>32) - int64(fde.LSDA); distance < l.actions {
			l.sitesEnd = distance - maxPadding
		}
	}
	return l
}

func (l *lsda) appendSites(dst []CallSite) []CallSite {
	reached := l.code.Start
	for int64(l.pos) < l.sitesEnd && l.err == nil {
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

// AppendCallSites appends the call sites of an FDE, sorted by Start.
func (t *Table) AppendCallSites(dst []CallSite, fde FDE) ([]CallSite, error) {
	if fde.LSDA == 0 {
		return dst, nil
	}
	l := t.openLSDA(fde)
	if sites := l.appendSites(dst); l.err == nil {
		return sites, nil
	}
	return dst, l.failure()
}

package unwind

import (
	"errors"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Frame is the decoded unwind rules and exception tables of one input function, with all its parts.
type Frame struct {
	table   *Table
	rows    rowTable
	cie     cieChoice
	initial state // of that CIE

	sites    []CallSite
	withLSDA []vaddr.InRange // the code that has an LSDA, sorted
	handlers *handlers
}

// scratch is working memory, so that only results are allocated.
type scratch struct {
	interpreter interpreter
	ranges      []vaddr.InRange
	fdes        []FDE
	sites       []CallSite
	mapped      []fragmentSite
	program     []byte
	probed      rowTable
}

var errPartlyCovered = errors.New("unwind information covers only part of the function")

// Load decodes the tables of the function that is made of ranges. Its error is a
// short reason why the function can't be moved. It is safe for concurrent use.
func (t *Table) Load(ranges []vaddr.InRange) (*Frame, error) { return t.LoadInto(new(Frame), ranges) }

// LoadInto is Load, but overwrites f and reuses its memory.
func (t *Table) LoadInto(f *Frame, ranges []vaddr.InRange) (*Frame, error) {
	s := t.scratch.Get().(*scratch)
	defer t.scratch.Put(s)
	s.ranges = slices.DeleteFunc(append(s.ranges[:0], ranges...), func(r vaddr.InRange) bool { return r.Start >= r.End })
	if len(s.ranges) > 1 {
		s.ranges = vaddr.Merge(s.ranges)
	}
	if err := t.gatherFDEs(s); err != nil {
		return nil, err
	}
	*f = Frame{table: t, rows: f.rows.emptied(), sites: f.sites[:0], withLSDA: f.withLSDA[:0]}
	if len(s.fdes) == 0 {
		return f, nil
	}
	if err := f.chooseCIE(s.fdes); err != nil {
		return nil, err
	}
	if err := f.loadRows(s); err != nil {
		return nil, err
	}
	if err := f.loadCallSites(s); err != nil {
		return nil, err
	}
	return f, nil
}

// CallSites returns the entries of all the function's LSDAs, sorted. The caller must not change them.
func (f *Frame) CallSites() []CallSite { return f.sites }

// HasExceptionTable reports whether some part of the function has an LSDA.
func (f *Frame) HasExceptionTable() bool { return len(f.withLSDA) > 0 }

// firstAbove returns the index of the first of the sorted ranges that ends above addr.
func firstAbove(ranges []vaddr.InRange, addr vaddr.In) int {
	return sort.Search(len(ranges), func(i int) bool { return ranges[i].End > addr })
}

// gatherFDEs finds the FDEs of the function in s.ranges. Unless it has none, they must cover all but its padding.
func (t *Table) gatherFDEs(s *scratch) error {
	s.fdes = s.fdes[:0]
	covered := true
	for _, r := range s.ranges {
		fdes := t.Overlapping(r.Start, r.End)
		reached := r.Start
		for _, fde := range fdes {
			if fde.Start < r.Start || fde.End > r.End {
				return errors.New("an FDE reaches outside the function")
			}
			if fde.Start < reached {
				return errors.New("FDEs overlap")
			}
			covered = covered && t.onlyPadding(reached, fde.Start)
			reached = fde.End
		}
		covered = covered && len(fdes) > 0 && fdes[0].Start == r.Start && t.onlyPadding(reached, r.End)
		s.fdes = append(s.fdes, fdes...)
	}
	if !covered && len(s.fdes) > 0 {
		return errPartlyCovered
	}
	return nil
}

func (t *Table) onlyPadding(start, end vaddr.In) bool {
	if start == end || t.image.IsPadding == nil {
		return start == end
	}
	code, size := t.image.Memory(start), int(vaddr.Distance(start, end))
	return len(code) >= size && t.image.IsPadding(code[:size])
}

// chooseCIE picks the CIE that the function's new FDEs are based on. Its parts may have different
// ones, and any fragment may mix them, so one with a personality routine wins.
func (f *Frame) chooseCIE(fdes []FDE) error {
	cies := f.table.cies
	f.cie.template = fdes[0].cie
	for _, fde := range fdes {
		switch c, template := &cies[fde.cie], &cies[f.cie.template]; {
		case c.signalFrame:
			return errors.New("the function is a signal frame")
		case c.returnColumn != template.returnColumn:
			return errors.New("the function's parts have different return address columns")
		case c.usesKeyB != template.usesKeyB || c.hasTaggedStack != template.hasTaggedStack:
			return errors.New("the function's parts protect their frames differently")
		case c.personalityEncoding == omit:
		case template.personalityEncoding == omit:
			f.cie.template = fde.cie
		case !c.samePersonality(template):
			return errors.New("the function's parts have different personality routines")
		}
	}
	return nil
}

func (f *Frame) loadRows(s *scratch) error {
	t := f.table
	s.interpreter.reset()
	for _, fde := range s.fdes {
		program := t.record(fde.Offset).Data[fde.program:]
		initial, err := s.interpreter.run(&t.cies[fde.cie], program, vaddr.Between(fde.Start, fde.End))
		if err != nil {
			return err
		}
		if fde.cie == f.cie.template {
			f.initial = initial
		}
	}
	f.rows.appendAll(&s.interpreter.rowTable)
	if !f.rows.expressible(&f.initial, t.cies[f.cie.template].dataAlign) {
		f.cie.noRules, f.initial = true, blankState()
	}
	return nil
}

func (f *Frame) loadCallSites(s *scratch) error {
	merger := handlerMerger{pic: f.table.image.PIC}
	s.sites = s.sites[:0]
	for _, fde := range s.fdes {
		if fde.LSDA == 0 {
			continue
		}
		l, first := f.table.openLSDA(fde), len(s.sites)
		s.sites = l.appendSites(s.sites)
		merger.translate(&l, s.sites[first:])
		if err := l.failure(); err != nil {
			return err
		}
		f.withLSDA = append(f.withLSDA, l.code)
	}
	for _, site := range s.sites {
		if i := firstAbove(s.ranges, site.Pad); site.Pad != 0 && (i == len(s.ranges) || site.Pad < s.ranges[i].Start) {
			return errors.New("a landing pad lies outside the function")
		}
	}
	f.sites = append(f.sites, s.sites...)
	if len(merger.actions) > 0 {
		f.handlers = new(merger.handlers)
	}
	return nil
}

// Reads returns the registers that the function's rules read, as a bit for each DWARF number below 64.
func (f *Frame) Reads() (registers uint64) {
	if f == nil {
		return 0
	}
	for i := range f.rows.states {
		if cfa := &f.rows.states[i].cfa; cfa.expression == cfaByRegister {
			registers |= 1 << cfa.reg
		}
	}
	for _, r := range f.rows.rules {
		switch r.op {
		case opRegister:
			registers |= 1 << uint64(r.value)
		case opSameValue:
			registers |= 1 << r.reg
		}
	}
	for _, expression := range f.rows.expressions {
		for r := readerOf([]byte(expression)); r.More(); {
			if reg, _, reads := r.operation(); reads {
				registers |= 1 << reg
			}
		}
	}
	return registers
}

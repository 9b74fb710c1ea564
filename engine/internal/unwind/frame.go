package unwind

import (
	"cmp"
	"errors"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Frame is all the unwind and exception facts of one function, over its input ranges.
type Frame struct {
	table   *Table
	rows    rowTable
	cie     cieChoice
	initial state // of that CIE

	sites    []CallSite
	tabled   []vaddr.InRange // the code that has an LSDA, sorted
	handlers *handlers
}

// scratch is working memory, so that only results are allocated.
type scratch struct {
	machine machine
	ranges  []vaddr.InRange
	fdes    []FDE
	sites   []CallSite
	program []byte
	probed  rowTable
}

var errPartlyCovered = errors.New("unwind information covers only part of the function")

// Load reads the facts of the function that is made of ranges. Its error is a
// short reason why the function can't be moved. It is safe for concurrent use.
func (t *Table) Load(ranges []vaddr.InRange) (*Frame, error) {
	s := t.scratch.Get().(*scratch)
	defer t.scratch.Put(s)
	s.ranges = append(s.ranges[:0], ranges...)
	s.ranges = joinRanges(s.ranges)
	if err := t.gatherFDEs(s); err != nil {
		return nil, err
	}
	f := &Frame{table: t}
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
func (f *Frame) HasExceptionTable() bool { return len(f.tabled) > 0 }

// joinRanges sorts ranges in place, and joins those that touch.
func joinRanges(ranges []vaddr.InRange) []vaddr.InRange {
	slices.SortFunc(ranges, func(a, b vaddr.InRange) int { return cmp.Compare(a.Start, b.Start) })
	joined := ranges[:0]
	for _, r := range ranges {
		if n := len(joined); n > 0 && r.Start <= joined[n-1].End {
			joined[n-1].End = max(joined[n-1].End, r.End)
		} else if r.Start < r.End {
			joined = append(joined, r)
		}
	}
	return joined
}

// firstAbove returns the index of the first of the sorted ranges that ends above addr.
func firstAbove(ranges []vaddr.InRange, addr uint32) int {
	return sort.Search(len(ranges), func(i int) bool { return ranges[i].End > addr })
}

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

func (t *Table) onlyPadding(start, end uint32) bool {
	if start == end || t.image.IsPadding == nil {
		return start == end
	}
	code := t.image.Memory(start)
	return len(code) >= int(end-start) && t.image.IsPadding(code[:end-start])
}

// chooseCIE picks the model for the new FDEs' CIE: one with the personality routine, if there is one.
func (f *Frame) chooseCIE(fdes []FDE) error {
	cies := f.table.cies
	f.cie.model = fdes[0].cie
	for _, fde := range fdes {
		switch c, model := &cies[fde.cie], &cies[f.cie.model]; {
		case c.signalFrame:
			return errors.New("the function is a signal frame")
		case c.returnColumn != model.returnColumn:
			return errors.New("the function's parts have different return address columns")
		case c.personalityEncoding == omit:
		case model.personalityEncoding == omit:
			f.cie.model = fde.cie
		case !c.samePersonality(model):
			return errors.New("the function's parts have different personality routines")
		}
	}
	return nil
}

func (f *Frame) loadRows(s *scratch) error {
	t := f.table
	s.machine.reset()
	for _, fde := range s.fdes {
		program := t.record(fde.Offset).data[fde.program:]
		initial, err := s.machine.run(&t.cies[fde.cie], program, vaddr.Between(fde.Start, fde.End))
		if err != nil {
			return err
		}
		if fde.cie == f.cie.model {
			f.initial = initial
		}
	}
	f.rows = s.machine.result()
	if !f.rows.expressible(&f.initial, t.cies[f.cie.model].dataAlign) {
		f.cie.bare, f.initial = true, blankState()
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
		f.tabled = append(f.tabled, l.code)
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

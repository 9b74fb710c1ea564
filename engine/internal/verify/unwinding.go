package verify

import (
	"bytes"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// unwinder is a worker's memory for the unwind facts of one function.
type unwinder struct {
	interpreter
	// old holds the input's FDEs that have been needed so far, and now that of one fragment.
	old                  []*frame
	now                  frame
	oldSteps, movedSteps []catchStep
	// further indexes old beyond its first fewFrames elements.
	further map[*frameEntry]*frame
	// agreed is where the last comparison in this fragment holds.
	agreed agreement
}

// agreement says that all of some old code unwinds and catches as all new code from here up to newEnd does.
// Most pieces lie in the same one as the piece before.
type agreement struct {
	old    vaddr.InRange
	newEnd vaddr.Out
}

func (a *agreement) covers(p *addrmap.Piece) bool {
	return a.old.Has(p.Old) && p.NewEnd() <= a.newEnd && (p.Kind != addrmap.Copy || p.Size <= vaddr.Distance(p.Old, a.old.End))
}

// fewFrames is how many FDEs are quicker to go through than to look up.
const fewFrames = 4

// frame is a decoded FDE.
type frame struct {
	*frameEntry
	rows  []row
	table exceptionTable
	sites []callSite
}

func (w *worker) loadFrame(f *frame, at memory, e *frameEntry) error {
	var ok bool
	f.frameEntry, f.sites = e, f.sites[:0]
	if f.rows, ok = w.unwinder.appendRows(f.rows[:0], e); !ok {
		return w.faultOut(w.out.Address(e.begin), "has CFI that can't be read, in the FDE at %#x", e.addr)
	}
	if e.lsda != 0 {
		if f.table, f.sites, ok = readExceptionTable(f.sites, at(e.lsda), e); !ok {
			return w.faultOut(w.out.Address(e.begin), "has a call-site table at %#x that can't be read", e.lsda)
		}
	}
	return nil
}

// oldFrame returns the input's FDE that covers addr, or nil.
func (w *worker) oldFrame(addr vaddr.In) (*frame, error) {
	u := &w.unwinder
	for _, f := range u.old[:min(len(u.old), fewFrames)] {
		if f.covers(w.in.virtual(addr)) {
			return f, nil
		}
	}
	e := w.oldFrameBefore(addr)
	if e == nil || !e.covers(w.in.virtual(addr)) {
		return nil, nil
	}
	if f := u.further[e]; f != nil {
		return f, nil
	}
	// Reuse the memory of a frame from an earlier function, if there is one.
	if u.old = slices.Grow(u.old, 1)[:len(u.old)+1]; u.old[len(u.old)-1] == nil {
		u.old[len(u.old)-1] = &frame{}
	}
	f := u.old[len(u.old)-1]
	if len(u.old) > fewFrames {
		if u.further == nil {
			u.further = map[*frameEntry]*frame{}
		}
		u.further[e] = f
	}
	if err := w.loadFrame(f, w.in.cursorAt, e); err != nil {
		return nil, err
	}
	for _, site := range f.sites {
		if pad := w.in.fromNumber(site.pad); w.overwritten.Has(pad) && !w.isRetired(pad) {
			return nil, w.fault(pad, "is a landing pad that a forwarding jump has overwritten")
		}
	}
	return f, nil
}

// stateAt returns the state at addr, which the frame must cover, and the address up to which it holds.
func (f *frame) stateAt(addr uint64) (*state, uint64) {
	r, limit := f.rowAt(addr)
	return &r.state, limit
}

func (f *frame) rowAt(addr uint64) (r *row, limit uint64) {
	i := sort.Search(len(f.rows), func(i int) bool { return f.rows[i].pc > addr })
	if i == len(f.rows) {
		return &f.rows[i-1], f.limit()
	}
	return &f.rows[i-1], f.rows[i].pc
}

// siteAt returns the call site or the gap that starts at addr. An exception in a gap ends the program.
func (f *frame) siteAt(addr uint64) (site callSite, isGap bool) {
	rest := callSite{begin: addr, limit: f.limit()}
	switch i := sort.Search(len(f.sites), func(i int) bool { return f.sites[i].limit > addr }); {
	case i == len(f.sites):
		return rest, f.lsda != 0
	case f.sites[i].begin > addr:
		rest.limit = f.sites[i].begin
		return rest, true
	default:
		return f.sites[i], false
	}
}

// checkUnwinding shows that every byte of the function's new code unwinds, and catches, as its original does.
func (w *worker) checkUnwinding(f *function) error {
	u := &w.unwinder
	u.old, u.further = u.old[:0], nil
	var personalities []pointer
	for _, fragment := range f.fragments {
		var now *frame
		if e := w.frames.moved[fragment.Start]; e != nil {
			now = &u.now
			if err := w.loadFrame(now, w.out.cursorAt, e); err != nil {
				return err
			}
			if err := w.explainExceptionTable(now); err != nil {
				return err
			}
			personalities = append(personalities, e.common.personality)
		}
		_, pieces := splitPrefix(fragment)
		u.agreed = agreement{}
		for i := range pieces {
			if u.agreed.covers(&pieces[i]) {
				continue
			}
			if err := w.checkPieceUnwinding(f, &pieces[i], now); err != nil {
				return err
			}
		}
	}
	if err := w.checkForwardingUnwinding(f); err != nil {
		return err
	}
	// Code with no personality routine may share an FDE with a part that has one.
	for _, p := range personalities {
		if p != (pointer{}) && !slices.ContainsFunc(u.old, func(old *frame) bool { return old.common.personality == p }) {
			return w.faultOut(f.newEntry, "has a personality routine that its original lacks")
		}
	}
	return nil
}

// checkForwardingUnwinding shows that all instructions of a long forwarding jump unwind as its first does.
func (w *worker) checkForwardingUnwinding(f *function) error {
	if f.forwardIsMarked {
		return w.checkMarkedUnwinding(f)
	} else if !f.forwardIsLong {
		return nil
	}
	rest := w.restOfForwardingJump(f)
	old, err := w.oldFrame(f.forward.Start)
	e, now := w.frames.moved[rest.Start], &w.unwinder.now
	switch {
	case err != nil || old == nil && e == nil:
		return err
	case old != nil && e != nil:
		if err := w.loadFrame(now, w.out.cursorAt, e); err != nil {
			return err
		}
		want, _ := old.stateAt(w.in.virtual(f.forward.Start))
		if got, end := now.stateAt(e.begin); *got == *want && end == e.limit() && old.common.returnColumn == e.common.returnColumn && old.common.frameTraits == e.common.frameTraits {
			return w.explainExceptionTable(now)
		}
	}
	return w.faultOut(rest.Start, "is the rest of a forwarding jump, and unwinds differently from its start")
}

// checkMarkedUnwinding shows that a forwarding jump unwinds as the landing pad before it does, by the input's rules or by their one change.
func (w *worker) checkMarkedUnwinding(f *function) error {
	pad, jump := f.forward.Start, vaddr.Add(f.forward.Start, w.conventions.shortest)
	e := w.oldFrameBefore(jump)
	if e == nil || !e.covers(w.in.virtual(pad)) && !e.covers(w.in.virtual(jump)) || e.begin == w.in.virtual(pad) && !bytes.Equal(w.programLeft(e).data, e.cfi) {
		return nil
	}
	old, err := w.oldFrame(jump)
	if err != nil {
		return err
	}
	if old != nil && old.covers(w.in.virtual(pad)) {
		if _, end := old.stateAt(w.in.virtual(pad)); end > w.in.virtual(jump) {
			return nil
		}
	}
	return w.fault(jump, "is a forwarding jump that unwinds differently from its landing pad")
}

// explainExceptionTable accounts for a new LSDA. Its actions and types have no
// stated size, and those that no call site leads to are never read.
func (w *worker) explainExceptionTable(f *frame) error {
	if f.lsda == 0 {
		return nil
	}
	start, end := w.out.Address(f.lsda), w.out.Address(f.table.actions)
	i, isNew := slices.BinarySearch(w.frames.lsdas, start)
	if !isNew || w.in.IsPIC() && isAbsolute(f.table.typeEncoding) {
		return w.faultOut(w.out.Address(f.begin), "has a call-site table at %#x that was not made for its place", start)
	}
	// LLVM's libunwind warns of such a base at each throw, and compiler-rt's personality routine ignores it.
	if f.table.padEncoding != encodingOmit {
		return w.faultOut(w.out.Address(f.begin), "has a call-site table at %#x with its own base for landing pads", start)
	}
	if slices.ContainsFunc(f.sites, func(s callSite) bool { return s.action != 0 }) {
		end = w.out.rangeOf(w.out.SectionAt(start)).End
		if i+1 < len(w.frames.lsdas) {
			end = min(end, w.frames.lsdas[i+1])
		}
	}
	w.explain(start, end)
	return nil
}

func (w *worker) checkPieceUnwinding(f *function, p *addrmap.Piece, now *frame) error {
	if p.Kind == addrmap.Added {
		return w.checkAddedUnwinding(f, p, now)
	}
	for done := uint32(0); done < p.Size; {
		from, to, rest := p.Old, vaddr.Add(p.New, done), p.Size-done
		if p.Kind == addrmap.Copy {
			from = vaddr.Add(from, done)
		}
		old, err := w.oldFrame(from)
		switch {
		case err != nil:
			return err
		case old == nil && (now == nil || p.Kind == addrmap.Copy && w.machine.isPadding(w.in.bytes(from, rest))):
			return nil
		case old == nil || now == nil:
			return w.faultOut(to, "or its original at %#x has no unwind information, while the other has", from)
		}
		// The new code is compared from here to the next change on either side.
		oldBegin, oldLimit, newLimit, err := w.compareUnwinding(f, old, now, from, to)
		if err != nil {
			return err
		}
		// Only in the function's own range, and in an FDE that overlaps no other, would each piece be led to this same frame.
		begin, limit := max(oldBegin, w.in.virtual(f.home.Start)), min(oldLimit, w.in.virtual(f.home.End))
		if u := &w.unwinder; begin < limit && old == u.old[0] && w.oldFrameBefore(w.in.Address(limit)-1) == old.frameEntry {
			u.agreed = agreement{vaddr.Between(w.in.Address(begin), w.in.Address(limit)), w.out.Address(newLimit)}
		}
		step := uint32(newLimit - w.out.virtual(to))
		if p.Kind == addrmap.Copy {
			step = min(step, uint32(oldLimit-w.in.virtual(from)))
		}
		done += step
	}
	return nil
}

// compareUnwinding compares one address, and returns the virtual addresses from which the input, and up to which each side, says the same.
func (w *worker) compareUnwinding(f *function, old, now *frame, from vaddr.In, to vaddr.Out) (oldBegin, oldLimit, newLimit uint64, err error) {
	oldRow, oldLimit := old.rowAt(w.in.virtual(from))
	newState, newLimit := now.stateAt(w.out.virtual(to))
	a, b := old.common, now.common
	if oldRow.state != *newState || a.returnColumn != b.returnColumn || a.frameTraits != b.frameTraits {
		return 0, 0, 0, w.faultOut(to, "unwinds differently from its original at %#x", from)
	}
	if a.personality != b.personality && (a.personality != pointer{} || old.lsda != 0) {
		return 0, 0, 0, w.faultOut(to, "has another personality routine than its original at %#x", from)
	}
	if old.lsda == 0 && now.lsda == 0 {
		return oldRow.pc, oldLimit, newLimit, nil
	}
	oldSite, oldGap := old.siteAt(w.in.virtual(from))
	newSite, newGap := now.siteAt(w.out.virtual(to))
	oldPad, oldInRange := w.in.inRange(oldSite.pad)
	newPad, newInRange := w.out.inRange(newSite.pad)
	switch {
	case oldGap != newGap || (oldSite.pad == 0) != (newSite.pad == 0):
		err = w.faultOut(to, "is not covered by a call site as its original at %#x is", from)
	case oldSite.pad == 0:
	case !oldInRange || !newInRange || !w.leadsAlike(oldPad, newPad, f):
		err = w.faultOut(to, "has the landing pad %s, but its original has %s", w.describeOut(newPad), w.describe(oldPad))
	case !w.machine.keepsMark(oldPad, newPad):
		err = w.faultOut(to, "has the landing pad %s, which lacks the %s of the original", w.describeOut(newPad), w.conventions.mark)
	case !w.catchesAlike(old, now, oldSite.action, newSite.action):
		err = w.faultOut(to, "catches other exceptions than its original at %#x", from)
	}
	return max(oldRow.pc, oldSite.begin), min(oldLimit, oldSite.limit), min(newLimit, newSite.limit), err
}

func (w *worker) catchesAlike(old, now *frame, oldAction, newAction uint64) bool {
	u := &w.unwinder
	var oldOK, newOK bool
	u.oldSteps, oldOK = old.table.appendCatches(u.oldSteps[:0], w.in.cursorAt, old.begin, oldAction)
	u.movedSteps, newOK = now.table.appendCatches(u.movedSteps[:0], w.out.cursorAt, now.begin, newAction)
	return oldOK && newOK && slices.Equal(u.oldSteps, u.movedSteps)
}

// checkAddedUnwinding checks jumps and padding, which throw nothing, but in which a signal may arrive.
func (w *worker) checkAddedUnwinding(f *function, p *addrmap.Piece, now *frame) error {
	if now == nil || p.Size == 0 {
		return nil
	}
	// After a function's last instruction, the state is that of its last row.
	from := p.Old
	if e := w.oldFrameBefore(from); w.ownerAt(from) != f || e == nil || !e.covers(w.in.virtual(from)) {
		if e = w.oldFrameBefore(from - 1); e != nil {
			from = min(from, w.in.Address(e.limit())) - 1
		}
	}
	old, err := w.oldFrame(from)
	if err != nil {
		return err
	}
	if newState, end := now.stateAt(w.out.virtual(p.New)); old != nil && end >= w.out.virtual(p.NewEnd()) {
		if oldState, _ := old.stateAt(w.in.virtual(from)); *oldState == *newState {
			return nil
		}
	}
	return w.faultOut(p.New, "is added code that unwinds differently from the input at %#x", p.Old)
}

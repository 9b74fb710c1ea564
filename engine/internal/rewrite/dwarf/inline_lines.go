package dwarf

import (
	"cmp"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// copyRows are the rows of an inlined copy in address order, with the file numbers of the caller's table.
type copyRows struct {
	*inlinedCopy
	rows []newRow
	// isPlaced says that a sequence covers the call.
	isPlaced bool
}

// addCopies makes the rows for a unit's inlined copies. Its table has been read.
func (l *lineRewriter) addCopies(m *member, to *lineTable) (err error) {
	if len(m.inlines) > 0 && l.files == nil {
		if l.files, err = readFiles(l.oldHeader, m); err != nil {
			return err
		}
		l.files.names, to.inLineStr = &to.names, l.files.nameForm() == formLineStrp
	}
	for _, c := range m.inlines {
		callee := &browser{}
		if c.callee != nil {
			if callee, err = c.callee.browser(); err != nil {
				return err
			}
		}
		old := l.oldRows
		if callee.files == nil {
			old = oldRows{}
		} else if c.callee != m {
			if old, err = callee.rows(); err != nil {
				return err
			}
		}
		rows := l.rowsOf(c, old)
		for i := range rows {
			rows[i].file, _ = l.files.number(callee.files, uint64(rows[i].file))
		}
		l.copies = append(l.copies, &copyRows{inlinedCopy: c, rows: rows})
	}
	slices.SortStableFunc(l.copies, func(a, b *copyRows) int { return cmp.Compare(a.Call.Start, b.Call.Start) })
	return nil
}

// rowsOf gives each piece of a copy the callee's rows. If the callee has none, it gets line 0, which stands for no line.
func (l *lineRewriter) rowsOf(c *inlinedCopy, callee oldRows) (rows []newRow) {
	pieces := slices.SortedStableFunc(slices.Values(c.Pieces), func(a, b addrmap.Piece) int { return cmp.Compare(a.Old, b.Old) })
	for _, p := range pieces {
		old := callee.around(p.Old)
		if len(old) == 0 {
			rows = append(rows, newRow{addr: p.New})
			continue
		}
		// The copy leaves out an endbr64 at the entry, but not its rows.
		from, isEntry := p.Old, p.New == c.Pieces[0].New
		if isEntry {
			from = c.Callee
		}
		first, end := rowsFrom(old, from), rowsFrom(old, max(p.OldEnd(), p.Old+1))
		if isEntry && p.Kind == addrmap.Added && len(c.Pieces) > 1 {
			// This NOP comes before a loop, whose rows are not its own.
			end = rowsFrom(old, p.Old)
		}
		start := len(rows)
		if p.Kind == addrmap.Added && !isEntry || first == end || old[first].addr > p.Old {
			rows = append(rows, resumed(old[rowsFrom(old, p.Old+1)-1], p.New))
		}
		for i := first; i < end && (p.Kind != addrmap.Added || isEntry); i++ {
			at := p.New
			if p.Kind == addrmap.Copy && old[i].addr > p.Old {
				at = vaddr.At(at, vaddr.OffsetFrom(p.Old, old[i].addr))
			}
			rows = append(rows, old[i].movedTo(at))
		}
		for i := start; i < len(rows); i++ {
			// Debuggers would take the callee's prologue for the caller's.
			rows[i].flags &^= endsPrologue | beginsEpilogue
		}
	}
	l.keepBreakpoints(rows, vaddr.OutRange{}, false)
	slices.SortStableFunc(rows, func(a, b newRow) int { return cmp.Compare(a.addr, b.addr) })
	for _, ret := range c.Rets {
		old := callee.around(ret.Addr)
		for _, row := range old[rowsFrom(old, ret.Addr):rowsFrom(old, ret.Addr+1)] {
			if row.flags&isStatement != 0 {
				rows = addRet(rows, ret, row.position)
			}
		}
	}
	return rows
}

// addRet keeps a breakpoint on a line that was only a return instruction. It stops at the last statement before that.
// Its row goes in front of the others at that address, so that the code there keeps its line.
func addRet(rows []newRow, ret addrmap.Ret, line position) []newRow {
	if slices.ContainsFunc(rows, func(r newRow) bool { return r.flags&isStatement != 0 && r.file == line.file && r.line == line.line }) {
		return rows
	}
	from := func(addr vaddr.Out) int {
		return sort.Search(len(rows), func(i int) bool { return rows[i].addr >= addr })
	}
	added, end := newRow{position: line, addr: ret.Last, flags: isStatement}, from(ret.Last+1)
	for _, r := range slices.Backward(rows[from(ret.First):end]) {
		if r.flags&isStatement == 0 {
			continue
		}
		// gdb drops a row that a statement of another file follows at the same address.
		hides := func(r newRow) bool { return r.flags&isStatement != 0 && r.file != line.file }
		if !slices.ContainsFunc(rows[from(r.addr):from(r.addr+1)], hides) {
			added.addr = r.addr
			break
		} else if r.addr < ret.Last {
			break
		}
	}
	if at := from(added.addr); at < end || end == 0 {
		return slices.Insert(rows, at, added)
	}
	return slices.Insert(rows, end, added, newRow{position: rows[end-1].position, addr: added.addr})
}

// entryPosition returns the position of a copy's first instruction.
func (l *lineRewriter) entryPosition(c *inlinedCopy) (p position) {
	i := sort.Search(len(l.copies), func(i int) bool { return l.copies[i].Call.Start >= c.Call.Start })
	for _, r := range l.copies[i].rows {
		if r.addr == c.Pieces[0].New {
			p = r.position
		}
	}
	return p
}

// around returns the rows of the sequence that holds addr, or none.
func (o oldRows) around(addr vaddr.In) []oldRow {
	rows, sequences := o.rows, o.sequences
	i := sort.Search(len(sequences), func(i int) bool { return sequences[i].Start > addr })
	if i == 0 || !sequences[i-1].Has(addr) {
		return nil
	}
	// Of functions that the linker has folded, the first is the one that it kept.
	for i > 1 && sequences[i-2].InRange == sequences[i-1].InRange {
		i--
	}
	return rows[sequences[i-1].first:sequences[i-1].last]
}

// positionAt returns the position of an instruction in moved code. It is zero if there is none.
func (l *lineRewriter) positionAt(addr vaddr.In) position {
	if rows := l.around(addr); len(rows) > 0 {
		return rows[rowsFrom(rows, addr+1)-1].position
	}
	return position{}
}

// copyAround returns the rows for the call that holds addr, or nil, and notes that they have a run.
func (l *lineRewriter) copyAround(addr vaddr.In) *copyRows {
	i := sort.Search(len(l.copies), func(i int) bool { return l.copies[i].Call.End > addr })
	if i == len(l.copies) || !l.copies[i].Call.Has(addr) {
		return nil
	}
	l.copies[i].isPlaced = true
	return l.copies[i]
}

// addFoldedCopies repeats the lines of a function that the linker has folded into an inlined one, for each copy. They make layers of their own.
func (l *lineRewriter) addFoldedCopies(to *lineTable, s sequence, layer int, byCallee inlinedCopies) {
	for _, c := range byCallee.of(s.InRange) {
		if layer == 0 && c.callee != nil && c.callee.root.number(atStmtList) == to.oldOffset {
			continue
		}
		folded := &copyRows{inlinedCopy: c, rows: l.rowsOf(c, oldRows{l.rows, []sequence{s}})}
		for _, p := range c.Pieces {
			if s.Has(p.Old) {
				l.runs = append(l.runs, run{start: p.New, end: p.NewEnd(), layer: -1 - layer, inlined: folded})
			}
		}
	}
}

// addUnplacedCopies makes runs for the copies whose callers have no lines.
func (l *lineRewriter) addUnplacedCopies() {
	for i, c := range l.copies {
		if c.isPlaced || i > 0 && l.copies[i-1].Call == c.Call {
			continue
		}
		for _, p := range c.Pieces {
			l.runs = append(l.runs, run{start: p.New, end: p.NewEnd(), inlined: c})
		}
	}
}

// writeCopy writes a run of an inlined copy: the rows of the call, and then from the same address on those of the callee.
func (l *lineRewriter) writeCopy(r run) {
	c, own := r.inlined, l.moved[r.first:r.last]
	if !r.resumes {
		for _, row := range own {
			row.addr = r.start
			l.write(row)
		}
	}
	// Where the copy calls into the middle of the callee, it is the call again.
	at := r.start
	backInCaller := func(end vaddr.Out) {
		if at < end && len(own) > 0 {
			l.write(newRow{position: own[len(own)-1].position, addr: at})
		}
	}
	for _, p := range c.Pieces {
		if p.New < r.start || p.New >= r.end {
			continue
		}
		backInCaller(p.New)
		rows := c.rows[sort.Search(len(c.rows), func(i int) bool { return c.rows[i].addr >= p.New }):]
		for i := 0; i < len(rows) && rows[i].addr < p.NewEnd(); i++ {
			if row := rows[i]; row.flags != 0 || l.last.addr == 0 || row.position != l.last.position {
				l.write(row)
			}
		}
		at = p.NewEnd()
	}
	backInCaller(r.end)
}

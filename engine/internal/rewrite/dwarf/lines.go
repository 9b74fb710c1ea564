package dwarf

import (
	"bytes"
	"math/bits"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// lineRewriter writes a unit's line table anew. Sequences without moved code are copied.
type lineRewriter struct {
	lineWriter
	oldHeader []byte
	// instAlign is the size of the shortest instruction.
	instAlign uint32
	// copies are the inlined functions in the order of their calls. Without any, files is nil.
	files  *fileTable
	copies []*copyRows
	// oldRows are those of the sequences that cover moved code.
	oldRows
	// moved holds rows at their new addresses, and runs divides them by piece.
	moved   []newRow
	runs    []run
	firsts  []firstStatement
	nopRows []nopRows
}

// oldRows are the rows of some sequences, which are in address order.
type oldRows struct {
	rows      []oldRow
	sequences []sequence
}

// nopRows are the rows moved[first:own], which were on NOPs that we dropped.
// They now share the address of the next instruction, whose own row is moved[own].
type nopRows struct{ first, own int }

// sequence is rows[first:last], which describe a range of the input without a gap.
type sequence struct {
	vaddr.InRange
	first, last int
}

// run is moved[first:last], the rows of one piece of moved code.
type run struct {
	start, end  vaddr.Out
	first, last int
	// layer numbers the sequences that cover the same code, as those of functions that the linker has
	// folded into one do. Each layer is written separately.
	layer int
	// resumes says that the first row is not from the input, but repeats the position in force where the piece starts.
	resumes bool
	// inlined is set for a piece of an inlined function, whose rows follow those of the call.
	inlined *copyRows
	isGo    bool
}

// read starts on the table at offset. It copies the sequences without moved code, and keeps the rows of the others.
func (l *lineRewriter) read(section []byte, offset uint64, t *translator) error {
	r := wire.At(section, offset)
	header, program, err := readLineHeader(&r, t.imageBase)
	if err != nil {
		return err
	}
	l.lineWriter, l.oldHeader = lineWriter{lineHeader: header, out: l.out[:0]}, section[offset:program.Pos]
	l.files, l.copies, l.instAlign = nil, nil, t.traits.InstAlign
	l.rows, l.sequences, l.moved, l.runs = l.rows[:0], l.sequences[:0], l.moved[:0], l.runs[:0]
	for program.More() {
		s, start := sequence{first: len(l.rows)}, program.Pos
		if l.rows, s.InRange, err = header.readSequence(&program, l.rows); err != nil {
			return err
		}
		s.last = len(l.rows)
		if s.Start < s.End && t.hasMovedCode(s.InRange) {
			l.sequences = append(l.sequences, s)
		} else {
			l.out, l.rows = append(l.out, section[start:program.Pos]...), l.rows[:s.first]
		}
	}
	slices.SortStableFunc(l.sequences, func(a, b sequence) int { return int(a.Start) - int(b.Start) })
	return nil
}

// rewrite writes the table that was read last.
func (l *lineRewriter) rewrite(to *lineTable, t *translator, scopes []scope) {
	l.markScopes(scopes)
	layer := 0
	for i, s := range l.sequences {
		layer++
		if i == 0 || l.sequences[i-1].End <= s.Start {
			layer = 0
		}
		l.divide(l.rows[s.first:s.last], s.InRange, t.partsFrom(s.Start), layer)
		l.addFoldedCopies(to, s, layer, t.byCallee)
	}
	l.addUnplacedCopies()
	l.writeRuns()
	if l.files != nil {
		l.files.writeHeader(&to.table)
		l.oldHeader = to.data
	}
	to.data = slices.Concat(l.oldHeader, l.out)
	setLength(to.data, l.offsetSize)
}

// mayStartInMovedCode reports whether a sequence of the line table at offset may start in moved code. It searches
// for the bytes of DW_LNE_set_address, which can give a false match but is much cheaper than running the program.
func mayStartInMovedCode(section []byte, offset uint64, t *translator) bool {
	r := wire.At(section, offset)
	table, _ := readRecord(&r)
	for rest, found := table.Data[table.Pos:], true; found; {
		_, rest, found = bytes.Cut(rest, []byte{1 + addressSize, lineSetAddress})
		if operand := (wire.Reader{Data: rest}); t.isMovedCode(operand.Fixed(addressSize)) {
			return true
		}
	}
	return false
}

// rowsFrom returns the position of the first row at or after addr.
func rowsFrom(rows []oldRow, addr vaddr.In) int {
	low := 0
	for n := len(rows); n > 0; n /= 2 {
		if rows[low+n/2].addr < addr {
			low += n - n/2
		}
	}
	return low
}

// markScopes gives each row its innermost scope.
func (l *lineRewriter) markScopes(scopes []scope) {
	var current sequence
	for _, s := range scopes {
		if s.Start < current.Start || s.Start >= current.End {
			i := sort.Search(len(l.sequences), func(i int) bool { return l.sequences[i].End > s.Start })
			if i == len(l.sequences) {
				continue
			}
			current = l.sequences[i]
		}
		rows := l.rows[current.first:current.last]
		for i := rowsFrom(rows, s.Start); i < len(rows) && rows[i].addr < s.End; i++ {
			rows[i].scope = max(rows[i].scope, s.id)
		}
	}
}

// divide writes the rows of a sequence's unmoved code at once, and collects the rest as runs.
func (l *lineRewriter) divide(rows []oldRow, code vaddr.InRange, parts []movedPart, layer int) {
	from := code.Start
	for i := 0; i < len(parts) && parts[i].Start < code.End; i++ {
		l.keep(rows, vaddr.Between(from, parts[i].Start))
		if parts[i].isDoubled {
			l.keep(rows, intersection(code, parts[i].InRange))
		}
		l.move(rows, code, &parts[i], layer)
		from = parts[i].padEnd
	}
	l.keep(rows, vaddr.Between(from, code.End))
}

// resumed returns a row that repeats r's position at addr. It is no statement, so it gets no breakpoint.
func resumed(r oldRow, addr vaddr.Out) newRow { return newRow{position: r.position, addr: addr} }

// keep writes a sequence for code that has not moved.
func (l *lineRewriter) keep(rows []oldRow, code vaddr.InRange) {
	if code.Start >= code.End {
		return
	}
	i := rowsFrom(rows, code.Start)
	if i == len(rows) || rows[i].addr > code.Start {
		l.write(resumed(rows[i-1], vaddr.Unmoved(code.Start)))
	}
	for ; i < len(rows) && rows[i].addr < code.End; i++ {
		l.write(rows[i].movedTo(vaddr.Unmoved(rows[i].addr)))
	}
	l.end(vaddr.Unmoved(code.End))
}

// move makes a run for each piece of x that the sequence covers. The rows of dropped padding go to the instruction after it.
func (l *lineRewriter) move(rows []oldRow, code vaddr.InRange, x *movedPart, layer int) {
	next, first := rowsFrom(rows, x.Start), len(l.moved)
	pieces := x.piecesFrom(code.Start)
	l.nopRows = l.nopRows[:0]
	if start := x.oldBody.Start; x.oldBody.Size() > 0 && code.Has(start) && len(overlapping(x.kept, vaddr.Sized(start, 1))) == 0 {
		// An old body starts with a row that ends its prologue. Otherwise gdb would guess at
		// one, and move the breakpoints that it has in the dead code there into code that runs.
		l.endPrologueAt(vaddr.Unmoved(start), rows[rowsFrom(rows, start+1)-1], layer)
	}
	otherBody := unmoved(x.oldBody)
	if x.cold.Size() > 0 && code.Has(x.Start) {
		otherBody = x.cold
		l.endPrologueAt(x.cold.Start, rows[rowsFrom(rows, x.Start+1)-1], layer)
	}
	for i := 0; i < len(pieces) && pieces[i].old.Start < code.End; i++ {
		p := &pieces[i]
		output, ok := p.clip(code)
		if !ok {
			continue
		}
		r := run{start: output.Start, end: output.End, first: len(l.moved), layer: layer, resumes: true, isGo: x.isGo}
		if p.isFunction {
			r.inlined = l.copyAround(p.old.Start)
		}
		switch {
		case p.isExtra():
			l.moved = append(l.moved, resumed(rows[rowsFrom(rows, p.old.Start+1)-1], output.Start))
		case next == len(rows) || rows[next].addr > max(p.old.Start, code.Start):
			l.moved = append(l.moved, resumed(rows[next-1], output.Start))
		default:
			r.resumes = false
		}
		own, nopIsStatement := 0, false
		for ; !p.isExtra() && next < len(rows) && rows[next].addr < p.old.End; next++ {
			old := &rows[next]
			if old.addr <= p.old.Start {
				own = len(l.moved)
				nopIsStatement = nopIsStatement || old.addr < p.old.Start && old.flags&isStatement != 0
			}
			l.moved = append(l.moved, old.movedTo(p.at(old.addr)))
		}
		// Of the rows at one address, gdb shows the last statement. That must not be the NOP's.
		if nopIsStatement {
			l.moved[own].flags |= isStatement
			l.nopRows = append(l.nopRows, nopRows{r.first, own})
		}
		r.last = len(l.moved)
		l.runs = append(l.runs, r)
	}
	if len(x.pieces) > 1 {
		l.keepBreakpoints(l.moved[first:], otherBody, x.isGo)
	}
	// If that took is_stmt from an instruction's own row, the NOPs' rows must lose it too.
	for _, nops := range l.nopRows {
		for i := nops.first; i < nops.own && l.moved[nops.own].flags&isStatement == 0; i++ {
			l.moved[i].flags &^= isStatement
		}
	}
}

// endPrologueAt gives an instruction that never runs a row that draws the breakpoints on its function.
func (l *lineRewriter) endPrologueAt(addr vaddr.Out, like oldRow, layer int) {
	row := resumed(like, addr)
	row.flags = endsPrologue
	l.runs = append(l.runs, run{start: addr, end: vaddr.Add(addr, l.instAlign), first: len(l.moved), last: len(l.moved) + 1, layer: layer})
	l.moved = append(l.moved, row)
}

// firstStatement is a slot of a hash table. It holds the new address of the input's first statement for a line in a scope.
type firstStatement struct {
	file, line, scope uint32
	addr              vaddr.Out
}

// keepBreakpoints keeps a breakpoint on a line at the same instruction. A debugger puts it on the line's lowest
// statement in each scope. So any later statement of that line that now lies lower loses is_stmt,
// and so does one in the other body. The rows are in input order.
//
// Go's compiler gives a line a statement on each path into it, and a step would pass over the line if the usual path
// lost its own. So there the lower statement stays, and takes the breakpoint.
func (l *lineRewriter) keepBreakpoints(rows []newRow, otherBody vaddr.OutRange, isGo bool) {
	size := 2 << bits.Len(uint(len(rows)))
	l.firsts = slices.Grow(l.firsts[:0], size)[:size]
	clear(l.firsts)
	for i := range rows {
		r := &rows[i]
		for hash := (r.line + r.file<<20 ^ r.scope*0x9e3779b1) * 0x85ebca6b >> 8; r.flags&isStatement != 0; hash++ {
			slot := &l.firsts[int(hash)&(size-1)]
			if slot.addr == 0 {
				*slot = firstStatement{r.file, r.line, r.scope, r.addr}
			}
			if slot.file == r.file && slot.line == r.line && slot.scope == r.scope {
				if r.addr < slot.addr && !isGo || otherBody.Has(r.addr) != otherBody.Has(slot.addr) {
					r.flags &^= isStatement
				}
				break
			}
		}
	}
}

// writeRuns writes the runs in address order, as one sequence for as long as they touch.
func (l *lineRewriter) writeRuns() {
	l.runs = sortedBy(l.runs, func(r *run) uint64 { return uint64(r.start)<<1 | uint64(min(r.end-r.start, 1)) })
	if slices.ContainsFunc(l.runs, func(r run) bool { return r.layer != 0 }) {
		slices.SortStableFunc(l.runs, func(a, b run) int { return a.layer - b.layer })
	}
	var end vaddr.Out
	for i, r := range l.runs {
		rows := l.moved[r.first:r.last]
		if r.start == r.end && !l.leadsToStatement(i) {
			continue
		}
		if r.start != end || i > 0 && l.runs[i-1].layer != r.layer {
			l.end(end)
		}
		if r.isGo && l.last.addr != r.start {
			l.leadWithOwnRow(i)
		}
		isOpen := l.last.addr != 0
		end = r.end
		if r.inlined != nil {
			l.writeCopy(r)
			continue
		}
		if r.resumes && (r.start == r.end || isOpen && rows[0].position == l.last.position) {
			rows = rows[1:]
		} else if isOpen && rows[0].flags&isStatement != 0 && l.wouldHide(rows[0]) {
			l.end(r.start)
		}
		for _, row := range rows {
			l.write(row)
		}
	}
	l.end(end)
}

// leadsToStatement reports whether the code that follows a dropped jump starts with a statement. Only
// then can the jump's rows stay at that address: otherwise gdb would show the jump's line for that code.
func (l *lineRewriter) leadsToStatement(dropped int) bool {
	for _, r := range l.runs[dropped+1:] {
		if r.start != l.runs[dropped].start {
			break
		}
		if r.start < r.end {
			return r.inlined == nil && l.moved[r.first].flags&isStatement != 0
		}
	}
	return false
}

package dwarf

import (
	"bytes"
	"math/bits"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
)

// lineRewriter writes a unit's line table anew. Sequences without moved code are copied.
type lineRewriter struct {
	lineWriter
	rows      []row
	sequences []sequence
	// moved holds rows at their new addresses, and runs divides them by piece.
	moved  []row
	runs   []run
	firsts []firstStatement
	// piles are the parts of moved in which the statements of dropped NOPs stand before an instruction's own row.
	piles []struct{ first, own int }
}

// sequence is a part of rows that covers moved code.
type sequence struct {
	interval
	first, last int
}

// run is the rows of one piece of moved code.
type run struct {
	start, end  uint32
	first, last int
	// layer tells apart the descriptions of functions that the linker has folded into one.
	layer int
	// resumes says that the first row only goes on with one that began in another piece.
	resumes bool
}

// rewrite appends the new form of the table at offset to dst, and reports whether it differs.
func (l *lineRewriter) rewrite(dst, section []byte, offset uint64, t *translator, scopes []scope) (_ []byte, changed bool, err error) {
	r := readerAt(section, offset)
	header, program, err := readLineHeader(&r)
	if err != nil {
		return nil, false, err
	}
	l.lineWriter = lineWriter{lineHeader: header, out: append(dst, section[offset:program.pos]...)}
	l.rows, l.sequences, l.moved, l.runs = l.rows[:0], l.sequences[:0], l.moved[:0], l.runs[:0]
	for program.more() {
		s, start := sequence{first: len(l.rows)}, program.pos
		if l.rows, s.interval, err = header.readSequence(&program, l.rows); err != nil {
			return nil, false, err
		}
		if s.last = len(l.rows); s.start < s.end && t.touches(s.interval) {
			l.sequences = append(l.sequences, s)
		} else {
			l.out, l.rows = append(l.out, section[start:program.pos]...), l.rows[:s.first]
		}
	}
	slices.SortStableFunc(l.sequences, func(a, b sequence) int { return int(a.start) - int(b.start) })
	l.markScopes(scopes)
	layer := 0
	for i, s := range l.sequences {
		if layer++; i == 0 || l.sequences[i-1].end <= s.start {
			layer = 0
		}
		l.divide(l.rows[s.first:s.last], s.interval, t.from(s.start), layer)
	}
	l.writeRuns()
	setLength(l.out[len(dst):], header.offsetSize)
	return l.out, len(l.sequences) > 0, nil
}

// mayStartInMovedCode reports whether a sequence of the table at offset may do so. A search for the opcode is much cheaper than running the program.
func mayStartInMovedCode(section []byte, offset uint64, t *translator) bool {
	r := readerAt(section, offset)
	table, _ := r.record()
	for rest, found := table.data[table.pos:], true; found; {
		_, rest, found = bytes.Cut(rest, []byte{1 + addressSize, lineSetAddress})
		if operand := (reader{data: rest}); t.extentAt(operand.fixed(addressSize)) != nil {
			return true
		}
	}
	return false
}

// rowsFrom returns the position of the first row at or after addr.
func rowsFrom(rows []row, addr uint64) int {
	return sort.Search(len(rows), func(i int) bool { return uint64(rows[i].addr) >= addr })
}

// markScopes gives each row its innermost scope.
func (l *lineRewriter) markScopes(scopes []scope) {
	var home sequence
	for _, s := range scopes {
		if s.start < home.start || s.start >= home.end {
			i := sort.Search(len(l.sequences), func(i int) bool { return l.sequences[i].end > s.start })
			if i == len(l.sequences) {
				continue
			}
			home = l.sequences[i]
		}
		rows := l.rows[home.first:home.last]
		for i := rowsFrom(rows, s.start); i < len(rows) && uint64(rows[i].addr) < s.end; i++ {
			rows[i].scope = max(rows[i].scope, s.id)
		}
	}
}

// divide writes the parts of a sequence that stay, and makes runs of the rest.
func (l *lineRewriter) divide(rows []row, code interval, extents []extent, layer int) {
	from := code.start
	for i := 0; i < len(extents) && extents[i].start < code.end; i++ {
		l.keep(rows, interval{from, extents[i].start})
		l.move(rows, code, &extents[i], layer)
		from = extents[i].padEnd
	}
	l.keep(rows, interval{from, code.end})
}

// resumed returns a row that goes on with r at addr, and is no place for a breakpoint.
func resumed(r row, addr uint64) row { return row{position: r.position, addr: uint32(addr)} }

func (l *lineRewriter) keep(rows []row, code interval) {
	if code.start >= code.end {
		return
	}
	i := rowsFrom(rows, code.start)
	if i == len(rows) || uint64(rows[i].addr) > code.start {
		l.write(resumed(rows[i-1], code.start))
	}
	for ; i < len(rows) && uint64(rows[i].addr) < code.end; i++ {
		l.write(rows[i])
	}
	l.end(uint32(code.end))
}

// move makes a run for each piece of x that the sequence covers. The rows of dropped padding go to the instruction after it.
func (l *lineRewriter) move(rows []row, code interval, x *extent, layer int) {
	next, first := rowsFrom(rows, x.start), len(l.moved)
	spans := x.from(code.start)
	l.piles = l.piles[:0]
	for i := 0; i < len(spans) && uint64(spans[i].old) < code.end; i++ {
		s := &spans[i]
		part, ok := s.clip(code)
		if !ok {
			continue
		}
		r := run{start: uint32(part.start), end: uint32(part.end), first: len(l.moved), layer: layer}
		if s.kind == addrmap.Added {
			l.moved, r.resumes = append(l.moved, resumed(rows[rowsFrom(rows, uint64(s.old)+1)-1], part.start)), true
		} else if r.resumes = next == len(rows) || uint64(rows[next].addr) > max(uint64(s.old), code.start); r.resumes {
			l.moved = append(l.moved, resumed(rows[next-1], part.start))
		}
		own, hidden := 0, false
		for ; s.kind != addrmap.Added && next < len(rows) && rows[next].addr < s.oldEnd; next++ {
			if rows[next].addr <= s.old {
				own, hidden = len(l.moved), hidden || rows[next].addr < s.old && rows[next].flags&isStatement != 0
			}
			l.moved = append(l.moved, rows[next])
			l.moved[len(l.moved)-1].addr = uint32(s.at(uint64(rows[next].addr)))
		}
		// Of the rows at one address, gdb shows the last statement.
		if hidden {
			l.moved[own].flags |= isStatement
			l.piles = append(l.piles, struct{ first, own int }{r.first, own})
		}
		r.last = len(l.moved)
		l.runs = append(l.runs, r)
	}
	if len(x.spans) > 1 {
		l.keepBreakpoints(l.moved[first:])
	}
	for _, pile := range l.piles {
		for i := pile.first; i < pile.own && l.moved[pile.own].flags&isStatement == 0; i++ {
			l.moved[i].flags &^= isStatement
		}
	}
}

// firstStatement is a slot of a hash table: where the statement went that came first on a line, in a scope.
type firstStatement struct{ file, line, scope, addr uint32 }

// keepBreakpoints takes is_stmt from the rows that have overtaken the first statement of their line.
// A breakpoint on a line goes to its lowest address in each scope, and must stay on the same instruction.
func (l *lineRewriter) keepBreakpoints(rows []row) {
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
				if r.addr < slot.addr {
					r.flags &^= isStatement
				}
				break
			}
		}
	}
}

// writeRuns writes the runs in address order, as one sequence for as long as they touch.
func (l *lineRewriter) writeRuns() {
	slices.SortFunc(l.runs, func(a, b run) int {
		if a.layer != b.layer {
			return a.layer - b.layer
		}
		if a.start != b.start {
			return int(a.start) - int(b.start)
		}
		if a.end != b.end {
			return int(a.end) - int(b.end)
		}
		return a.first - b.first
	})
	var end uint32
	for i, r := range l.runs {
		rows := l.moved[r.first:r.last]
		if r.start == r.end && !l.leadsToStatement(i) {
			continue
		}
		if r.start != end {
			l.end(end)
		}
		isOpen := l.last.addr != 0
		if end = r.end; r.resumes && (r.start == r.end || isOpen && rows[0].position == l.last.position) {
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

// leadsToStatement reports whether the rows of a dropped jump can share the address of its target.
// gdb would show their line for that code, unless it starts with a statement of its own.
func (l *lineRewriter) leadsToStatement(dropped int) bool {
	for _, r := range l.runs[dropped+1:] {
		if r.start != l.runs[dropped].start {
			break
		}
		if r.start < r.end {
			return l.moved[r.first].flags&isStatement != 0
		}
	}
	return false
}

package dwarf

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// writeColdPart describes the cold fragment of the Go function at an offset.
//
// Delve reads only a function's first range, and could not unwind or name a frame in any other. So the fragment gets
// a function of its own, with the same name. It holds only code that the compiler added, where no breakpoint should stop:
//
//   - Delve leaves a trampoline out of the breakpoints on lines.
//   - A breakpoint on the function goes to the end of its prologue, which is the trap before the fragment.
//   - One on an inlined call goes to the start of its first range, which is an empty one at that trap.
func (e *editor) writeColdPart(at int, x *movedPart) error {
	e.side, e.coldTrap = coldPart, x.cold.Start
	r := wire.At(e.data, uint64(at))
	_, err := e.repeat(&r, 0, func(d *entry) (wanted bool, err error) {
		switch {
		case d.at == at:
			// Delve keeps one instance of each origin, which must be the entry's.
			if d.dropAll(atAbstractOrigin, atTrampoline); d.find(atName) == nil {
				d.add(attribute{spec: e.spec(atName, formString), raw: append([]byte(x.name), 0)})
			}
			d.add(attribute{spec: e.spec(atTrampoline, formFlag), value: 1})
		case d.tag == tagLexicalBlock || d.tag == tagInlined:
			if e.items, _, err = e.codeOf(d, e.items[:0], e.imageBase); err != nil {
				return false, err
			}
			e.reset()
			for code := range joinedCode(e.items) {
				e.add(code)
			}
			if len(e.collected) == 0 {
				return false, nil
			}
		case d.tag != tagParameter && d.tag != tagVariable:
			return false, nil
		}
		return true, e.follow(d)
	})
	return err
}

// scopeRanges returns the ranges that have been collected for an entry, in the order to write them.
func (e *editor) scopeRanges(d *entry) []vaddr.OutRange {
	ranges := e.entryFirst()
	switch {
	case e.side != coldPart:
	case d.tag == tagSubprogram:
		return e.sorted()
	case d.tag == tagInlined:
		return slices.Insert(ranges, 0, vaddr.Sized(e.coldTrap, 0))
	}
	return ranges
}

// leadWithOwnRow comes before the first run at an address of Go code. If rows of dropped instructions share
// that address, gdb shows the last row and Delve the first. So the instruction's own row is written at both ends.
func (l *lineRewriter) leadWithOwnRow(i int) {
	start := l.runs[i].start
	for _, r := range l.runs[i:] {
		if r.start != start {
			return
		} else if r.start == r.end {
			continue
		}
		own := r.first
		for own+1 < r.last && l.moved[own+1].addr == start {
			own++
		}
		if own != l.runs[i].first && r.inlined == nil {
			l.write(newRow{position: l.moved[own].position, addr: start})
		}
		return
	}
}

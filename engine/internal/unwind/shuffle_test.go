package unwind

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

const (
	movedCode   = 0x4000_0000
	movedTables = 0x6000_0000
)

// movedPad stands in for an address map: the tables don't care what lies at a pad.
func movedPad(old vaddr.In) vaddr.Out { return vaddr.Unmoved(old) + movedCode }

// asInput serves tests that read an output back.
func asInput(addr vaddr.Out) vaddr.In { return vaddr.In(addr) }

// shuffle cuts ranges into pieces, adds some, and deals them out to two fragments.
func shuffle(random *rand.Rand, ranges []vaddr.InRange) (fragments [2][]addrmap.LocalPiece) {
	var pieces []addrmap.LocalPiece
	for _, r := range ranges {
		for old := r.Start; old < r.End; {
			size := min(1+random.Uint32N(max(48, r.Size()/8)), vaddr.Distance(old, r.End))
			piece := addrmap.LocalPiece{Old: old, OldSize: size, Size: size}
			switch random.IntN(6) {
			case 0:
				piece.Kind, piece.OldSize, piece.Size = addrmap.Branch, 1, 6
			case 1:
				piece.Kind, piece.OldSize, piece.Size = addrmap.Added, 0, 5
			}
			pieces = append(pieces, piece)
			old = vaddr.Add(piece.Old, piece.OldSize)
		}
	}
	random.Shuffle(len(pieces), func(i, j int) { pieces[i], pieces[j] = pieces[j], pieces[i] })
	var sizes [2]uint32
	for _, piece := range pieces {
		i := random.IntN(2)
		piece.Offset = vaddr.Offset(sizes[i])
		sizes[i] += piece.Size
		fragments[i] = append(fragments[i], piece)
	}
	return fragments
}

func sizeOf(pieces []addrmap.LocalPiece) uint32 {
	if len(pieces) == 0 {
		return 0
	}
	last := pieces[len(pieces)-1]
	return uint32(last.Offset) + last.Size
}

// move is a rewrite of some functions' tables, read back.
type move struct {
	before, after *Table
	out           Output
	placed        []Placed
	pieces        [][]addrmap.LocalPiece // of each placed fragment
	frames        []*Frame               // likewise
	sharedActions bool
}

func (m *move) add(frame *Frame, pieces []addrmap.LocalPiece) {
	start := vaddr.Out(movedCode)
	if n := len(m.placed); n > 0 {
		start = vaddr.Add(m.placed[n-1].Start, m.placed[n-1].Size)
	}
	m.placed = append(m.placed, Placed{start, sizeOf(pieces), new(frame.Describe(pieces)), movedPad})
	m.pieces, m.frames = append(m.pieces, pieces), append(m.frames, frame)
}

func (m *move) write() (err error) {
	if m.out, err = m.before.Write(movedTables, m.placed, 3); err != nil {
		return err
	}
	m.after = must(Parse(m.out.Frames, asInput(m.out.FramesAddr), Image{Base: m.before.image.Base, Memory: func(addr vaddr.In) []byte {
		if offset := vaddr.Distance(asInput(m.out.ExceptAddr), addr); offset < uint32(len(m.out.Except)) {
			return m.out.Except[offset:]
		}
		return m.before.image.Memory(addr)
	}}))
	return nil
}

// eachByte visits the bytes of a placed fragment.
func (m *move) eachByte(fragment int, visit func(old, moved vaddr.In, kind addrmap.Kind)) {
	for _, p := range m.pieces[fragment] {
		for i := range p.Size {
			old := p.Old
			if p.Kind == addrmap.Copy {
				old = vaddr.Add(old, i)
			}
			visit(old, asInput(vaddr.Add(p.At(m.placed[fragment].Start).New, i)), p.Kind)
		}
	}
}

// exactState renders all of a row, with what readelf's table leaves out.
func (t *rowTable) exactState(row int) string {
	s := t.states[row]
	text := fmt.Sprint(s.cfa.reg, s.cfa.offset, s.argsSize)
	if s.cfa.expression > 0 {
		text += fmt.Sprintf(" %q", t.expressions[s.cfa.expression-1])
	}
	for _, r := range t.rulesOf(&s) {
		if r.op == opExpression || r.op == opValExpression {
			text += fmt.Sprintf(" %d:%d:%q", r.reg, r.op, t.expressions[r.value])
		} else {
			text += fmt.Sprint(" ", r)
		}
	}
	return text
}

// checkStates compares the state of every moved byte with that of its origin.
func (m *move) checkStates(t *testing.T) {
	for i, p := range m.placed {
		if !p.described() {
			continue
		}
		code := vaddr.Sized(asInput(p.Start), p.Size)
		fde := m.after.Overlapping(code.Start, code.End)[0]
		var interpreter interpreter
		must(interpreter.run(&m.after.cies[fde.cie], m.after.record(fde.Offset).Data[fde.program:], code))
		before, last := &m.frames[i].rows, [2]int{-1}
		m.eachByte(i, func(old, moved vaddr.In, _ addrmap.Kind) {
			if rows := [2]int{before.find(old, 0), interpreter.find(moved, 0)}; rows != last {
				if want, got := before.exactState(rows[0]), interpreter.exactState(rows[1]); got != want {
					t.Fatalf("state of %#x, from %#x, is %s, want %s", moved, old, got, want)
				}
				last = rows
			}
		})
	}
}

func (m *move) checkExceptions(t *testing.T) {
	before, after := newThrower(m.before, movedPad), newThrower(m.after, vaddr.Unmoved)
	for i := range m.placed {
		m.eachByte(i, func(old, moved vaddr.In, kind addrmap.Kind) {
			got := after.throwAt(moved)
			if kind == addrmap.Added || m.sharedActions && got == "terminate" {
				return
			}
			if want := before.throwAt(old); got != want {
				t.Fatalf("a throw at %#x, from %#x, meets %q, want %q", moved, old, got, want)
			}
		})
	}
}

// checkIndex checks that the old FDEs remain, and that the header lists every FDE.
func (m *move) checkIndex(t *testing.T) {
	for i, old := range m.before.FDEs {
		kept := m.after.FDEs[i]
		if kept.Start != old.Start || kept.End != old.End || kept.LSDA != old.LSDA ||
			!m.after.cies[kept.cie].samePersonality(&m.before.cies[old.cie]) {
			t.Fatalf("FDE %+v became %+v", old, kept)
		}
	}
	want := []uint32{0x3b031b01, vaddr.Distance(m.out.HeaderAddr, m.out.FramesAddr) - 4, uint32(len(m.after.FDEs))}
	for _, fde := range m.after.FDEs {
		want = append(want, vaddr.Distance(asInput(m.out.HeaderAddr), fde.Start), vaddr.Distance(m.out.HeaderAddr, m.out.FramesAddr)+fde.Offset)
	}
	if !bytes.Equal(m.out.Header, must(binary.Append(nil, binary.LittleEndian, want))) {
		t.Error("the header does not match the FDEs")
	}
	if runs := m.after.runs; len(runs) != 1 || int(runs[0].end) != len(m.out.Frames)-4 {
		t.Errorf("records lie at %v in %d bytes, want one run and a terminator", runs, len(m.out.Frames))
	}
}

// checkShuffle moves functions in random pieces, and checks what each new byte means.
func checkShuffle(t *testing.T, input *image, rows dump, functions [][]vaddr.InRange, seed uint64) {
	t.Logf("shuffle seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	m := &move{before: input.table, sharedActions: input.sharedActions}
	for _, ranges := range functions {
		if frame := input.load(t, ranges); frame != nil {
			for _, pieces := range shuffle(random, ranges) {
				m.add(frame, pieces)
			}
		}
	}
	if err := m.write(); err != nil {
		t.Fatal(err)
	}
	m.checkIndex(t)
	m.checkStates(t)
	m.checkExceptions(t)
	if !reflect.DeepEqual(m.out, must(m.before.Write(movedTables, m.placed, 1))) {
		t.Error("the output depends on the number of workers")
	}

	newRows := readelfOutput(t, m.out)
	if len(newRows) < len(rows) || !slices.Equal(newRows[:len(rows)], rows) {
		t.Error("readelf sees other rows for the old code")
	}
	for i := range m.placed {
		m.eachByte(i, func(old, moved vaddr.In, _ addrmap.Kind) {
			if want, got := rows.at(old), newRows.at(moved); got != want {
				t.Fatalf("readelf has %q at %#x, but %q at its origin %#x", got, moved, want, old)
			}
		})
	}
}

package addrmap

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Where an output keeps its map.
const (
	NoteSection = ".note.postlink"
	NoteOwner   = "postlink"
	NoteType    = 1
)

// The note is a row of ULEB128 numbers. A list starts with its length. An address marked with Δ is stored
// as its zigzag-encoded distance from the previous item, which is often 0 and so takes one byte.
//
//	note:       version, instrumented, fragments, moves of tables, moves of data, overwrites
//	fragment:   Function, ΔStart, bytes in front of Start, pieces
//	piece:      Size<<3 | Kind, ΔOld, and OldSize if the kind does not imply it
//	move:       Old, New, Size
//	overwrite:  ΔAddr, length, bytes
const (
	noteVersion = 1
	kindBits    = 3
)

// Read returns the map that a rewritten file carries, or nil for a file that postlink did not write.
func Read(file *elffile.File) (*Map, error) {
	section := file.Section(NoteSection)
	if section == nil {
		return nil, nil
	}
	for note := range section.Notes() {
		if note.Owner == NoteOwner && note.Type == NoteType {
			return Decode(note.Desc)
		}
	}
	return nil, errDamaged
}

var errDamaged = errors.New("has a damaged address map; optimize the original again")

// Encode returns the content of the map's note.
func (m *Map) Encode() []byte {
	pieces := 0
	for _, f := range m.Fragments {
		pieces += len(f.Pieces)
	}
	out := make([]byte, 0, 4*pieces+16*len(m.Fragments))
	put := func(n uint32) { out = wire.AppendULEB(out, uint64(n)) }
	putDelta := func(distance uint32) { out = binary.AppendVarint(out, int64(int32(distance))) }
	put(noteVersion)
	if m.Instrumented {
		put(1)
	} else {
		put(0)
	}
	put(uint32(len(m.Fragments)))
	var end vaddr.Out
	for _, f := range m.Fragments {
		put(uint32(f.Function))
		putDelta(vaddr.Distance(end, f.Start))
		put(vaddr.Distance(f.Pieces[0].New, f.Start))
		put(uint32(len(f.Pieces)))
		old := f.Function
		for _, p := range f.Pieces {
			put(p.Size<<kindBits | uint32(p.Kind))
			putDelta(vaddr.Distance(old, p.Old))
			if p.Kind == Branch || p.Kind == Inlined {
				put(p.OldSize)
			}
			old = p.OldEnd()
		}
		end = f.End()
	}
	for _, moves := range [][]Move{m.Tables, m.Data} {
		put(uint32(len(moves)))
		for _, move := range moves {
			put(uint32(move.Old))
			put(uint32(move.New))
			put(move.Size)
		}
	}
	put(uint32(len(m.Overwrites)))
	var previous vaddr.In
	for _, o := range m.Overwrites {
		putDelta(vaddr.Distance(previous, o.Addr))
		put(uint32(len(o.Bytes)))
		out, previous = append(out, o.Bytes...), o.Addr
	}
	return out
}

// Decode reads the content of a map's note.
func Decode(desc []byte) (*Map, error) {
	r := &wire.Reader{Data: desc}
	version := readNumber(r)
	if version > noteVersion {
		return nil, fmt.Errorf("has an address map of version %d; use a newer postlink", version)
	}
	m := &Map{Instrumented: readNumber(r) != 0}
	m.Fragments = make([]Fragment, r.Count(minItemSize))
	var end vaddr.Out
	for i := range m.Fragments {
		m.Fragments[i] = readFragment(r, end)
		end = m.Fragments[i].End()
	}
	for _, moves := range []*[]Move{&m.Tables, &m.Data} {
		for range r.Count(minItemSize) {
			*moves = append(*moves, Move{vaddr.In(readNumber(r)), vaddr.Out(readNumber(r)), readNumber(r)})
		}
	}
	var addr vaddr.In
	for range r.Count(minItemSize) {
		addr = vaddr.Add(addr, readDelta(r))
		m.Overwrites = append(m.Overwrites, Overwrite{addr, r.Bytes(r.ULEB())})
	}
	if version == 0 || r.Err != nil || r.More() {
		return nil, errDamaged
	}
	return m, nil
}

// minItemSize is the least number of bytes that an item of any list takes.
const minItemSize = 2

func readNumber(r *wire.Reader) uint32 {
	value := r.ULEB()
	if value > math.MaxUint32 {
		r.Fail(wire.ErrRange)
		return 0
	}
	return uint32(value)
}

// readDelta reads a distance. A negative one wraps around, and so does the sum that it is added to.
func readDelta(r *wire.Reader) uint32 {
	zigzag := readNumber(r)
	return zigzag>>1 ^ -(zigzag & 1)
}

// readFragment checks all that Back's binary searches rely on: the fragment starts after the previous one, and no address wraps around.
func readFragment(r *wire.Reader, previousEnd vaddr.Out) Fragment {
	f := Fragment{Function: vaddr.In(readNumber(r)), Start: vaddr.Add(previousEnd, readDelta(r))}
	at, old := f.Start-vaddr.Out(readNumber(r)), f.Function
	valid := previousEnd <= at && at <= f.Start
	f.Pieces = make([]Piece, r.Count(minItemSize))
	for i := range f.Pieces {
		head := readNumber(r)
		p := Piece{Kind: Kind(head & (1<<kindBits - 1)), Size: head >> kindBits, New: at, Old: vaddr.Add(old, readDelta(r))}
		switch p.Kind {
		case Copy:
			p.OldSize = p.Size
		case Branch, Inlined:
			p.OldSize = readNumber(r)
		}
		f.Pieces[i], at, old = p, p.NewEnd(), p.OldEnd()
		valid = valid && p.Kind <= InlinedCold && p.Old <= old && p.New <= at
	}
	if !valid || len(f.Pieces) == 0 || at < f.Start {
		r.Fail(errDamaged)
	}
	f.Size = vaddr.Distance(f.Start, at)
	return f
}

package addrmap

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Where an output keeps its map.
const (
	NoteSection = ".note.postlink"
	NoteOwner   = "postlink"
	NoteType    = 1
)

const noteVersion = 1

// Encode returns the content of the map's note. Addresses are stored as
// differences from the end of the item before, which are mostly zero.
func (m *Map) Encode() []byte {
	pieces := 0
	for _, f := range m.Fragments {
		pieces += len(f.Pieces)
	}
	out := make([]byte, 0, 4*pieces+16*len(m.Fragments))
	put := func(n uint32) { out = binary.AppendUvarint(out, uint64(n)) }
	putDelta := func(addr, from uint32) { out = binary.AppendVarint(out, int64(int32(addr-from))) }
	put(noteVersion)
	if m.Instrumented {
		put(1)
	} else {
		put(0)
	}
	put(uint32(len(m.Fragments)))
	var end uint32
	for _, f := range m.Fragments {
		put(f.Function)
		putDelta(f.Start, end)
		put(f.Start - f.Pieces[0].New)
		put(uint32(len(f.Pieces)))
		old := f.Function
		for _, p := range f.Pieces {
			put(p.Size<<3 | uint32(p.Kind))
			putDelta(p.Old, old)
			if p.Kind == Branch || p.Kind == Inlined {
				put(p.OldSize)
			}
			old = p.Old + p.OldSize
		}
		end = f.Start + f.Size
	}
	for _, moves := range [][]Move{m.Tables, m.Data} {
		put(uint32(len(moves)))
		for _, move := range moves {
			put(move.Old)
			put(move.New)
			put(move.Size)
		}
	}
	put(uint32(len(m.Overwrites)))
	end = 0
	for _, o := range m.Overwrites {
		putDelta(o.Addr, end)
		put(uint32(len(o.Bytes)))
		out, end = append(out, o.Bytes...), o.Addr
	}
	return out
}

type noteReader struct {
	data []byte
	bad  bool
}

func (r *noteReader) number() uint32 {
	value, n := binary.Uvarint(r.data)
	if n <= 0 || value>>32 != 0 {
		r.bad, r.data = true, nil
		return 0
	}
	r.data = r.data[n:]
	return uint32(value)
}

func (r *noteReader) delta(from uint32) uint32 {
	zigzag := r.number()
	return from + (zigzag>>1 ^ -(zigzag & 1))
}

// count reads the length of a list whose items take at least two bytes each.
func (r *noteReader) count() int {
	n := int(r.number())
	if n > len(r.data)/2 {
		r.bad, r.data = true, nil
		return 0
	}
	return n
}

func (r *noteReader) bytes() []byte {
	n := int(r.number())
	if n > len(r.data) {
		r.bad, n = true, len(r.data)
	}
	taken := r.data[:n]
	r.data = r.data[n:]
	return taken
}

func (r *noteReader) fragment(after uint32) Fragment {
	f := Fragment{Function: r.number(), Start: r.delta(after)}
	at, old := uint64(f.Start-r.number()), f.Function
	r.bad = r.bad || at < uint64(after) || at > uint64(f.Start)
	f.Pieces = make([]Piece, r.count())
	for i := range f.Pieces {
		head := r.number()
		p := Piece{Kind: Kind(head & 7), Size: head >> 3, New: uint32(at), Old: r.delta(old)}
		switch p.Kind {
		case Copy:
			p.OldSize = p.Size
		case Branch, Inlined:
			p.OldSize = r.number()
		}
		r.bad = r.bad || p.Kind > Aside || p.Old+p.OldSize < p.Old
		f.Pieces[i], at, old = p, at+uint64(p.Size), p.Old+p.OldSize
	}
	r.bad = r.bad || len(f.Pieces) == 0 || at>>32 != 0 || at < uint64(f.Start)
	f.Size = uint32(at) - f.Start
	return f
}

// Decode reads the content of a map's note.
func Decode(desc []byte) (*Map, error) {
	r := noteReader{data: desc}
	if version := r.number(); version > noteVersion {
		return nil, fmt.Errorf("has an address map of version %d; use a newer postlink", version)
	} else if version == 0 {
		r.bad = true
	}
	m := &Map{Instrumented: r.number() != 0}
	m.Fragments = make([]Fragment, r.count())
	var end uint32
	for i := range m.Fragments {
		m.Fragments[i] = r.fragment(end)
		end = m.Fragments[i].Start + m.Fragments[i].Size
	}
	for _, moves := range []*[]Move{&m.Tables, &m.Data} {
		for range r.count() {
			*moves = append(*moves, Move{r.number(), r.number(), r.number()})
		}
	}
	end = 0
	for range r.count() {
		end = r.delta(end)
		m.Overwrites = append(m.Overwrites, Overwrite{end, r.bytes()})
	}
	if r.bad || len(r.data) > 0 {
		return nil, errors.New("has a damaged address map; optimize the original again")
	}
	return m, nil
}

package addrmap

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/parallel"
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

// The note is made of ULEB128 numbers, and columns.go says how those are stored. A list starts with its length. An address
// marked with Δ is given as its distance from the previous item, which is often 0.
//
//	note:       version, instrumented, fragments, moves of tables, moves of data, overwrites
//	fragment:   Function, ΔStart, bytes in front of Start, pieces
//	piece:      see piecenote.go
//	move:       Old, New, Size
//	overwrite:  ΔAddr, length, bytes
const noteVersion = 2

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
func (m *Map) Encode(workers parallel.Workers) []byte {
	const batchSize = 1024
	batches := slices.Collect(slices.Chunk(m.Fragments, batchSize))
	// Between the first writer and the last, each has a batch of fragments.
	writers := make([]columnWriter, len(batches)+2)
	if m.Instrumented {
		writers[0].put(otherColumn, 1)
	} else {
		writers[0].put(otherColumn, 0)
	}
	writers[0].put(otherColumn, uint32(len(m.Fragments)))
	workers.Each(len(batches), func(_, batch int) {
		var end vaddr.Out
		if batch > 0 {
			end = m.Fragments[batch*batchSize-1].End()
		}
		for i := range batches[batch] {
			writers[batch+1].putFragment(&batches[batch][i], end)
			end = batches[batch][i].End()
		}
	})
	w := &writers[len(writers)-1]
	for _, moves := range [][]Move{m.Tables, m.Data} {
		w.put(otherColumn, uint32(len(moves)))
		for _, move := range moves {
			w.put(otherColumn, uint32(move.Old))
			w.put(otherColumn, uint32(move.New))
			w.put(otherColumn, move.Size)
		}
	}
	w.put(otherColumn, uint32(len(m.Overwrites)))
	var previous vaddr.In
	for _, o := range m.Overwrites {
		w.putDelta(otherColumn, vaddr.Distance(previous, o.Addr))
		w.put(otherColumn, uint32(len(o.Bytes)))
		w[otherColumn], previous = append(w[otherColumn], o.Bytes...), o.Addr
	}
	return append([]byte{noteVersion}, pack(writers, workers)...)
}

func (w *columnWriter) putFragment(f *Fragment, previousEnd vaddr.Out) {
	w.put(functionColumn, uint32(f.Function))
	w.putDelta(startColumn, vaddr.Distance(previousEnd, f.Start))
	w.put(otherColumn, vaddr.Distance(f.Pieces[0].New, f.Start))
	w.put(pieceCountColumn, uint32(len(f.Pieces)))
	previous := &Piece{Kind: Added, Old: f.Function}
	for i := range f.Pieces {
		w.putPiece(&f.Pieces[i], previous)
		previous = &f.Pieces[i]
	}
}

// Decode reads the content of a map's note.
func Decode(desc []byte) (*Map, error) {
	row := &wire.Reader{Data: desc}
	version := row.ULEB()
	if version > noteVersion {
		return nil, fmt.Errorf("has an address map of version %d; use a newer postlink", version)
	}
	r, ok, readPiece := oneRow(row), version == 1, (*columnReader).pieceOfVersion1
	if version == noteVersion {
		r, ok = unpack(row.Rest())
		readPiece = (*columnReader).piece
	}
	if !ok {
		return nil, errDamaged
	}
	m := &Map{Instrumented: r.number(otherColumn) != 0}
	m.Fragments = make([]Fragment, r.count(otherColumn))
	var end vaddr.Out
	for i := range m.Fragments {
		if m.Fragments[i], ok = r.fragment(end, readPiece); !ok {
			return nil, errDamaged
		}
		end = m.Fragments[i].End()
	}
	for _, moves := range []*[]Move{&m.Tables, &m.Data} {
		for range r.count(otherColumn) {
			*moves = append(*moves, Move{vaddr.In(r.number(otherColumn)), vaddr.Out(r.number(otherColumn)), r.number(otherColumn)})
		}
	}
	var addr vaddr.In
	for range r.count(otherColumn) {
		addr = vaddr.Add(addr, r.delta(otherColumn))
		m.Overwrites = append(m.Overwrites, Overwrite{addr, r[otherColumn].Bytes(r[otherColumn].ULEB())})
	}
	if slices.ContainsFunc(r[:], func(c *wire.Reader) bool { return c.Err != nil || c.More() }) {
		return nil, errDamaged
	}
	return m, nil
}

// fragment checks all that Back's binary searches rely on: the fragment starts after the previous one, and no address wraps around.
func (r *columnReader) fragment(previousEnd vaddr.Out, readPiece func(r *columnReader, p, previous *Piece)) (f Fragment, valid bool) {
	f = Fragment{Function: vaddr.In(r.number(functionColumn)), Start: vaddr.Add(previousEnd, r.delta(startColumn))}
	previous := &Piece{Kind: Added, Old: f.Function, New: f.Start - vaddr.Out(r.number(otherColumn))}
	valid = previousEnd <= previous.New && previous.New <= f.Start
	f.Pieces = make([]Piece, r.count(pieceCountColumn))
	for i := range f.Pieces {
		p := &f.Pieces[i]
		readPiece(r, p, previous)
		valid, previous = valid && p.Kind <= InlinedCold && p.Old <= vaddr.Add(p.Old, p.OldSize) && p.New <= vaddr.Add(p.New, p.Size), p
	}
	f.Size = vaddr.Distance(f.Start, previous.NewEnd())
	return f, valid && len(f.Pieces) > 0 && previous.NewEnd() >= f.Start && !r.failed()
}

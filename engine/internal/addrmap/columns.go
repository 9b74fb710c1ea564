package addrmap

import "github.com/postlink/postlink/engine/internal/base/wire"

// A column holds the note's numbers of one sort. Those are much alike, so each column compresses far better than their mixture.
// Version 2 stores, after its number, the columns as pack.go says. Version 1 has all in one row, uncompressed.
type column int

const (
	otherColumn column = iota
	functionColumn
	startColumn
	pieceCountColumn
	oldSizeColumn
	// These are followed by one for each other kind. A head goes by the kind of the piece before, and the others by the piece's own.
	headColumn
	oldColumn   = headColumn + kinds
	sizeColumn  = oldColumn + kinds
	columnCount = sizeColumn + kinds

	kinds = 1 << kindBits
)

type columnWriter [columnCount][]byte

func (w *columnWriter) put(c column, n uint32) { w[c] = wire.AppendULEB(w[c], uint64(n)) }

// putDelta writes a distance, zigzag-encoded so that a small negative one is short too.
func (w *columnWriter) putDelta(c column, distance uint32) {
	w.put(c, distance<<1^uint32(int32(distance)>>31))
}

type columnReader [columnCount]*wire.Reader

// oneRow reads all columns from the same bytes.
func oneRow(row *wire.Reader) (r columnReader) {
	for c := range r {
		r[c] = row
	}
	return r
}

func (r *columnReader) number(c column) uint32 {
	if in := r[c]; in.Pos < len(in.Data) && in.Data[in.Pos] < 0x80 {
		in.Pos++
		return uint32(in.Data[in.Pos-1])
	}
	value := r[c].ULEB()
	if value != uint64(uint32(value)) {
		r[c].Fail(wire.ErrRange)
		return 0
	}
	return uint32(value)
}

// delta reads a distance. A negative one wraps around, and so does the sum that it is added to.
func (r *columnReader) delta(c column) uint32 {
	zigzag := r.number(c)
	return zigzag>>1 ^ -(zigzag & 1)
}

// count reads the length of a list. It fails unless there is a byte left for each item, so the result is safe to allocate.
func (r *columnReader) count(c column) int {
	n, left := int(r.number(c)), 0
	for _, column := range r {
		if left += len(column.Rest()); left >= n {
			return n
		}
	}
	r[c].Fail(wire.ErrTruncated)
	return 0
}

// failed reports whether any read has.
func (r *columnReader) failed() bool {
	for _, column := range r {
		if column.Err != nil {
			return true
		}
	}
	return false
}

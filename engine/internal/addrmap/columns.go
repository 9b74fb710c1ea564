package addrmap

import (
	"bytes"
	"io"

	"github.com/klauspost/compress/flate"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// A column holds the note's numbers of one sort. Those are much alike, so each column compresses far better than their mixture.
// Version 2 stores, after its number, one DEFLATE stream with each column's size and bytes. Version 1 has all in one row, uncompressed.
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

// appendTo appends the compressed columns.
func (w *columnWriter) appendTo(out []byte) []byte {
	buffer := bytes.NewBuffer(out)
	// Searching for repeats would cost time and gain next to nothing. Neither a valid level nor a buffer can fail.
	deflater, _ := flate.NewWriter(buffer, flate.HuffmanOnly)
	for _, data := range w {
		_, _ = deflater.Write(wire.AppendULEB(nil, uint64(len(data))))
		_, _ = deflater.Write(data)
		// A new block gets a new Huffman code, which only a column of some size pays for.
		if len(data) > 256 {
			_ = deflater.Flush()
		}
	}
	_ = deflater.Close()
	return buffer.Bytes()
}

type columnReader [columnCount]*wire.Reader

// inflateColumns undoes appendTo. It reports false if data is damaged.
func inflateColumns(data []byte) (r columnReader, ok bool) {
	// A Huffman code has at least one bit, so no true map unpacks to more.
	limit := 8 * len(data)
	source := bytes.NewReader(data)
	all, err := io.ReadAll(io.LimitReader(flate.NewReader(source), int64(limit)+1))
	rest := wire.Reader{Data: all}
	for c := range r {
		r[c] = &wire.Reader{Data: rest.Bytes(rest.ULEB())}
	}
	return r, err == nil && len(all) <= limit && source.Len() == 0 && rest.Err == nil && !rest.More()
}

// oneRow reads all columns from the same bytes.
func oneRow(row *wire.Reader) (r columnReader) {
	for c := range r {
		r[c] = row
	}
	return r
}

func (r *columnReader) number(c column) uint32 {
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

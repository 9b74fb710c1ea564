package dwarf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
)

var errCutShort = errors.New("data that is cut short")

// reader decodes DWARF's numbers. Once it has run off the end it stays there, and yields zeros.
type reader struct {
	data []byte
	pos  int
	bad  bool
}

func readerAt(data []byte, offset uint64) reader {
	if offset > uint64(len(data)) {
		return reader{data, len(data), true}
	}
	return reader{data: data, pos: int(offset)}
}

func (r *reader) more() bool { return r.pos < len(r.data) }

func (r *reader) err() error {
	if r.bad {
		return errCutShort
	}
	return nil
}

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.data)-r.pos) {
		r.pos, r.bad = len(r.data), true
		return nil
	}
	r.pos += int(n)
	return r.data[r.pos-int(n) : r.pos : r.pos]
}

func (r *reader) byte() byte {
	if r.pos >= len(r.data) {
		r.bad = true
		return 0
	}
	r.pos++
	return r.data[r.pos-1]
}

// fixed reads a number of up to 8 bytes.
func (r *reader) fixed(size int) uint64 {
	if r.pos+8 <= len(r.data) {
		r.pos += size
		return binary.LittleEndian.Uint64(r.data[r.pos-size:]) & (1<<(8*uint(size)) - 1)
	}
	var word [8]byte
	copy(word[:], r.bytes(uint64(size)))
	return binary.LittleEndian.Uint64(word[:])
}

func (r *reader) uleb() (value uint64) {
	for shift := uint(0); ; shift += 7 {
		b := r.byte()
		if value |= uint64(b&0x7f) << shift; b < 0x80 {
			return value
		}
	}
}

func (r *reader) sleb() int64 {
	start := r.pos
	value := r.uleb()
	spare := 64 - min(7*(r.pos-start), 64)
	return int64(value<<spare) >> spare
}

func (r *reader) cString() []byte {
	text, _, _ := bytes.Cut(r.data[r.pos:], []byte{0})
	r.bytes(uint64(len(text)) + 1)
	return text
}

const dwarf64Mark = 0xffffffff

// record reads an initial length, and steps over the record. The reader that it returns
// stands after the length and ends with the record. offsetSize is 4, or 8 in 64-bit DWARF.
func (r *reader) record() (body reader, offsetSize int) {
	length, offsetSize := r.fixed(4), 4
	if length == dwarf64Mark {
		length, offsetSize = r.fixed(8), 8
	}
	start := r.pos
	r.bytes(length)
	return reader{r.data[:r.pos], start, r.bad}, offsetSize
}

func lengthSize(offsetSize int) int { return 2*offsetSize - 4 }

func appendLength(dst []byte, offsetSize int, length int) []byte {
	if offsetSize == 8 {
		dst = appendFixed(dst, 4, dwarf64Mark)
	}
	return appendFixed(dst, offsetSize, uint64(length))
}

// setLength fills in the initial length of a whole record.
func setLength(record []byte, offsetSize int) {
	appendLength(record[:0], offsetSize, len(record)-lengthSize(offsetSize))
}

func appendFixed(dst []byte, size int, value uint64) []byte {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], value)
	return append(dst, word[:size]...)
}

func putFixed(field []byte, value uint64) { appendFixed(field[:0], len(field), value) }

func appendULEB(dst []byte, value uint64) []byte { return binary.AppendUvarint(dst, value) }

func appendSLEB(dst []byte, value int64) []byte {
	for value < -0x40 || value >= 0x40 {
		dst = append(dst, byte(value)|0x80)
		value >>= 7
	}
	return append(dst, byte(value)&0x7f)
}

// appendPaddedULEB appends a number in size bytes, which must be enough.
func appendPaddedULEB(dst []byte, size int, value uint64) []byte {
	for range size - 1 {
		dst = append(dst, byte(value)|0x80)
		value >>= 7
	}
	return append(dst, byte(value))
}

func ulebSize(value uint64) int { return (bits.Len64(value|1) + 6) / 7 }

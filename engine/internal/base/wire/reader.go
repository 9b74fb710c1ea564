// Package wire reads and writes the little-endian and LEB128 numbers that binary formats are made of.
//
// Files may be cut or damaged anywhere, and checking every read would bury a parser in error
// handling. So a [Reader] keeps its first error and yields zeros from then on, and the parser checks once.
package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// The errors of a Reader's own.
var (
	ErrTruncated = errors.New("data ends early")
	ErrRange     = errors.New("number out of range")
)

// Reader decodes Data from Pos on. After an error it stands at the end.
type Reader struct {
	Data []byte
	Pos  int
	Err  error
}

// At returns a reader that stands at an offset, which may come from the file and be wrong.
func At(data []byte, offset uint64) Reader {
	r := Reader{Data: data}
	r.Bytes(offset)
	return r
}

// More reports whether anything is left to read.
func (r *Reader) More() bool { return r.Pos < len(r.Data) }

// Rest returns what is left to read.
func (r *Reader) Rest() []byte { return r.Data[r.Pos:] }

// Fail records an error, unless there is one already.
func (r *Reader) Fail(err error) {
	r.Pos = len(r.Data)
	if r.Err == nil {
		r.Err = err
	}
}

// Bytes reads n bytes, without copying them.
func (r *Reader) Bytes(n uint64) []byte {
	if n > uint64(len(r.Data)-r.Pos) {
		r.Fail(ErrTruncated)
		return nil
	}
	r.Pos += int(n)
	return r.Data[r.Pos-int(n) : r.Pos : r.Pos]
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if r.Pos >= len(r.Data) {
		r.Fail(ErrTruncated)
		return 0
	}
	r.Pos++
	return r.Data[r.Pos-1]
}

// Fixed reads an unsigned number of up to 8 bytes.
func (r *Reader) Fixed(size int) uint64 {
	if r.Pos+8 <= len(r.Data) {
		r.Pos += size
		return binary.LittleEndian.Uint64(r.Data[r.Pos-size:]) & (1<<(8*uint(size)) - 1)
	}
	var word [8]byte
	copy(word[:], r.Bytes(uint64(size)))
	return binary.LittleEndian.Uint64(word[:])
}

// U32 reads a 32-bit word.
func (r *Reader) U32() uint32 { return uint32(r.Fixed(4)) }

// U64 reads a 64-bit word.
func (r *Reader) U64() uint64 { return r.Fixed(8) }

// ULEB reads an unsigned LEB128 number. Bits beyond the 64th are dropped, as assemblers may pad a number to any length.
func (r *Reader) ULEB() (value uint64) {
	for shift := uint(0); ; shift += 7 {
		b := r.Byte()
		if value |= uint64(b&0x7f) << shift; b < 0x80 {
			return value
		}
	}
}

// Uvarint is ULEB for formats whose writers never pad: it fails on a number that does not fit in 64 bits.
func (r *Reader) Uvarint() uint64 {
	if r.Pos < len(r.Data) && r.Data[r.Pos] < 0x80 {
		r.Pos++
		return uint64(r.Data[r.Pos-1])
	}
	value, size := binary.Uvarint(r.Rest())
	switch {
	case size > 0:
		r.Pos += size
	case size == 0:
		r.Fail(ErrTruncated)
	default:
		r.Fail(ErrRange)
	}
	return value
}

// SLEB reads a signed LEB128 number.
func (r *Reader) SLEB() int64 {
	start := r.Pos
	value := r.ULEB()
	spare := 64 - min(7*(r.Pos-start), 64)
	return int64(value<<spare) >> spare
}

// Count reads, as a ULEB, the length of a list whose elements take at least elementSize bytes each.
// It fails if they can't all be there, so the result is safe to allocate.
func (r *Reader) Count(elementSize int) int { return r.CheckCount(r.ULEB(), elementSize) }

// CheckCount is Count for a length that has been read in some other way.
func (r *Reader) CheckCount(n uint64, elementSize int) int {
	if n > uint64(len(r.Rest())/elementSize) {
		r.Fail(ErrTruncated)
		return 0
	}
	return int(n)
}

// CString reads up to and past a zero byte.
func (r *Reader) CString() []byte {
	text, _, _ := bytes.Cut(r.Rest(), []byte{0})
	r.Bytes(uint64(len(text)) + 1)
	return text
}

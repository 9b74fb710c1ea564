package wire

import (
	"encoding/binary"
	"math/bits"
)

// AppendFixed appends the low size bytes of a number.
func AppendFixed(dst []byte, size int, value uint64) []byte {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], value)
	return append(dst, word[:size]...)
}

// PutFixed fills a field with the low bytes of a number.
func PutFixed(field []byte, value uint64) { AppendFixed(field[:0], len(field), value) }

// AppendULEB appends an unsigned LEB128 number.
func AppendULEB(dst []byte, value uint64) []byte { return binary.AppendUvarint(dst, value) }

// AppendSLEB appends a signed LEB128 number.
func AppendSLEB(dst []byte, value int64) []byte {
	for value < -0x40 || value >= 0x40 {
		dst = append(dst, byte(value)|0x80)
		value >>= 7
	}
	return append(dst, byte(value)&0x7f)
}

// AppendPaddedULEB appends an unsigned LEB128 number in size bytes, which must be enough.
func AppendPaddedULEB(dst []byte, size int, value uint64) []byte {
	for range size - 1 {
		dst = append(dst, byte(value)|0x80)
		value >>= 7
	}
	return append(dst, byte(value))
}

// ULEBSize returns the length of what AppendULEB writes.
func ULEBSize(value uint64) int { return (bits.Len64(value|1) + 6) / 7 }

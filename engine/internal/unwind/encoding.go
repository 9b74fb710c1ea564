package unwind

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
)

// encoding is a DW_EH_PE byte: a number format, and what the number is counted from.
type encoding uint8

const (
	absptr  encoding = 0x00
	uleb128 encoding = 0x01
	udata2  encoding = 0x02
	udata4  encoding = 0x03
	udata8  encoding = 0x04
	sleb128 encoding = 0x09
	sdata2  encoding = 0x0a
	sdata4  encoding = 0x0b
	sdata8  encoding = 0x0c

	pcrel    encoding = 0x10
	datarel  encoding = 0x30
	funcrel  encoding = 0x40
	indirect encoding = 0x80
	omit     encoding = 0xff

	// near reaches all of an image and needs no dynamic relocation.
	near = pcrel | sdata4
)

func (e encoding) format() encoding { return e & 0x0f }
func (e encoding) base() encoding   { return e & 0x70 }
func (e encoding) absolute() bool   { return e != omit && e.base() == 0 }

// size is 0 for formats of no fixed size.
func (e encoding) size() int {
	switch e.format() {
	case udata2, sdata2:
		return 2
	case udata4, sdata4:
		return 4
	case absptr, udata8, sdata8:
		return 8
	}
	return 0
}

func (e encoding) unsupported() error {
	return fmt.Errorf("unsupported pointer encoding %#x", uint8(e))
}

var (
	errTruncated = errors.New("data ends early")
	errRange     = errors.New("number out of range")
)

// reader decodes data, which lies at addr. It keeps its first error, and is at its end from then on.
type reader struct {
	data []byte
	pos  int
	addr uint32
	err  error
}

func (r *reader) more() bool   { return r.pos < len(r.data) }
func (r *reader) here() uint32 { return r.addr + uint32(r.pos) }

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.pos = len(r.data)
}

func (r *reader) seek(pos int64) {
	if r.err != nil || pos < 0 || pos > int64(len(r.data)) {
		r.fail(errTruncated)
		return
	}
	r.pos = int(pos)
}

func (r *reader) byte() byte {
	if !r.more() {
		r.fail(errTruncated)
		return 0
	}
	r.pos++
	return r.data[r.pos-1]
}

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.data)-r.pos) {
		r.fail(errTruncated)
		return nil
	}
	r.pos += int(n)
	return r.data[r.pos-int(n) : r.pos]
}

// leb returns a LEB128 number and how many bits it was stored in. Assemblers pad these, so any length goes.
func (r *reader) leb() (value uint64, width uint) {
	for {
		b := r.byte()
		value |= uint64(b&0x7f) << width
		width += 7
		if b < 0x80 {
			return value, width
		}
	}
}

func (r *reader) uleb() uint64 {
	value, _ := r.leb()
	return value
}

func (r *reader) sleb() int64 {
	value, width := r.leb()
	spare := 64 - min(width, 64)
	return int64(value<<spare) >> spare
}

// narrow checks that value is an address, or a size in the image.
func (r *reader) narrow(value uint64) uint32 {
	if value > math.MaxUint32 {
		r.fail(errRange)
		return 0
	}
	return uint32(value)
}

func (r *reader) number(e encoding) uint64 {
	switch e.format() {
	case uleb128:
		return r.uleb()
	case sleb128:
		return uint64(r.sleb())
	}
	b := r.bytes(uint64(e.size()))
	switch {
	case len(b) == 0:
		r.fail(e.unsupported())
		return 0
	case e.format() == sdata4:
		return uint64(int32(binary.LittleEndian.Uint32(b)))
	case e.format() == udata4:
		return uint64(binary.LittleEndian.Uint32(b))
	case e.format() == sdata2:
		return uint64(int16(binary.LittleEndian.Uint16(b)))
	case e.format() == udata2:
		return uint64(binary.LittleEndian.Uint16(b))
	}
	return binary.LittleEndian.Uint64(b)
}

// pointer reads an address, without following an indirect one. As in libgcc's
// read_encoded_value, a stored zero is null whatever it is counted from.
// function is the base of funcrel pointers, or 0 where they have no meaning.
func (r *reader) pointer(e encoding, function uint32) uint32 {
	var base uint32
	switch {
	case e.base() == pcrel:
		base = r.here()
	case e.base() == funcrel && function != 0:
		base = function
	case e.base() != 0:
		r.fail(e.unsupported())
	}
	value := r.number(e)
	if value == 0 {
		return 0
	}
	return r.narrow(value + uint64(base))
}

// appendPointer appends target in a four-byte encoding, to dst that starts at addr.
func appendPointer(dst []byte, addr uint32, e encoding, target uint32) []byte {
	if target != 0 && e.base() == pcrel {
		target -= addr + uint32(len(dst))
	}
	return binary.LittleEndian.AppendUint32(dst, target)
}

func appendULEB(dst []byte, value uint64) []byte { return binary.AppendUvarint(dst, value) }

func appendSLEB(dst []byte, value int64) []byte {
	for value < -0x40 || value >= 0x40 {
		dst = append(dst, byte(value)|0x80)
		value >>= 7
	}
	return append(dst, byte(value)&0x7f)
}

func ulebSize(value uint32) int { return (bits.Len32(value|1) + 6) / 7 }

func alignUp(n, to int) int { return (n + to - 1) &^ (to - 1) }

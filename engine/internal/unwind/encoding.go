package unwind

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// encoding is a DW_EH_PE byte, which says how a pointer is stored. Its low four bits are
// the number's format, and the next three say what the number is counted from.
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

	// pcrel4 is what we write: it reaches all of an image at any base, and needs no dynamic relocation.
	pcrel4 = pcrel | sdata4
)

func (e encoding) format() encoding { return e & 0x0f }
func (e encoding) origin() encoding { return e & 0x70 }
func (e encoding) absolute() bool   { return e != omit && e.origin() == 0 }

// size returns the number of bytes that a pointer takes, or 0 if that varies.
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

// reader adds the pointer encodings and CFI to a wire.Reader.
type reader struct {
	wire.Reader
	// addr is where Data lies. It and base matter only to those who read pointers.
	addr vaddr.In
	base vaddr.Base
}

// readerOf returns a reader for data that holds no pointers.
func readerOf(data []byte) reader { return reader{Reader: wire.Reader{Data: data}} }

// readerAt returns a reader for data that lies at addr.
func (im *Image) readerAt(data []byte, addr vaddr.In) reader {
	return reader{wire.Reader{Data: data}, addr, im.Base}
}

// seek goes to a position, which may come from the file and be wrong.
func (r *reader) seek(pos int64) {
	if r.Err != nil || pos < 0 || pos > int64(len(r.Data)) {
		r.Fail(wire.ErrTruncated)
		return
	}
	r.Pos = int(pos)
}

// narrow fails unless value fits in 32 bits.
func (r *reader) narrow(value uint64) uint32 {
	if value > math.MaxUint32 {
		r.Fail(wire.ErrRange)
		return 0
	}
	return uint32(value)
}

// after returns the address that lies a distance after start. The distance comes from the file.
func (r *reader) after(start vaddr.In, distance uint64) vaddr.In {
	return vaddr.In(r.narrow(uint64(start) + distance))
}

// address converts a virtual address. Null stays null.
func (r *reader) address(virtual uint64) vaddr.In {
	if virtual == 0 {
		return 0
	}
	return vaddr.In(r.narrow(virtual - uint64(r.base)))
}

// number reads a number in the encoding's format. A signed one is extended to 64 bits.
func (r *reader) number(e encoding) uint64 {
	switch e.format() {
	case uleb128:
		return r.ULEB()
	case sleb128:
		return uint64(r.SLEB())
	}
	b := r.Bytes(uint64(e.size()))
	switch {
	case len(b) == 0:
		r.Fail(e.unsupported())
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

// pointer reads an address. For an indirect encoding, that is the address of the real pointer.
// As in libgcc's read_encoded_value, a stored zero is null whatever it is counted from.
// function is what funcrel pointers count from, or 0 where they have no meaning.
func (r *reader) pointer(e encoding, function vaddr.In) vaddr.In {
	var origin uint64
	switch {
	case e.origin() == pcrel:
		origin = vaddr.Virtual(r.base, r.addr) + uint64(r.Pos)
	case e.origin() == funcrel && function != 0:
		origin = vaddr.Virtual(r.base, function)
	case e.origin() != 0:
		r.Fail(e.unsupported())
	}
	value := r.number(e)
	if value == 0 {
		return 0
	}
	return r.address(origin + value)
}

// appendPointer appends target, which may be null, in the encoding pcrel4. dst starts at addr.
func appendPointer(dst []byte, addr, target vaddr.Out) []byte {
	var distance uint32
	if target != 0 {
		distance = vaddr.Distance(vaddr.Add(addr, uint32(len(dst))), target)
	}
	return binary.LittleEndian.AppendUint32(dst, distance)
}

func ulebSize(value uint32) int { return wire.ULEBSize(uint64(value)) }

func alignUp(n, to int) int { return (n + to - 1) &^ (to - 1) }

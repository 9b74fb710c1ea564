package verify

import "encoding/binary"

// Pointer encodings, from the Linux Standard Base.
const (
	encodingOmit     = 0xff
	encodingIndirect = 0x80
	baseMask         = 0x70
	basePC           = 0x10
	baseFunction     = 0x40
	formatMask       = 0x0f
	formatULEB       = 0x01
	formatSLEB       = 0x09
	formatSigned     = 0x08
)

// cursor reads unwind data. After a failure it is bad, and yields zeros.
type cursor struct {
	data []byte
	// addr is the virtual address of data's first byte.
	addr uint64
	bad  bool
}

func (r *cursor) fail() { r.data, r.bad = nil, true }

func (r *cursor) take(n uint64) []byte {
	if n > uint64(len(r.data)) {
		r.fail()
		return nil
	}
	taken := r.data[:n]
	r.data, r.addr = r.data[n:], r.addr+n
	return taken
}

// split takes n bytes as a cursor of their own.
func (r *cursor) split(n uint64) cursor {
	addr := r.addr
	data := r.take(n)
	return cursor{data, addr, r.bad}
}

func (r *cursor) byte() byte {
	if len(r.data) == 0 {
		r.fail()
		return 0
	}
	b := r.data[0]
	r.data, r.addr = r.data[1:], r.addr+1
	return b
}

func (r *cursor) fixed(size uint64) uint64 {
	if size == 4 && len(r.data) >= 4 {
		return uint64(binary.LittleEndian.Uint32(r.take(4)))
	}
	var padded [8]byte
	copy(padded[:], r.take(size))
	return binary.LittleEndian.Uint64(padded[:])
}

// leb returns a LEB128 number and its width in bits. Assemblers pad these, to any length.
func (r *cursor) leb() (value uint64, bits int) {
	for {
		b := r.byte()
		value, bits = value|uint64(b&0x7f)<<bits, bits+7
		if b < 0x80 {
			return value, bits
		}
	}
}

func (r *cursor) unsigned() uint64 {
	value, _ := r.leb()
	return value
}

func (r *cursor) signed() int64 { return extendSign(r.leb()) }

func extendSign(value uint64, bits int) int64 {
	unused := max(0, 64-bits)
	return int64(value) << unused >> unused
}

// encodedSize returns the size of a number in the encoding, or 0 if that is not fixed.
func encodedSize(encoding byte) uint64 {
	return [...]uint64{0: 8, 2: 2, 3: 4, 4: 8, 7: 0}[encoding&formatMask&^formatSigned]
}

func (r *cursor) number(encoding byte) uint64 {
	switch size := encodedSize(encoding); {
	case encoding&formatMask == formatULEB:
		return r.unsigned()
	case encoding&formatMask == formatSLEB:
		return uint64(r.signed())
	case size == 0 || encoding&formatMask == formatSigned:
		r.fail()
		return 0
	case encoding&formatSigned != 0:
		return uint64(extendSign(r.fixed(size), int(8*size)))
	default:
		return r.fixed(size)
	}
}

// pointer is a decoded virtual address, with all that decides what a reader makes of it. The zero value is null.
type pointer struct {
	addr uint64
	// indirect says that the address is that of a word which holds the pointer.
	indirect bool
}

// pointer reads an encoded pointer that belongs to the function at start.
func (r *cursor) pointer(encoding byte, start uint64) pointer {
	site := r.addr
	value := r.number(encoding)
	p := pointer{value, encoding&encodingIndirect != 0}
	switch encoding & baseMask {
	case 0:
	case basePC:
		p.addr += site
	case baseFunction:
		p.addr += start
	default:
		r.fail()
	}
	if value == 0 {
		return pointer{}
	}
	return p
}

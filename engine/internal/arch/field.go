package arch

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Field says how some bytes of code or data hold an address. The low bits are one of the encodings below,
// and the high bits say more about it.
type Field uint8

const (
	// Rel32 is the distance to the target from the end of the instruction, in four bytes. It is the zero Field.
	// The high bits keep the number of bytes that follow it there: 1 in `cmpb $0, flag(%rip)`, whose immediate comes last.
	Rel32 Field = iota
	// Rel8 is the same in one byte, as in a short jump.
	Rel8
	// Abs32 is a virtual address in four bytes.
	Abs32
	// Abs64 is a virtual address in eight bytes: a pointer.
	Abs64
	// Tagged64 is an eight-byte operand that is no address as a whole, but whose lower half
	// may be one, as in `movabs $function+(1<<48)`. Writing it keeps the upper half.
	Tagged64
	// Bits is some bits of a four-byte instruction, and ShortBits the same if they reach only so far that they can't
	// follow a target that moves. PairBits is bits of two such instructions in a row. The high bits are for Encoder.WriteBits.
	Bits
	ShortBits
	PairBits

	encodingBits = 3
)

// Implied stands for an address that an instruction works out from another, and does not hold. It is never written.
const Implied = Bits | 31<<encodingBits

// PointerField is a pointer in data, of PointerSize bytes.
const PointerField, PointerSize = Abs64, 8

// With returns the encoding f with a number in its high bits.
func (f Field) With(detail uint8) Field { return f | Field(detail)<<encodingBits }

func (f Field) encoding() Field { return f & (1<<encodingBits - 1) }

// Size returns the number of bytes in the field.
func (f Field) Size() uint32 {
	return [...]uint32{Rel32: 4, Rel8: 1, Abs32: 4, Abs64: 8, Tagged64: 8, Bits: 4, ShortBits: 4, PairBits: 8}[f.encoding()]
}

// IsBits reports whether the field is no plain number, so that only the instruction set can read or write it.
func (f Field) IsBits() bool { return f.encoding() >= Bits }

// IsRelative reports whether the field holds its address wherever the program is loaded.
func (f Field) IsRelative() bool { return f.encoding() <= Rel8 || f.IsBits() }

// IsPointer reports whether the field is as wide as a pointer.
func (f Field) IsPointer() bool { return f == Abs64 || f == Tagged64 }

// Reaches reports whether the field can be made to lead to the new code of an image at base.
// Four absolute bytes can't at a high base, as most instructions sign-extend them.
func (f Field) Reaches(base vaddr.Base) bool {
	switch f.encoding() {
	case Rel8, ShortBits:
		return false
	case Abs32, Tagged64:
		return base == 0
	}
	return true
}

// MayOverflow reports whether the field is an absolute one that holds target now, but may be too narrow for the new
// address. That happens only at a high base. Four bytes that hold 2 GiB or more are surely zero-extended, and reach to 4 GiB.
func (f Field) MayOverflow(base vaddr.Base, target vaddr.In) bool {
	zeroExtended := f == Abs32 && vaddr.Virtual(base, target) >= 1<<31
	return !f.IsRelative() && !f.Reaches(base) && (!zeroExtended || base+vaddr.Limit > 1<<32)
}

// origin returns the address that a relative number at site counts from.
func (f Field) origin(site uint32) uint32 { return site + f.Size() + uint32(f>>encodingBits) }

// Read returns the target of the plain number that starts data and lies at site.
// It reports false if data is too short, or if the value is no address of an image at base.
func (f Field) Read(data []byte, base vaddr.Base, site vaddr.In) (vaddr.In, bool) {
	var target vaddr.In
	switch {
	case len(data) < int(f.Size()):
		return 0, false
	case f == Abs64:
		return base.In(binary.LittleEndian.Uint64(data))
	case !f.IsRelative():
		return base.In(uint64(binary.LittleEndian.Uint32(data)))
	case f == Rel8:
		target = vaddr.In(f.origin(uint32(site)) + uint32(int8(data[0])))
	default:
		target = vaddr.In(f.origin(uint32(site)) + binary.LittleEndian.Uint32(data))
	}
	return target, target < vaddr.Limit
}

// Value returns what the plain number at site must be to lead to target.
func (f Field) Value(base vaddr.Base, site, target vaddr.Out) uint64 {
	if f.IsRelative() {
		return uint64(int32(uint32(target) - f.origin(uint32(site))))
	}
	return vaddr.Virtual(base, target)
}

// Clear fills the relative number that starts data with zeros.
func (f Field) Clear(data []byte) {
	if f == Rel8 {
		data[0] = 0
	} else {
		binary.LittleEndian.PutUint32(data, 0)
	}
}

// Write makes the field that starts data, and lies at site, lead to target.
func (a *Arch) Write(f Field, data []byte, base vaddr.Base, site, target vaddr.Out) {
	switch value := f.Value(base, site, target); {
	case f.IsBits():
		a.WriteBits(f, data, site, target)
	case f == Abs64:
		binary.LittleEndian.PutUint64(data, value)
	case f != Rel8:
		binary.LittleEndian.PutUint32(data, uint32(value))
	case value != uint64(int8(value)):
		panic("arch: short jump out of range")
	default:
		data[0] = byte(value)
	}
}

// Retarget makes the field that starts data, and lies at site, lead from one address to another.
// It leaves alone a field that is too narrow to reach other functions, or that data does not hold whole.
func (a *Arch) Retarget(f Field, data []byte, site, from, to vaddr.In) {
	switch change := int64(to) - int64(from); {
	case len(data) < int(f.Size()) || f.IsRelative() && !f.Reaches(0):
	case f.IsBits():
		a.WriteBits(f, data, vaddr.Unmoved(site), vaddr.Unmoved(to))
	case f == Abs64:
		binary.LittleEndian.PutUint64(data, binary.LittleEndian.Uint64(data)+uint64(change))
	default:
		binary.LittleEndian.PutUint32(data, binary.LittleEndian.Uint32(data)+uint32(change))
	}
}

// Operand is a field of an instruction, with the address that it holds.
type Operand struct {
	Site, Target vaddr.In
	Field        Field
}

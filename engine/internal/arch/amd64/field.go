package amd64

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Field says how some bytes of code or data hold an address. The low bits are one of the encodings
// below. A relative field counts from the end of its instruction, so the high bits keep the number
// of bytes that follow it there: 1 in `cmpb $0, flag(%rip)`, whose immediate comes last.
type Field uint8

const (
	// Rel32 is the distance to the target from the end of the instruction. It is the zero Field.
	Rel32 Field = iota
	// Rel8 is the same in one byte, as in a short jump.
	Rel8
	// Abs32 is a virtual address in four bytes.
	Abs32
	// Abs64 is a virtual address in eight bytes: a pointer.
	Abs64
	// tagged64 is an eight-byte operand that is no address as a whole, but whose lower half
	// may be one, as in `movabs $function+(1<<48)`. Writing it keeps the upper half.
	tagged64

	encodingBits = 3
)

// These name the fields by their use, for the stages that don't know encodings.
const (
	// PointerField is a pointer in data, of PointerSize bytes.
	PointerField, PointerSize = Abs64, 8
	// OperandField is how code at a fixed address usually holds one.
	OperandField = Abs32
)

func (f Field) encoding() Field { return f & (1<<encodingBits - 1) }

// Size returns the number of bytes in the field.
func (f Field) Size() uint32 {
	return [1 << encodingBits]uint32{Rel32: 4, Rel8: 1, Abs32: 4, Abs64: 8, tagged64: 8}[f.encoding()]
}

// IsRelative reports whether the field's value depends on where the field is.
func (f Field) IsRelative() bool { return f.encoding() <= Rel8 }

// IsPointer reports whether the field is as wide as a pointer.
func (f Field) IsPointer() bool { return f == Abs64 || f == tagged64 }

// Reaches reports whether the field can be made to hold any address of an image at base.
// Four absolute bytes can't at a high base, as most instructions sign-extend them.
func (f Field) Reaches(base vaddr.Base) bool {
	return f.encoding() == Rel32 || f == Abs64 || f != Rel8 && base == 0
}

// MayOverflow reports whether the field is an absolute one that holds target now, but may be too narrow for the new
// address. That happens only at a high base. Four bytes that hold 2 GiB or more are surely zero-extended, and reach to 4 GiB.
func (f Field) MayOverflow(base vaddr.Base, target vaddr.In) bool {
	zeroExtended := f == Abs32 && vaddr.Virtual(base, target) >= 1<<31
	return !f.IsRelative() && !f.Reaches(base) && (!zeroExtended || base+vaddr.Limit > 1<<32)
}

// origin returns the address that a relative field at site counts from.
func (f Field) origin(site uint32) uint32 { return site + f.Size() + uint32(f>>encodingBits) }

// Read returns the target of the field that starts data and lies at site.
// It reports false if data is too short, or if the value is no address of an image at base.
func (f Field) Read(data []byte, base vaddr.Base, site vaddr.In) (vaddr.In, bool) {
	switch {
	case len(data) < int(f.Size()):
		return 0, false
	case f.IsRelative():
		target := vaddr.In(f.origin(uint32(site)) + uint32(signedField(data, uint8(f.Size()))))
		return target, target < vaddr.Limit
	case f == Abs64:
		return base.In(binary.LittleEndian.Uint64(data))
	}
	return base.In(uint64(binary.LittleEndian.Uint32(data)))
}

// Value returns the number that the field at site must hold to lead to target.
func (f Field) Value(base vaddr.Base, site, target vaddr.Out) uint64 {
	if f.IsRelative() {
		return uint64(int32(uint32(target) - f.origin(uint32(site))))
	}
	return vaddr.Virtual(base, target)
}

// Write makes the field that starts data, and lies at site, lead to target.
func (f Field) Write(data []byte, base vaddr.Base, site, target vaddr.Out) {
	switch value := f.Value(base, site, target); f {
	case Abs64:
		binary.LittleEndian.PutUint64(data, value)
	case Rel8:
		data[0] = shortRel(int32(value))
	default:
		binary.LittleEndian.PutUint32(data, uint32(value))
	}
}

// Clear fills the relative field that starts data with zeros.
func (f Field) Clear(data []byte) {
	if f == Rel8 {
		data[0] = 0
	} else {
		binary.LittleEndian.PutUint32(data, 0)
	}
}

// Operand is a field of an instruction, with the address that it holds.
type Operand struct {
	Site, Target vaddr.In
	Field        Field
}

// RelativeOperand returns the memory operand of the RIP-relative instruction at addr.
func (i *Inst) RelativeOperand(code []byte, addr vaddr.In) Operand {
	after := Field(i.Len-i.DispOff-4) << encodingBits
	return Operand{addr + vaddr.In(i.DispOff), addr + vaddr.In(i.Len) + vaddr.In(i.Disp(code)), Rel32 | after}
}

// BranchOperand returns the target field of the direct branch at addr.
func (i *Inst) BranchOperand(code []byte, addr vaddr.In) Operand {
	field := Rel32
	if i.ImmSize < 4 {
		field = Rel8
	}
	return Operand{addr + vaddr.In(i.ImmOff), addr + vaddr.In(i.Len) + vaddr.In(i.Imm(code)), field}
}

// MayHoldAbsolute reports whether the instruction has a displacement, and an immediate, that could be an absolute address.
func (i *Inst) MayHoldAbsolute() (displacement, immediate bool) {
	return i.DispSize >= 4 && !i.RIPRelative(), i.ImmSize >= 4
}

// HasWideField is a quicker test that holds whenever MayHoldAbsolute finds either.
func (i *Inst) HasWideField() bool { return i.DispSize|i.ImmSize >= 4 }

// IsShortBranch reports whether a direct branch reaches only the code around it.
func (i *Inst) IsShortBranch() bool { return i.ImmSize == 1 }

// AbsoluteOperand takes a displacement or an immediate of four or eight bytes, which starts data, for an address.
// It reports false if that lies outside any image at base. Writing the target back changes nothing, even then.
func AbsoluteOperand(data []byte, size uint8, base vaddr.Base, site vaddr.In) (Operand, bool) {
	field := Abs32
	if size == 8 {
		if target, ok := Abs64.Read(data, base, site); ok {
			return Operand{site, target, Abs64}, true
		}
		field = tagged64
	}
	target, ok := field.Read(data, base, site)
	return Operand{site, target, field}, ok
}

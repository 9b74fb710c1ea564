// Package a64 is the verifier's own reader of AArch64 code. It says what an instruction does (word.go, registers.go
// and dispatch.go), and follows values through a function (graph.go and walk.go). It has no rule of a rewrite.
//
// The encodings are those of the Arm Architecture Reference Manual, "A64 instruction set encoding".
package a64

import "encoding/binary"

// Word is an instruction.
type Word uint32

// Size is that of every instruction, and PageSize that of what an adrp gives the address of.
const Size, PageSize = 4, 4096

// Whole instructions.
const (
	Nop         Word = 0xd503201f
	CallPad     Word = 0xd503245f // bti c
	PlainReturn Word = 0xd65f03c0
)

// At returns the word that starts code, or 0 if there is none, which traps.
func At(code []byte) Word {
	if len(code) < Size {
		return 0
	}
	return Word(binary.LittleEndian.Uint32(code))
}

// After returns the word that comes n words after the first of code.
func After(code []byte, n int) Word { return At(code[min(n*Size, len(code)):]) }

// field returns the bits from high down to low, as the manual numbers them.
func (w Word) field(high, low uint) uint32 { return uint32(w) << (31 - high) >> (31 - high + low) }

func (w Word) signedField(high, low uint) int32 { return int32(w) << (31 - high) >> (31 - high + low) }

func (w Word) has(bit uint) bool { return w>>bit&1 != 0 }

// Flow says where execution goes after an instruction.
type Flow uint8

// The flows. Odd is for a word that is no instruction, or that may depend on its place in a way that no rewrite can keep.
const (
	Next Flow = iota
	Call
	IndirectCall
	CondJump
	Odd
	Jump
	IndirectJump
	Return
	Trap
)

// Stops reports whether the next instruction is not run next.
func (f Flow) Stops() bool { return f >= Jump }

// IsCall reports whether the flow is that of either kind of call.
func (f Flow) IsCall() bool { return f == Call || f == IndirectCall }

// IsSimple reports whether the top byte alone shows that the instruction runs on, does the same at
// any address and after any other, and is no exclusive access. That is so of most.
func (w Word) IsSimple() bool { return simple[w>>24] }

var simple = func() (table [256]bool) {
	for top := range table {
		w := Word(top) << 24
		_, isRelative := w.distanceBits()
		table[top] = w.Flow() == Next && !isRelative && !w.isControl() && w&0x3e000000 != 0x08000000 && top != 0x9b && top != 0xda && top != 0xf3
	}
	return table
}()

func (w Word) isControl() bool { return w.field(28, 26) == 0b101 }

// Flow returns the instruction's.
func (w Word) Flow() Flow {
	switch group := w.field(28, 25); {
	case w.isControl():
		return w.controlFlow()
	case w>>16 == 0:
		return Trap
	case group == 1, group == 3, group == 0 && !w.has(31):
		return Odd
	case w&0xff800000 == 0xf3800000, w&0xffff8000 == 0xdac18000: // a signature that is made from the program counter
		return Odd
	}
	return Next
}

func (w Word) controlFlow() Flow {
	const pacM, always = 0xd50324ff, 7
	switch top := w >> 24; {
	case top&0xfc == 0x14:
		return Jump
	case top&0xfc == 0x94:
		return Call
	case top&0x7c == 0x34, top == 0x54 && w.field(3, 1) != always:
		return CondJump
	case top == 0xd5 && !w.has(23) && w != pacM, top == 0xd4 && w.field(23, 21) == 0:
		return Next
	case top == 0xd4:
		return Trap
	case top&0xfe == 0xd6 && w.field(23, 16) == 0x1f:
		return IndirectJump
	case top&0xfe == 0xd6 && w.field(23, 16) == 0x3f:
		return IndirectCall
	case w&^(31<<5) == 0xd65f0000, w|1<<10 == 0xd65f0fff:
		return Return
	}
	return Odd
}

// distanceBits returns the bits that hold a distance from the instruction.
func (w Word) distanceBits() (bits Word, isRelative bool) {
	switch top := w >> 24; {
	case top&0x7c == 0x14: // b, bl
		return 0x03ffffff, true
	case top&0x1f == 0x10: // adr, adrp
		return 0x60ffffe0, true
	case top == 0x54, top&0x7e == 0x34, w.IsLiteralLoad():
		return 0x00ffffe0, true
	case top&0x7e == 0x36: // tbz, tbnz
		return 0x0007ffe0, true
	case top&0x7e == 0x74: // compare and branch
		return 0x00003fe0, true
	}
	return 0, false
}

// IsRelative reports whether the instruction holds an address as a distance from itself.
func (w Word) IsRelative() bool {
	_, isRelative := w.distanceBits()
	return isRelative
}

// IsDirectBranch matches b, bl, b.cond, cbz, cbnz, tbz and tbnz.
func (w Word) IsDirectBranch() bool {
	return w>>24&0x5c == 0x14 || w>>24 == 0x54 && w.Flow() == CondJump
}

// WithoutDistance returns the instruction with zeros for such a distance.
func (w Word) WithoutDistance() Word {
	bits, _ := w.distanceBits()
	return w &^ bits
}

// Target returns the address that a relative instruction at addr holds. An image is much smaller than 4 GiB, but an
// adrp reaches that far either way. So one that leads 2 GiB or further gives Nowhere, and not an address that has wrapped around.
func Target[P ~uint32](w Word, addr P) P {
	bits, _ := w.distanceBits()
	switch distance := w.signedField(23, 5)<<2 | int32(w.field(30, 29)); {
	case w.IsADR():
		return addr + P(distance)
	case w.IsADRP() && distance<<12>>12 != distance:
		return Nowhere
	case w.IsADRP():
		return addr&^(PageSize-1) + P(distance<<12)
	case bits == 0x03ffffff:
		return addr + P(w.signedField(25, 0)*Size)
	case bits == 0x00ffffe0:
		return addr + P(w.signedField(23, 5)*Size)
	case bits == 0x0007ffe0:
		return addr + P(w.signedField(18, 5)*Size)
	}
	return addr + P(w.signedField(13, 5)*Size)
}

// Nowhere is a page that no image has.
const Nowhere = 0xc0000000

// Condition returns what a conditional jump tests. The lowest bit negates it.
func (w Word) Condition() uint32 {
	rest := uint32(w.WithoutDistance())
	if w>>24 == 0x54 {
		return rest
	}
	// The bit for the sense and the lowest of the register change places.
	return rest&^(1<<24|1) | rest&1<<24 | w.field(24, 24)
}

// IsADR matches adr.
func (w Word) IsADR() bool { return w&0x9f000000 == 0x10000000 }

// IsADRP matches adrp.
func (w Word) IsADRP() bool { return w&0x9f000000 == 0x90000000 }

// IsLiteralLoad matches the loads and the prefetch that hold their address.
func (w Word) IsLiteralLoad() bool { return w&0x3b000000 == 0x18000000 }

// IsAtPageEnd reports whether addr is that of one of the last two words of a page.
func IsAtPageEnd[P ~uint32](addr P) bool { return addr%PageSize >= PageSize-2*Size }

// LoadsPage matches an adrp, and the adr that a linker makes of one at the end of a page.
func LoadsPage[P ~uint32](w Word, addr P) bool {
	return w.IsADRP() || w.IsADR() && IsAtPageEnd(addr) && Target(w, addr)%PageSize == 0
}

const offsetBits = 0xfff << 10

// AddsOffset matches the 64-bit add of a constant below a page's size.
func (w Word) AddsOffset() bool { return w&0xffc00000 == 0x91000000 }

// AccessesAtOffset matches the loads and stores with an unsigned, scaled offset.
func (w Word) AccessesAtOffset() bool { return w&0x3b000000 == 0x39000000 }

// Offset returns what either of those adds to its base. Only they can hold the low half of an address.
func (w Word) Offset() (offset uint32, ok bool) {
	if w.AccessesAtOffset() {
		return w.field(21, 10) * w.accessSize(), true
	}
	return w.field(21, 10), w.AddsOffset()
}

// DiffersAtMostInOffset reports whether both are the same instruction with an Offset, apart from that.
func (w Word) DiffersAtMostInOffset(other Word) bool {
	_, ok := w.Offset()
	return ok && (w^other)&^offsetBits == 0
}

// CompletesPage returns the address that the two instructions at addr put into one register, as adrp and add.
func CompletesPage[P ~uint32](code []byte, addr P) (r Reg, target P, ok bool) {
	page, add := At(code), After(code, 1)
	offset, _ := add.Offset()
	return page.Rd(), Target(page, addr) + P(offset), page.IsADRP() && add.AddsOffset() && page.Rd() != SP && add.Rd() == page.Rd() && add.Rn() == page.Rd()
}

// LoadsLike reports whether the instruction loads what a literal load does, through the register that it loads.
func (w Word) LoadsLike(literal Word) bool {
	const prefetch = 3
	kind, r := literal.field(31, 30), Word(literal.Rd())
	return !literal.has(26) && kind != prefetch && w&^offsetBits == [...]Word{0xb9400000, 0xf9400000, 0xb9800000}[kind]|r<<5|r
}

// IsBTI matches the four forms of bti.
func (w Word) IsBTI() bool { return w&^0xc0 == 0xd503241f }

// SignsReturnAddress matches paciasp and pacibsp.
func (w Word) SignsReturnAddress() bool { return w&^0x40 == 0xd503233f }

// TakesCalls reports whether blr may lead to the instruction where the processor checks that.
func (w Word) TakesCalls() bool { return w.IsBTI() && w.has(6) || w.SignsReturnAddress() }

// TakesJumps is the same for br. One through x16 or x17 may also lead to what TakesCalls.
func (w Word) TakesJumps() bool { return w.IsBTI() && w.has(7) }

// IsFiller matches the traps that GNU ld, lld and mold put between functions.
func (w Word) IsFiller() bool { return w == 0 || w == 0xd4d4d4d4 || w == 0xd4207d00 }

// StopsSpeculation matches dsb sy, isb and sb.
func (w Word) StopsSpeculation() bool { return w == 0xd5033f9f || w == 0xd5033fdf || w == 0xd50330ff }

// IsMemoryAccess matches all loads and stores but those of SVE and SME.
func (w Word) IsMemoryAccess() bool { return w&0x0a000000 == 0x08000000 }

// IsExclusive matches ldxr, stxr and their variants. A pair with a clear top bit is casp.
func (w Word) IsExclusive() bool {
	return w&0x3f800000 == 0x08000000 && (w.has(31) || !w.has(21)) || w&0xbfa00000 == 0x89000000
}

// OpensExclusive matches the loads among them.
func (w Word) OpensExclusive() bool { return w.IsExclusive() && w.has(22) }

// ClearsExclusive matches clrex.
func (w Word) ClearsExclusive() bool { return w&^0xf00 == 0xd503305f }

// MultipliesAndAdds matches madd, msub and their long forms, with a 64-bit result and a register to add to.
func (w Word) MultipliesAndAdds() bool {
	return w>>24 == 0x9b && w.field(14, 10) != 31 && (w.field(22, 21) == 1 || w.field(23, 21) == 0)
}

// IsMove matches mov between two 64-bit general registers.
func (w Word) IsMove() bool { return w&0xffe0ffe0 == 0xaa0003e0 && w.Rm() != SP && w.Rd() != SP }

// Selects matches csel of 64 bits.
func (w Word) Selects() bool { return w&0xffe00c00 == 0x9a800000 }

// IsSum matches add and sub in all their 64-bit forms, unless they set the flags.
func (w Word) IsSum() bool { return w&0xbf800000 == 0x91000000 || w&0xbf000000 == 0x8b000000 }

// Addend returns what a sum with a constant adds.
func (w Word) Addend() (addend uint32, ok bool) {
	if addend = w.field(21, 10) << (12 * w.field(22, 22)); w.has(30) {
		addend = -addend
	}
	return addend, w&0xbf800000 == 0x91000000
}

// Mixes matches orr and eor of two 64-bit registers.
func (w Word) Mixes() bool { return (w>>24 == 0xaa || w>>24 == 0xca) && w.Rn() != SP }

// Subtracts matches sub of two 64-bit registers.
func (w Word) Subtracts() bool { return w>>24 == 0xcb }

// Compares matches cmp of two 64-bit registers.
func (w Word) Compares() bool { return w>>24 == 0xeb && w.Rd() == SP }

// TestsOrder matches a jump, a selection or a conditional comparison on "lower" or "higher".
func (w Word) TestsOrder() bool {
	const carry, higher = 1, 4
	code := w.field(15, 13)
	if w>>24 == 0x54 {
		code = w.field(3, 1)
	} else if w&0x3fe00800 != 0x1a800000 && w&0x3fe00000 != 0x3a400000 {
		return false
	}
	return code == carry || code == higher
}

// LoadsWord matches a load of one 64-bit register from a literal or at an offset.
func (w Word) LoadsWord() bool { return w>>24 == 0x58 || w&0xffc00000 == 0xf9400000 }

// LoadsWordAt matches a load of the 64 bits that a register points to.
func (w Word) LoadsWordAt(base Reg) bool { return w&0xfffffc00 == 0xf9400000 && w.Rn() == base }

// InsertsPiece matches a movk to a 64-bit register.
func (w Word) InsertsPiece() bool { return w&0xff800000 == 0xf2800000 }

// InsertsUpperPiece matches such a one that leaves the low half alone.
func (w Word) InsertsUpperPiece() bool { return w.InsertsPiece() && w.has(22) }

// LowHalf returns the low 32 bits that a movz or movk and a later movk set, if each sets 16 of them.
func LowHalf(first, last Word) (value uint32, ok bool) {
	piece := func(w Word) uint32 { return w.field(20, 5) << (16 * w.field(22, 21)) }
	return piece(first) | piece(last), first&0xdfc00000 == 0xd2800000 && !last.has(22) && first.has(21) != last.has(21)
}

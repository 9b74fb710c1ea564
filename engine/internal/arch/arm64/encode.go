package arm64

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// The fields.
var (
	// branchField is that of b and bl.
	branchField = arch.Bits.With(0)
	// pageField is that of adrp, and pageOffsetField that of the add, load or store that completes the address.
	pageField       = arch.Bits.With(1)
	pageOffsetField = arch.Bits.With(2)
)

const (
	// nearbyField is that of a conditional jump, an adr or a literal load.
	nearbyField = arch.ShortBits
	// pairField is an adrp with the other half straight after it. It may be a NOP and an adr until it is written.
	pairField = arch.PairBits
)

// The opcodes that are encoded anew.
const (
	opB, opBL, opADRP, opAddImmediate, opAddRegister Inst = 0x14000000, 0x94000000, 0x90000000, 0x91000000, 0x8b000000
)

func appendInsts(out []byte, insts ...Inst) []byte {
	for _, inst := range insts {
		out = binary.LittleEndian.AppendUint32(out, uint32(inst))
	}
	return out
}

// withRegisters fills in the usual three places.
func (i Inst) withRegisters(d, n, m Reg) Inst { return i | Inst(d) | Inst(n)<<5 | Inst(m)<<16 }

// words encodes a branch's distance in so many bits. It panics on one that does not fit, so that a bug can't become a wrong binary.
func words(distance int32, bits uint) Inst {
	if !reaches(distance, bits) || distance%instSize != 0 {
		panic("arm64: branch out of range")
	}
	return Inst(distance/instSize) & (1<<bits - 1)
}

func reaches(distance int32, bits uint) bool { return -2<<bits <= distance && distance < 2<<bits }

func distanceBits(c arch.Cond) uint {
	if c&condKind == onBit {
		return 14
	}
	return 19
}

func (isa) ShortJumpReaches(distance int32, isConditional bool, c arch.Cond) bool {
	return !isConditional || reaches(distance, distanceBits(c))
}

func (isa) AppendJump(out []byte, distance int32, _ uint8) []byte {
	return appendInsts(out, opB|words(distance, 26))
}

// AppendCondJump has only the short size.
func (isa) AppendCondJump(out []byte, c arch.Cond, distance int32, _ uint8) []byte {
	return appendInsts(out, condJump(c, distance))
}

func condJump(c arch.Cond, distance int32) Inst {
	inst, fields := words(distance, distanceBits(c))<<5, Inst(c)
	register := fields>>1&31 | fields&1<<24 | fields>>11&1<<31
	switch c & condKind {
	case onZero:
		return inst | 0x34000000 | register
	case onBit:
		return inst | 0x36000000 | register | fields>>6&31<<19
	}
	return inst | 0x54000000 | fields>>14<<4 | fields&15
}

func (isa) AppendCall(out []byte) []byte { return appendInsts(out, opBL) }

func (isa) AppendJumpAsCall(out, jump []byte) []byte { return appendInsts(out, instAt(jump)|1<<21) }

func (isa) AppendNops(out []byte, n int) []byte {
	for range n / instSize {
		out = appendInsts(out, nop)
	}
	return out
}

// SecondArgument rounds target up to a page, as there is room for only one instruction.
func (isa) SecondArgument(addr, target vaddr.Out) []byte {
	return appendInsts(nil, loadPage(1, addr, target+pageSize-1))
}

func (isa) WriteBits(f arch.Field, data []byte, site, target vaddr.Out) {
	switch inst := instAt(data); f {
	case branchField:
		appendInsts(data[:0], inst&0xfc000000|words(int32(target-site), 26))
	case pageField:
		appendInsts(data[:0], loadPage(inst.rd(), site, target))
	case pageOffsetField:
		appendInsts(data[:0], inst.withPageOffset(target))
	case pairField:
		second := instAt(data[instSize:])
		if second.isADR() {
			second = opAddImmediate.withRegisters(second.rd(), second.rd(), 0)
		}
		appendInsts(data[:0], loadPage(second.rn(), site, target), second.withPageOffset(target))
	case arch.Implied:
	default:
		panic("arm64: a field that does not reach was copied")
	}
}

// loadPage returns the adrp at site. The image's base is a multiple of a page, and its size less than the reach.
func loadPage(r Reg, site, target vaddr.Out) Inst {
	pages := Inst(int32(target&^(pageSize-1)-site&^(pageSize-1)) / pageSize)
	return opADRP | pages&3<<29 | pages>>2&0x7ffff<<5 | Inst(r)
}

func (i Inst) withPageOffset(target vaddr.Out) Inst {
	offset := Inst(target % pageSize)
	if i.hasPageOffset() {
		if offset&(1<<i.scale()-1) != 0 {
			panic("arm64: the target of a load or store has lost its alignment")
		}
		offset >>= i.scale()
	}
	return i&^(0xfff<<10) | offset<<10
}

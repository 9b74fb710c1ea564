package amd64

import (
	"bytes"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Sizes and bytes of the instructions that are encoded anew.
const (
	ShortJumpSize    = 2 // conditional or not
	NearJumpSize     = 5
	NearCondJumpSize = 6
	TrapByte         = 0xcc
	MaxInstSize      = 15
)

func (isa) AppendJump(b []byte, distance int32, size uint8) []byte {
	return AppendJump(b, distance-int32(size), size == ShortJumpSize)
}

func (isa) AppendCondJump(b []byte, c Cond, distance int32, size uint8) []byte {
	return AppendCondJump(b, c, distance-int32(size), size == ShortJumpSize)
}

func (isa) ShortJumpReaches(distance int32, _ bool, _ Cond) bool {
	return distance-ShortJumpSize == int32(int8(distance-ShortJumpSize))
}

// WriteBits is never called, as all fields are plain numbers.
func (isa) WriteBits(arch.Field, []byte, vaddr.Out, vaddr.Out) { panic("amd64: no field is bits") }

// AppendJump appends a jump by rel bytes, counted from its end. If short, rel must fit a signed byte.
func AppendJump(b []byte, rel int32, short bool) []byte {
	if short {
		return append(b, 0xeb, shortRel(rel))
	}
	return binary.LittleEndian.AppendUint32(append(b, 0xe9), uint32(rel))
}

// AppendCondJump is AppendJump for a jump that is taken if c holds.
func AppendCondJump(b []byte, c Cond, rel int32, short bool) []byte {
	if short {
		return append(b, 0x70|byte(c), shortRel(rel))
	}
	return binary.LittleEndian.AppendUint32(append(b, 0x0f, 0x80|byte(c)), uint32(rel))
}

// shortRel panics on a distance that does not fit, so that a bug in branch relaxation can't become a wrong binary.
func shortRel(rel int32) byte {
	if int32(int8(rel)) != rel {
		panic("amd64: short jump out of range")
	}
	return byte(rel)
}

// nops holds a NOP of each size. Longer ones need more than three prefixes, which some processors decode slowly.
var nops = [...]string{
	1:  "\x90",
	2:  "\x66\x90",
	3:  "\x0f\x1f\x00",
	4:  "\x0f\x1f\x40\x00",
	5:  "\x0f\x1f\x44\x00\x00",
	6:  "\x66\x0f\x1f\x44\x00\x00",
	7:  "\x0f\x1f\x80\x00\x00\x00\x00",
	8:  "\x0f\x1f\x84\x00\x00\x00\x00\x00",
	9:  "\x66\x0f\x1f\x84\x00\x00\x00\x00\x00",
	10: "\x66\x2e\x0f\x1f\x84\x00\x00\x00\x00\x00",
	11: "\x66\x66\x2e\x0f\x1f\x84\x00\x00\x00\x00\x00",
}

// AppendNops appends n bytes of NOPs, in as few instructions as it can.
func (isa) AppendNops(b []byte, n int) []byte {
	for n > 0 {
		size := min(n, len(nops)-1)
		b = append(b, nops[size]...)
		n -= size
	}
	return b
}

// CallSize is the length of what AppendCall writes. The target is in its last four bytes.
const CallSize = 5

// AppendCall appends a direct call whose target is still to be filled in.
func (isa) AppendCall(b []byte) []byte { return append(b, 0xe8, 0, 0, 0, 0) }

// AppendJumpAsCall appends the call that has the operand of jump, which is one indirect jump.
func (isa) AppendJumpAsCall(b, jump []byte) []byte {
	const opcode, jumpDigit, callDigit = 0xff, 4, 2
	b = append(b, jump...)
	b[len(b)-len(jump)+bytes.IndexByte(jump, opcode)+1] ^= (jumpDigit ^ callDigit) << 3
	return b
}

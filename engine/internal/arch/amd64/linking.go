package amd64

import (
	"encoding/binary"
	"math"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// LongestEntryPatch is the most that a mock or a tracer writes over a function's entry. `movabs; jmp *%rax`
// is 12 bytes, and `jmp *0(%rip)` with its address is 14, which may be stored as two whole words.
const LongestEntryPatch = 16

// BranchField is the field of a near jump or call, and ProbeField that of a [Link].
const BranchField, ProbeField = Rel32, Rel32

// BranchSite returns where the field starts in the near jump or call that ends at end.
func BranchSite[P vaddr.Offset | vaddr.In](end P) P { return end - 4 }

// ShortJumpReaches reports whether a short jump can go so many bytes from its own end.
func ShortJumpReaches(distance int32) bool { return distance == int32(int8(distance)) }

// ShortJumpReach returns the lowest and the highest target of a short jump at addr.
func ShortJumpReach(addr vaddr.In) (lowest, highest vaddr.In) {
	end := int(addr) + ShortJumpSize
	return vaddr.In(max(0, end+math.MinInt8)), vaddr.In(end + math.MaxInt8)
}

// AppendJumpTo fills size bytes at from with a jump to an address, and then traps. The jump is short only if a near one does not fit.
func AppendJumpTo(out []byte, from, to vaddr.Out, size int) []byte {
	end, length := len(out)+size, uint32(NearJumpSize)
	if size < NearJumpSize {
		length = ShortJumpSize
	}
	out = AppendJump(out, int32(to-vaddr.Add(from, length)), length == ShortJumpSize)
	for len(out) < end {
		out = append(out, TrapByte)
	}
	return out
}

// AppendTableEntry appends an entry of the jump table that starts at table.
// One of four bytes counts from there, and one of eight is a pointer.
func AppendTableEntry(out []byte, size uint32, base vaddr.Base, table, target vaddr.Out) []byte {
	if size == RelativeEntrySize {
		return binary.LittleEndian.AppendUint32(out, uint32(target-table))
	}
	return binary.LittleEndian.AppendUint64(out, vaddr.Virtual(base, target))
}

// These start the three instructions of one size with which a linker leaves an address in %rsi.
const (
	leaRSI, loadRSI, setRSI = "\x48\x8d\x35", "\x48\x8b\x35", "\x48\xc7\xc6"
	secondArgumentSize      = 7
)

// FindSecondArgument returns the offset of the only instruction in code that puts an address into a call's second argument.
func FindSecondArgument(code []byte) (offset uint32, ok bool) {
	var inst Inst
	count := 0
	for at := 0; Decode(code[at:], &inst); at += int(inst.Len) {
		if start := string(code[at:][:min(int(inst.Len), len(leaRSI))]); start == leaRSI || start == loadRSI || start == setRSI {
			offset, count = uint32(at), count+1
		}
	}
	return offset, count == 1
}

// SecondArgument returns what replaces that instruction at addr, so that the argument is target.
func SecondArgument(addr, target vaddr.Out) []byte {
	return binary.LittleEndian.AppendUint32([]byte(leaRSI), uint32(target-(addr+secondArgumentSize)))
}

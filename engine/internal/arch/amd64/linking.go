package amd64

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// These start the three instructions of one size with which a linker leaves an address in %rsi.
const (
	leaRSI, loadRSI, setRSI = "\x48\x8d\x35", "\x48\x8b\x35", "\x48\xc7\xc6"
	secondArgumentSize      = 7
)

// FindSecondArgument returns the offset of the only instruction in code that puts an address into a call's second argument.
func (isa) FindSecondArgument(code []byte) (offset uint32, ok bool) {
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
func (isa) SecondArgument(addr, target vaddr.Out) []byte {
	return binary.LittleEndian.AppendUint32([]byte(leaRSI), uint32(target-(addr+secondArgumentSize)))
}

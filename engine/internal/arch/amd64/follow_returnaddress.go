package amd64

import (
	"bytes"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch"
)

// ReturnAddress is Displaced, since it points into the caller and not at its entry.
func (isa) ReturnAddress() arch.Path { return arch.Path{Reg: RSP, Depth: 1, Displaced: true} }

// mayLoadReturnAddress is a quick test for whether a function reads its return address. It works out the frame's size from the
// prologue, and then searches the bytes for the load that __builtin_return_address compiles to. A pop at the entry counts too.
func mayLoadReturnAddress(code []byte) bool {
	const prologue = 12
	var inst Inst
	frame := int64(0)
	for n, at := 0, 0; n < prologue && Decode(code[at:], &inst) && inst.Flow == Next; n, at = n+1, at+int(inst.Len) {
		switch to, from := inst.operands(); {
		case inst.operation().kind == kindPop:
			return frame == 0
		case inst.operation().kind == kindPush:
			frame += 8
		case inst.operation().kind == kindSub && to == RSP:
			frame += inst.Imm(code[at:])
		case to == RBP && from == RSP:
			return hasLoad(code, []byte{8}, 0x45)
		}
	}
	const stackSIB = 0x24
	switch {
	case frame == 0:
		return hasLoad(code, []byte{stackSIB}, 0x04)
	case frame < 0x80:
		return hasLoad(code, []byte{stackSIB, byte(frame)}, 0x44)
	}
	return hasLoad(code, binary.LittleEndian.AppendUint32([]byte{stackSIB}, uint32(frame)), 0x84)
}

// hasLoad searches for the bytes of a load into any register: its opcode, a ModRM byte with the mode and rm fields, and the tail.
func hasLoad(code, tail []byte, modrm byte) bool {
	for from := 2; from < len(code); from++ {
		i := bytes.Index(code[from:], tail)
		if i < 0 {
			break
		}
		from += i
		if code[from-2] == 0x8b && code[from-1]&0xc7 == modrm {
			return true
		}
	}
	return false
}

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
		kind := inst.operation().kind
		if kind == kindPush {
			frame += 8
			continue
		}
		switch to, from := inst.operands(); {
		case kind == kindPop:
			return frame == 0
		case kind == kindSub && to == RSP:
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
	return hasLoad(code, []byte{stackSIB, byte(frame), byte(frame >> 8), byte(frame >> 16), byte(frame >> 24)}, 0x84)
}

// hasLoad searches for the bytes of a load into any register: its opcode, a ModRM byte with the mode and rm fields, and the tail.
func hasLoad(code, tail []byte, modrm byte) bool {
	const load, modeAndRM, ones = 0x8b, 0xc7, 0x0101010101010101
	startsLoad := func(code []byte) bool {
		return len(code) > 2 && code[0] == load && code[1]&modeAndRM == modrm && bytes.HasPrefix(code[2:], tail)
	}
	// Each of the bytes is common, so the first two and one of the tail's are compared at once, at eight places.
	last := min(len(tail)-1, 1)
	wantedModRM, wantedTail := uint64(modrm)*ones, uint64(tail[last])*ones
	for ; len(code) > 0; code = code[min(len(code), 8):] {
		if len(code) >= 3+8 {
			differs := binary.LittleEndian.Uint64(code) ^ load*ones
			differs |= binary.LittleEndian.Uint64(code[1:])&(modeAndRM*ones) ^ wantedModRM
			differs |= binary.LittleEndian.Uint64(code[2+last&1:]) ^ wantedTail
			if (differs-ones)&^differs&(0x80*ones) == 0 {
				continue
			}
		}
		for at := range min(len(code), 8) {
			if startsLoad(code[at:]) {
				return true
			}
		}
	}
	return false
}

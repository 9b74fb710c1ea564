package amd64

// ReturnAddress returns the path to a function's return address at its entry. It is Displaced, since it points into the caller and not at its entry.
func ReturnAddress() Path { return Path{Reg: RSP, Depth: 1, Displaced: true} }

// ReturnAddressLoad is a quick test for whether a function reads its return address: it matches the load that
// __builtin_return_address compiles to, in a function with a given prologue.
type ReturnAddressLoad struct {
	// PopsIt says that the function pops the address at its entry.
	PopsIt bool
	// tail holds the last size bytes of the load, from its opcode on, in the bits of mask.
	tail, mask uint64
	size       int
}

// FindReturnAddressLoad works out the frame's size from the prologue that starts code.
func FindReturnAddressLoad(code []byte) ReturnAddressLoad {
	const prologue, stackSIB = 12, 0x24
	load := func(modrm byte, size int, rest uint64) ReturnAddressLoad {
		const anyRegister = 0x38 << 8
		mask := (1<<(8*size) - 1) &^ uint64(anyRegister)
		return ReturnAddressLoad{tail: (0x8b | uint64(modrm)<<8 | rest<<16) & mask, mask: mask, size: size}
	}
	var inst Inst
	frame := int64(0)
	for n, at := 0, 0; n < prologue && Decode(code[at:], &inst) && inst.Flow == Next; n, at = n+1, at+int(inst.Len) {
		switch to, from := inst.operands(); {
		case inst.operation().kind == kindPop:
			return ReturnAddressLoad{PopsIt: frame == 0, tail: 1} // matches nothing
		case inst.operation().kind == kindPush:
			frame += 8
		case inst.operation().kind == kindSub && to == RSP:
			frame += inst.Imm(code[at:])
		case to == RBP && from == RSP:
			return load(0x45, 3, 8)
		}
	}
	switch {
	case frame == 0:
		return load(0x04, 3, stackSIB)
	case frame < 0x80:
		return load(0x44, 4, stackSIB|uint64(frame)<<8)
	}
	return load(0x84, 7, stackSIB|uint64(frame)<<8)
}

// Matches reports whether inst, which starts code, is that load.
func (l *ReturnAddressLoad) Matches(inst *Inst, code []byte) bool {
	// The first test almost never holds, so the processor predicts it well.
	return load(code, max(int(inst.Len)-l.size, 0))&l.mask == l.tail && inst.is(mapOneByte, 0x8b) && inst.modrm&0xc7 == uint8(l.tail>>8)
}

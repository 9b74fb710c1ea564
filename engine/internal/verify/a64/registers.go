package a64

// Reg is a general register. In a field of an instruction, 31 may also stand for zero.
type Reg uint8

// The registers that the ABI gives a role.
const (
	IP0, IP1   Reg = 16, 17
	FP, LR, SP Reg = 29, 30, 31
)

// Set has a bit for each register.
type Set uint32

// The sets of the procedure call standard.
const (
	Arguments Set = 0xff
	// Scratch is what a callee may change. A compiler that knows the callee counts on keeping all but AlwaysLost.
	Scratch    Set = 1<<19 - 1 | 1<<LR
	AlwaysLost Set = 3 | 1<<IP0 | 1<<IP1 | 1<<LR
)

// Has reports whether r is in the set.
func (s Set) Has(r Reg) bool { return s>>r&1 != 0 }

// orStack is the set for a field in which 31 is the stack pointer, and orZero for one in which it is zero.
func orStack(r Reg) Set { return 1 << r }
func orZero(r Reg) Set  { return 1 << r &^ (1 << SP) }

// Rd returns the field of the result, or of the register that is loaded or stored.
func (w Word) Rd() Reg { return Reg(w.field(4, 0)) }

// Rn returns the field of the first operand, or of the base.
func (w Word) Rn() Reg { return Reg(w.field(9, 5)) }

// Rm returns the field of the second operand, or of the index.
func (w Word) Rm() Reg { return Reg(w.field(20, 16)) }

func (w Word) ra() Reg { return Reg(w.field(14, 10)) }

// Access is a plain load or store of one register or two.
type Access struct {
	Base Reg
	// Data are the first Count of the registers, each of which takes Size bytes.
	Data        [2]Reg
	Count, Size int32
	// Offset is that of the first byte from the base.
	Offset                                            int32
	Loads, IsVector, IsPrefetch, HasIndex, WritesBack bool
}

func (w Word) accessSize() uint32 {
	if w.has(26) && w.has(23) {
		return 16
	}
	return 1 << w.field(31, 30)
}

// Access describes a plain load or store through a register.
func (w Word) Access() (a Access, ok bool) {
	const after, before = 1, 3
	a = Access{Base: w.Rn(), Data: [2]Reg{w.Rd(), w.ra()}, Count: 1, Size: int32(w.accessSize()), IsVector: w.has(26)}
	a.Loads = w.has(22) || w.has(23) && !a.IsVector
	var mode uint32
	switch {
	case w.AccessesAtOffset():
		a.Offset = int32(w.field(21, 10)) * a.Size
	case w&0x3b200000 == 0x38000000:
		a.Offset, mode = w.signedField(20, 12), w.field(11, 10)
	case w&0x3f200c00 == 0x19000000: // stlur, ldapur
		a.Offset = w.signedField(20, 12)
	case w&0x3b200c00 == 0x38200800:
		a.HasIndex = true
	case w&0x3a000000 == 0x28000000:
		a.Count, a.Loads, a.Size, mode = 2, w.has(22), 4<<w.field(31, 31), w.field(24, 23)
		if a.IsVector {
			a.Size = min(int32(4)<<w.field(31, 30), 16)
		}
		a.Offset = w.signedField(21, 15) * a.Size
	default:
		return a, false
	}
	a.IsPrefetch = a.Count == 1 && !a.IsVector && a.Size == 8 && w.has(23)
	if a.WritesBack = mode == after || mode == before; mode == after {
		a.Offset = 0
	}
	return a, true
}

// MovesWords reports whether the data are whole general registers.
func (a *Access) MovesWords() bool { return a.Size == 8 && !a.IsVector && !a.IsPrefetch }

// InFrame reports whether the access is to one place in the stack frame.
func (a *Access) InFrame() bool {
	return (a.Base == SP || a.Base == FP) && !a.HasIndex && !a.WritesBack
}

// Registers returns the general registers that the instruction itself reads and writes.
func (w Word) Registers() (reads, writes Set) {
	d, n, m := orZero(w.Rd()), orZero(w.Rn()), orZero(w.Rm())
	switch group := w.field(28, 25); {
	case w.IsMemoryAccess():
		return w.accessRegisters(d, m)
	case group>>1 == 0b100:
		return w.immediateRegisters(d, n, m)
	case group>>1 == 0b101:
		return w.controlRegisters(d, n, m)
	case group&7 == 0b101:
		return w.arithmeticRegisters(d, n, m)
	case group&7 == 0b111:
		return w.vectorRegisters(d, n)
	case group == 0b0010:
		return w.scalableRegisters(d, n, m)
	case group == 0 && w>>29 == 7: // SME's loads and stores
		return orStack(w.Rn()) | m, 0
	}
	return 0, 0
}

func (w Word) immediateRegisters(d, n, m Set) (reads, writes Set) {
	const move, keep, insert = 0b101, 3, 1
	switch kind, operation := w.field(25, 23), w.field(30, 29); {
	case kind == move && operation == keep:
		return d, d
	case kind < 0b010, kind == move:
		return 0, d
	case kind == 0b011 && w.has(22): // minimum and maximum
		return n, d
	case kind < 0b100 && w.has(29):
		return orStack(w.Rn()), d
	case kind < 0b100:
		return orStack(w.Rn()), orStack(w.Rd())
	case kind == 0b100 && operation != 3:
		return n, orStack(w.Rd())
	case kind == 0b110 && operation == insert:
		return n | d, d
	case kind == 0b111:
		return n | m, d
	}
	return n, d
}

func (w Word) arithmeticRegisters(d, n, m Set) (reads, writes Set) {
	switch kind := w.field(28, 21); {
	case kind&0xf9 == 0x59 && w.has(29): // a sum with an extended register
		return orStack(w.Rn()) | m, d
	case kind&0xf9 == 0x59, w&0xffe0fc00 == 0x9ac01000, w&0xbfe0e000 == 0x9a002000: // and irg, addpt
		return orStack(w.Rn()) | m, orStack(w.Rd())
	case kind == 0xd2 && w.has(11), kind == 0xd0 && w.has(29) && w.field(12, 10) != 0: // ccmp with a constant; rmif, setf
		return n, 0
	case kind == 0xd2:
		return n | m, 0
	case w&0xffff0000 == 0xdac10000 && w.field(14, 13) == 0: // signatures
		return d | orStack(w.Rn()), d
	case w&0xffff0000 == 0xdac10000:
		return d, d
	case kind == 0xd6 && w.has(30):
		return n, d
	case kind>>3 == 0x1b:
		return n | m | orZero(w.ra()), d
	}
	return n | m, d
}

func (w Word) accessRegisters(d, m Set) (reads, writes Set) {
	base := orStack(w.Rn())
	if a, ok := w.Access(); ok {
		if reads = base; a.HasIndex {
			reads |= m
		}
		if a.WritesBack {
			writes = base
		}
		switch data := d | orZero(a.Data[a.Count-1]); {
		case a.IsVector, a.IsPrefetch:
			return reads, writes
		case a.Loads:
			return reads, writes | data
		default:
			return reads | data, writes
		}
	}
	if w.IsExclusive() && w.has(21) {
		d |= orZero(w.ra())
	}
	switch {
	case w.IsLiteralLoad() && (w.has(26) || w>>30 == 3):
		return 0, 0
	case w.IsLiteralLoad():
		return 0, d
	case w&0x3e800000 == 0x0c800000: // vector structures, with the base written back
		return base | m, base
	case w.has(26):
		return base, 0
	case w.OpensExclusive(), w&0x3fe00000 == 0x08c00000: // ldar
		return base, d
	case w.IsExclusive():
		return base | d, m
	case w&0x3fe00000 == 0x08800000: // stlr
		return base | d, 0
	case w&0x3fa00000 == 0x08a00000: // cas
		return base | d | m, m
	case w&0xbfa00000 == 0x08200000: // casp
		return base | orZero(w.Rd()|1) | d | orZero(w.Rm()|1) | m, orZero(w.Rm()|1) | m
	case w&0x3f200c00 == 0x38200000: // the other atomics
		return base | m, d
	case w&0xff200400 == 0xf8200400: // ldraa, ldrab
		return base, d | base*Set(w.field(11, 11))
	case w&0xff200000 == 0xd9200000 && w.field(23, 22) == 1 && w.field(11, 10) == 0: // ldg
		return base | d, d
	case w&0xff200000 == 0xd9200000: // the other accesses to tags
		return base | d, base * Set(w.field(10, 10))
	}
	// What is left is rare. Copying and filling memory change all three.
	return base | d | m, base | d | m
}

func (w Word) controlRegisters(d, n, m Set) (reads, writes Set) {
	switch top := w >> 24; {
	case top&0x7c == 0x34: // tests of a register
		return d, 0
	case top&0x7e == 0x74:
		return d | m*Set(1-w.field(24, 24)), 0
	case top&0xfc == 0x94:
		return 0, 1 << LR
	case top&0xfe == 0xd6 && w.Flow() == IndirectCall:
		return n | orStack(w.Rd())*Set(top&1), 1 << LR
	case top&0xfe == 0xd6:
		return n | orStack(w.Rd())*Set(top&1), 0
	case w&0xffe00000 == 0xd4000000: // svc
		return 0, 1
	case w&0xfffff01f == 0xd503201f:
		return w.hintRegisters()
	case top == 0xd5 && w.has(21):
		return 0, d
	case top == 0xd5:
		return d, 0
	}
	return 0, 0
}

func (w Word) hintRegisters() (reads, writes Set) {
	const strip, checkFeatures = 7, 40
	switch number := w.field(11, 5); {
	case number == strip, number>>3 == 3:
		return 1 << LR, 1 << LR
	case number>>3 == 1:
		return 1<<IP0 | 1<<IP1, 1 << IP1
	case number == checkFeatures:
		return 1 << IP0, 1 << IP0
	}
	return 0, 0
}

func (w Word) vectorRegisters(d, n Set) (reads, writes Set) {
	switch operation := w.field(18, 16); {
	case w&0x7f000000 == 0x1e000000 && (!w.has(21) || w.field(15, 10) == 0): // conversions and fmov
		if operation == 2 || operation == 3 || operation == 7 {
			return n, 0
		}
		return 0, d
	case w&0xbfe0cc00 != 0x0e000c00:
		return 0, 0
	case w.has(13): // smov, umov
		return 0, d
	}
	return n, 0 // dup, ins
}

func (w Word) scalableRegisters(d, n, m Set) (reads, writes Set) {
	switch form := w.field(15, 13); {
	case w.has(31) && w.field(28, 25) == 2 && w.field(29, 29) == 1 && (form == 2 || form == 3 || !w.has(30) && (form == 0 || form == 6)) && w&0xffc00000 != 0xe5800000:
		return orStack(w.Rn()) | m, 0
	case w.has(31):
		return orStack(w.Rn()), 0
	case w&0xff20f000 == 0x04204000: // index
		return n*Set(w.field(10, 10)) | m*Set(w.field(11, 11)), 0
	case w&0xffa0f000 == 0x04205000: // addvl, addpl
		return orStack(w.Rm()), orStack(w.Rd())
	case w&0xffa0f000 == 0x04a05000, w&0xff30f800 == 0x0420e000, w&0xff3ee000 == 0x0520a000, w&0xff3fc000 == 0x25208000: // rdvl, cnt, last, cntp
		return 0, d
	case w&0xff20e000 == 0x0420e000, w&0xff3ee000 == 0x0530a000, w&0xff38f800 == 0x25288800: // inc, dec, clast, incp
		return d, d
	case w&0xff3ffc00 == 0x05203800, w&0xff3fe000 == 0x0528a000: // dup, cpy
		return orStack(w.Rn()), 0
	case w&0xff3ffc00 == 0x05243800: // insr
		return n, 0
	case w&0xff20c000 == 0x25200000: // while, cterm
		return n | m, 0
	}
	return 0, 0
}

package arm64

import "github.com/postlink/postlink/engine/internal/arch"

// Which class the next instruction has is too random for a branch predictor, so a loop that decodes each one spends
// most of its time on wrong guesses. The loops over all code look up the top bits in a table instead, and decode only
// the instructions that may concern them.

// form is what all instructions with the same top bits have in common.
type form struct {
	// d, n, a and m hold the registers that each of those fields may name.
	d, n, a, m arch.RegSet
	concerns   concerns
	// Unless hasOddShape is set, the shape is the bits in shapeBits. The loose one is those of it in looseBits, and looseClass.
	shapeBits, looseBits, looseClass uint32
	hasOddShape                      bool
	// flow is Next unless the form is a direct branch's. Its distance then has so many bits above it, and so many that are not its own.
	flow          arch.Flow
	above, unused uint8
}

// concerns is a set of general registers, in its low half, and of the things below. It errs towards too many.
type concerns uint64

const (
	allRegisters concerns = 1<<32 - 1
	// usesVectors stands for all the vector registers.
	usesVectors concerns = 1 << (iota + 31)
	// mayBranch is any flow but Next, and takesAddress an adr or an adrp.
	mayBranch
	takesAddress
	// isNotable is either of those, any role, and any other way to hold an address.
	isNotable

	// The tracker adds these from the listing: a direct jump inside the function, any flow but that or Next, and a block's last instruction.
	jumpsWithin
	leaves
	endsBlock
)

const formShift = 21

var forms = func() (table [1 << (32 - formShift)]form) {
	for top := range table {
		table[top] = formOf(Inst(top) << formShift)
	}
	return table
}()

func (i Inst) form() *form { return &forms[i>>formShift] }

// concerns includes all registers that the instruction reads or writes, and for a call those that it clobbers.
func (i Inst) concerns() concerns {
	f := i.form()
	return f.concerns | concerns(1<<i.rd()&f.d|1<<i.rn()&f.n|1<<i.ra()&f.a|1<<i.rm()&f.m)
}

// formOf returns the form of an instruction whose lower bits are zero.
func formOf(i Inst) form {
	f := form{shapeBits: uint32(i.shapeBits()), looseClass: i.looseShape(0), hasOddShape: i.isADR()}
	f.looseBits = i.looseShape(^uint32(0)) ^ f.looseClass
	// The registers of an instruction with 31 in every field show whether any field may name the stack pointer.
	named := ^only(sp)
	if reads, writes := (i | 0x1f83ff).registers(); (reads | writes).Has(sp) {
		named |= only(sp)
	}
	flow, _ := i.flow()
	switch {
	case flow == arch.Jump || flow == arch.Call:
		f.flow, f.above, f.unused = flow, 6, 32-26
	case i.isBitBranch():
		f.flow, f.above, f.unused = flow, 13, 32-14
	case flow == arch.CondJump:
		f.flow, f.above, f.unused = flow, 8, 32-19
	}
	switch class := i.class(); {
	case i.isADR(), i.isADRP():
		f.d, f.concerns = named, takesAddress|isNotable
	case class == dataImmediate && flow == arch.Next && i.bits(23, 3) == 5: // movz, movn, movk
		if f.d = named; i.isMoveKeep() {
			f.concerns = isNotable
		}
	case class == dataImmediate && flow == arch.Next && i.bits(23, 3) != 7:
		f.d, f.n = named, named
	case class == dataRegister && i.is(0x1f000000, 0x1b000000): // three sources
		f.d, f.n, f.a, f.m = named, named, named, named
	case class == dataRegister && !i.is(0x1fc00000, 0x1ac00000) && !i.is(0x1fe00000, 0x1a000000):
		f.d, f.n, f.m = named, named, named
	case class == loadOrStore:
		f.describeAccess(i)
	case class == floatOrVector:
		f.d, f.n, f.concerns = ^only(sp), ^arch.RegSet(0), usesVectors
	case flow == arch.Call:
		f.concerns = concerns(clobbered) | mayBranch | isNotable
	case i.isZeroBranch(), i.isBitBranch():
		f.d, f.concerns = named, mayBranch|isNotable
	case flow == arch.Jump, i.isFlagBranch():
		f.concerns = mayBranch | isNotable
	default:
		f.concerns, f.hasOddShape = allRegisters|usesVectors|mayBranch|isNotable, true
	}
	return f
}

func (f *form) describeAccess(i Inst) {
	a, isPlain := i.access()
	switch f.n = ^arch.RegSet(0); {
	case !isPlain: // or has an index register, which the top bits don't tell apart
		f.concerns = allRegisters | usesVectors
	case a.isVector:
		f.concerns = usesVectors
	case a.count == 2:
		f.d, f.a = ^only(sp), ^only(sp)
	default:
		f.d = ^only(sp)
	}
	if i.isLiteralLoad() || i.isExclusive() {
		f.concerns |= isNotable
	}
}

package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// This file says where a followed address is after one instruction, and how it was used.
//
//	add  x0, x0, :lo12:f     the address is in x0
//	str  x0, [sp, #8]        ... and in the word 8 bytes past sp
//	ldrb w1, [x0]            ReadsThrough: the program looks at the code of f

// follower is the state of one instruction's step.
type follower struct {
	file *elffile.File
	word Inst
	*arch.Step
	path arch.Path
	// before is the instruction that comes before, and after the code that follows.
	before Inst
	after  []byte
}

// apply fills in the step's paths and effect.
func (f *follower) apply() {
	f.Paths, f.Effect = f.Paths[:0], 0
	if f.move() {
		f.Paths = append(f.Paths, f.path)
	}
	f.Effect = f.Effect.On(f.path)
}

// move does the work of apply, and reports whether the value is also still at its old path.
func (f *follower) move() bool {
	p, word := f.path, f.word
	isField := p.Reg == arch.Immediate || p.Reg == arch.Displacement
	if f.Flow != arch.Next && !isField {
		if p.Displaced && p.Depth == 0 && p.Reg == orZero(word.rn()) && (f.Flow == arch.IndirectCall || f.Flow == arch.IndirectJump) {
			f.Effect |= arch.UsesOffset
		}
		return p.Reg < noReg || !f.Flow.IsCall()
	}
	_, writes := word.registers()
	kept := p.Reg < noReg && !writes.Has(p.Reg) || p.Reg >= arch.FirstVector
	d, n, m := orZero(word.rd()), orZero(word.rn()), orZero(word.rm())
	switch addend, isSum := word.immediateSum(); {
	case word.class() == loadOrStore && p.Reg != arch.Immediate:
		return f.followAccess() && kept
	case isField:
		f.put(d, p)
	case word.class() == floatOrVector:
		return f.followVector() && kept
	case word.class() == scalable:
		f.followScalable()
		return kept || !word.hasScalarResult()
	case word.isHint(), word.isPointerAuthentication(), word.isMoveKeep():
		return true
	case isSum && word.rn() == p.Reg:
		f.advance(writes.First(), p, addend, false)
	case word.isRegisterSum():
		f.followSum(d, n, m)
	case word.isConditionalCompare() && !word.bit(11):
		f.compare(n, m)
	case word.isMove() && m == p.Reg, word.isConditionalSelect() && (n == p.Reg || m == p.Reg):
		f.put(d, p)
	// Rounding to a page, or masking against speculation, leaves a pointer.
	case p.Depth == 0 && n == p.Reg && word.masksLowBits():
		f.advance(d, p, 0, true)
	case p.Depth == 0 && (n == p.Reg || m == p.Reg) && word.is(0xdf00fc00, 0x8a000000): // and, bic, orr
		f.put(d, p)
	}
	return kept
}

// masksLowBits matches an and with a 64-bit constant whose ones reach the top bit.
func (i Inst) masksLowBits() bool {
	rotation, ones := i.bits(16, 6), i.bits(10, 6)+1
	return i.is(0xffc00000, 0x92400000) && rotation != 0 && rotation <= ones
}

func (f *follower) followSum(d, n, m Reg) {
	p, word := f.path, f.word
	isScaled := word.bits(10, 3) != 0 || !word.bit(21) && word.bits(10, 6) != 0
	switch {
	case n != p.Reg && (m != p.Reg || isScaled):
	case !word.bit(30):
		f.advance(d, p, 0, true)
		// GCC may count a loop's index from 1, and reach back for the element.
		if isScaled && p.Depth > 0 {
			if back := reachBack(f.after, d); back > 0 {
				p.Reg = d
				f.advance(d, p, back, true)
			}
		}
	case word.bit(29) && !isRead(f.after, d):
		f.compare(n, m)
	default:
		f.note(arch.Subtracts, n)
	}
}

func (f *follower) compare(left, right Reg) {
	if f.path.Reg != left && f.path.Reg != right {
		return
	}
	if f.note(arch.Compares, left); f.Effect != 0 && testsOrder(f.after) {
		f.Effect |= arch.Orders
	}
}

// note records what an instruction does with the value, which is one of its two operands.
func (f *follower) note(effect arch.Effect, left Reg) {
	if f.path.Depth > 0 {
		return
	}
	if f.Effect |= effect; f.path.Reg != left {
		f.Effect |= arch.OnTheRight
	}
}

// isRead reports whether the next few words may read a register before they write it. Unoptimized code compares with a subtraction.
func isRead(code []byte, r Reg) bool {
	for word := range instsOf(code[:min(len(code), lookBack*instSize)]) {
		reads, writes := word.registers()
		if flow, _ := word.flow(); reads.Has(r) || writes.Has(r) || flow.IsCall() || flow == arch.Return {
			return reads.Has(r) || !writes.Has(r) && r <= lastArgument
		}
	}
	return false
}

// reachBack returns how far behind a register the first access through it starts, if one of the next few words is that.
func reachBack(code []byte, r Reg) int32 {
	const few = 4
	for word := range instsOf(code[:min(len(code), few*instSize)]) {
		if a, ok := word.access(); ok && a.base == r {
			return -a.offset
		}
	}
	return 0
}

// isIndexed reports whether the first of the next few words to read a pointer adds another register to it, as for an array's element.
func isIndexed(code []byte, pointer Reg) bool {
	const few = 4
	for word := range instsOf(code[:min(len(code), few*instSize)]) {
		if reads, _ := word.registers(); reads.Has(pointer) {
			a, isAccess := word.access()
			return isAccess && a.index != noReg || word.isRegisterSum() && !word.bit(30)
		}
	}
	return false
}

// testsOrder reports whether the flags of the comparison before code are used to tell less from greater.
func testsOrder(code []byte) bool {
	for word := range instsOf(code[:min(len(code), lookBack*instSize)]) {
		if c, tests := word.testedFlags(); tests && c&^1 != equal {
			return true
		}
		if flow, _ := word.flow(); word.setsFlags() && !word.isConditionalCompare() || flow != arch.Next && flow != arch.CondJump {
			break
		}
	}
	return false
}

// followAccess reports false if a store overwrites the value.
func (f *follower) followAccess() (kept bool) {
	p := f.path
	var a access
	switch {
	case a.describe(f.word):
	case f.word.isCopyOrFill():
		f.followCopyOrFill()
		return true
	case f.word.isStructureAccess():
		return f.followStructures()
	default:
		a = access{base: f.word.rn(), index: noReg, isLoad: f.word.bit(22)}
	}
	if p.Reg == arch.Displacement {
		a.base, a.offset = p.Reg, 0
	}
	isIndex := a.index == p.Reg && !a.scalesIndex && !f.indexesVtable(&a)
	// A negative offset from an entry leads to data before the function, such as a type's hash.
	if p.Depth == 0 && (a.base == p.Reg || isIndex) && (a.offset >= 0 || p.Displaced) {
		if f.Effect = arch.WritesThrough; a.isLoad {
			f.Effect = arch.ReadsThrough
		}
	}
	kept = true
	for n := range int32(a.count) {
		kept = f.followRegister(&a, a.regs[n], a.offset+n*int32(a.size)) && kept
	}
	if a.writesBack && a.base == p.Reg && kept {
		f.advance(a.base, p, a.change, false)
	}
	return kept
}

// isCopyOrFill matches the three steps of each of Armv8.8's cpy, cpyf, set and setg.
func (i Inst) isCopyOrFill() bool { return i.is(0xfb200c00, 0x19000400) }

func (f *follower) followCopyOrFill() {
	const fill = 3
	switch p := f.path; {
	case p.Depth > 0:
	case p.Reg == f.word.rd():
		f.Effect = arch.WritesThrough
	case p.Reg == f.word.rm() && f.word.bits(22, 2) != fill:
		f.Effect = arch.ReadsThrough
	}
}

// indexesVtable matches a call through a pointer to a member function, which may take the pointer for an offset into the vtable that it has just loaded.
func (f *follower) indexesVtable(a *access) bool {
	vtable, _ := f.before.access()
	return vtable.isLoad && vtable.regs[0] == a.base && a.isWord()
}

// followRegister is for the load or store of one register, at an offset from the base. An index counts as 0,
// so all the elements of an array are treated as its first. It reports false if the value is overwritten.
func (f *follower) followRegister(a *access, r Reg, offset int32) (kept bool) {
	p := f.path
	if a.isVector {
		r += arch.FirstVector
	}
	if a.base == p.Reg {
		f.Met |= p.Meets(int64(offset), int64(offset)+int64(a.size)-1)
	}
	into := p.Offsets[0] - offset
	holdsValue := p.Depth > 0 && a.base == p.Reg && 0 <= into && into < int32(a.size)
	switch {
	case a.size < 4:
	case a.isLoad && holdsValue && a.isVector:
		f.add(p.Loaded().Behind(r, int64(into)))
	case a.isLoad && holdsValue && into == 0:
		f.put(r, p.Loaded())
	case !a.isLoad && r == p.Reg && a.isVector:
		f.store(a, p.Loaded(), offset+p.Offsets[0])
	case !a.isLoad && r == p.Reg:
		f.store(a, p, offset)
	}
	if a.isLoad {
		return !a.isVector || r != p.Reg
	}
	return !holdsValue || a.index != noReg
}

// store follows a value into the stack frame, but not into other objects. Without types, their fields
// can't be told apart, and an address in one would seem to be used in every possible way.
func (f *follower) store(a *access, value arch.Path, offset int32) {
	if a.base == sp || a.base == fp {
		f.add(value.Behind(a.base, int64(offset-a.change)))
		return
	}
	if frame, start, ok := f.placeInFrame(a.base); ok {
		f.add(value.Behind(frame, int64(start+offset)))
		// A loop may go on to walk an array with the same register.
		walked, fits := value.Behind(a.base, int64(offset))
		walked.Stale = true
		f.add(walked, fits && 0 <= offset && offset <= arch.LargestOffset && !a.writesBack)
	}
	if value.Depth == 0 {
		f.Effect |= arch.Escapes
		f.Stored, _ = value.Behind(arch.Displacement, int64(offset-a.offset))
	}
}

// placeInFrame returns where a register points, if the instructions just before have set it to a place in the stack
// frame. GCC fills a local structure through such a register.
func (f *follower) placeInFrame(r Reg) (frame Reg, offset int32, ok bool) {
	word, _, written, _ := writerBefore(f.file, f.Addr, r)
	offset, ok = word.immediateSum()
	return word.rn(), offset, ok && (word.rn() == sp || word.rn() == fp) && !written.Has(word.rn())
}

func (f *follower) add(p arch.Path, ok bool) {
	if ok {
		f.Paths = append(f.Paths, p)
	}
}

// put records that the value is now reached from a register, by the loads in value.
func (f *follower) put(to Reg, value arch.Path) {
	if value.Reg != to {
		value.Reg, value.Age = to, 0
	}
	f.add(value, to != noReg)
}

// advance is put for a sum: of value's register, a constant, and if variable is set an unknown number.
func (f *follower) advance(to Reg, value arch.Path, constant int32, variable bool) {
	if f.Met |= value.Meets(int64(constant)-arch.LargestOffset, int64(constant)+arch.LargestOffset); to == sp || to == fp {
		f.Met |= value.Meets(0, arch.AnyOffset)
	}
	if value.Depth == 0 {
		value.Displaced = value.Displaced || constant != 0 || variable
	} else if value.Offsets[0] -= constant; to != sp && to != fp {
		// A loop may step past an element, and then reach back for its fields.
		reachesBack := to == value.Reg && value.Offsets[0] >= -arch.LargestOffset
		if value.Offsets[0] < 0 && !reachesBack || value.Offsets[0] > arch.LargestOffset {
			return
		}
		if inFrame(f.path) {
			if value.Stale = true; !variable && !isIndexed(f.after, to) {
				f.path.Age = arch.MaxAge
			}
		}
	}
	f.put(to, value)
}

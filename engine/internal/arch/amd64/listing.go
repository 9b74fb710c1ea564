package amd64

import (
	"math/bits"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Located is an instruction with its address and its offset in the file.
type Located struct {
	Inst
	Addr   vaddr.In
	Offset uint32
}

// End is the address after the instruction.
func (i *Located) End() vaddr.In { return vaddr.Add(i.Addr, uint32(i.Len)) }

// Stops reports whether execution never goes on with the next instruction.
func (i *Inst) Stops() bool {
	return i.Flow == Jump || i.Flow == IndirectJump || i.Flow == Return || i.Flow == Trap
}

// Listing holds the instructions of one function: those of its main range, and then those of any parts
// that the compiler split off. Its methods refer to an instruction by its position in Insts.
type Listing struct {
	// Image is the whole file.
	Image []byte
	base  vaddr.Base
	Insts []Located

	ranges []listedRange
	// starts lets Find work without a search. It has a word for every 32 bytes of the ranges.
	starts []startWord
	// These keep their memory from one function to the next.
	tracer tracer
	prover prover
}

// startWord has a bit for each byte at which an instruction starts, and the position of the first of those.
type startWord struct{ bits, first uint32 }

type listedRange struct {
	vaddr.InRange
	firstWord int
}

// Reset empties the listing for a function of the file, keeping its memory.
func (l *Listing) Reset(file *elffile.File) {
	l.base = file.Base
	l.Image, l.Insts, l.ranges, l.starts = file.Data, l.Insts[:0], l.ranges[:0], l.starts[:0]
}

// Append decodes one more range. It fails unless whole instructions fill it.
// The ranges after the first must come in address order.
func (l *Listing) Append(addr vaddr.In, offset, size uint32) bool {
	l.ranges = append(l.ranges, listedRange{vaddr.Sized(addr, size), len(l.starts)})
	l.starts = append(l.starts, make([]startWord, (size+31)/32)...)
	words := l.starts[len(l.starts)-int(size+31)/32:]
	insts, at := slices.Grow(l.Insts, int(size)/3), uint32(0)
	for at < size {
		insts = append(insts, Located{Addr: vaddr.Add(addr, at), Offset: offset + at})
		inst := &insts[len(insts)-1].Inst
		if !Decode(l.Image[offset+at:], inst) {
			return false
		}
		if inst.Flow == CondJump && inst.Len == ShortJumpSize && l.Image[offset+at+1] == 1 {
			joinSkippedLock(inst, l.Image[offset+at+ShortJumpSize:])
		}
		words[at/32].bits |= 1 << (at % 32)
		at += uint32(inst.Len)
	}
	position := len(l.Insts)
	for i := range words {
		words[i].first = uint32(position)
		position += bits.OnesCount32(words[i].bits)
	}
	l.Insts = insts
	return at == size
}

// joinSkippedLock handles glibc's `je 1f; lock; 1: cmpxchg`, which jumps into the middle of an instruction to
// skip its prefix. It makes the jump and that instruction count as one, so that they are copied together.
func joinSkippedLock(jump *Inst, next []byte) {
	const lock = 0xf0
	var locked Inst
	if Decode(next, &locked) && next[0] == lock && locked.Flow == Next {
		jump.Flow, jump.Len = Next, jump.Len+locked.Len
	}
}

// Find returns the position of the instruction that starts at addr, or -1,
// and whether addr lies in one of the ranges at all.
func (l *Listing) Find(addr vaddr.In) (position int, inside bool) {
	ranges := l.ranges
	if len(ranges) > 1 && !ranges[0].Has(addr) {
		ranges = ranges[1:]
		ranges = ranges[sort.Search(len(ranges), func(i int) bool { return ranges[i].End > addr }):]
	}
	if len(ranges) == 0 || !ranges[0].Has(addr) {
		return -1, false
	}
	at := vaddr.Distance(ranges[0].Start, addr)
	word, bit := l.starts[ranges[0].firstWord+int(at/32)], uint32(1)<<(at%32)
	if word.bits&bit == 0 {
		return -1, true
	}
	return int(word.first) + bits.OnesCount32(word.bits&(bit-1)), true
}

// holding returns the position of the instruction that holds the byte at addr, or -1.
func (l *Listing) holding(addr vaddr.In) int {
	for back := range vaddr.In(MaxInstSize) {
		if i, inside := l.Find(addr - back); i >= 0 || !inside {
			return i
		}
	}
	return -1
}

// Code returns the file's bytes from instruction i on.
func (l *Listing) Code(i int) []byte { return l.Image[l.Insts[i].Offset:] }

// BranchTarget returns where the direct branch i goes.
func (l *Listing) BranchTarget(i int) vaddr.In {
	return vaddr.Add(l.Insts[i].End(), uint32(l.Insts[i].Imm(l.Code(i))))
}

// follows reports whether execution can fall through to instruction i from the one before.
func (l *Listing) follows(i int) bool {
	return i > 0 && i < len(l.Insts) && l.Insts[i-1].End() == l.Insts[i].Addr && !l.Insts[i-1].Stops()
}

// relativeTarget returns the address of the RIP-relative operand of instruction i.
func (l *Listing) relativeTarget(i int) vaddr.In {
	return l.Insts[i].RelativeOperand(l.Code(i), l.Insts[i].Addr).Target
}

// absoluteField takes a field of instruction i for a virtual address. If it is none, the target is vaddr.Limit, where nothing lies.
func (l *Listing) absoluteField(i int, offset, size uint8) Operand {
	operand, ok := AbsoluteOperand(l.Code(i)[offset:], size, l.base, vaddr.Add(l.Insts[i].Addr, uint32(offset)))
	if !ok {
		operand.Target = vaddr.Limit
	}
	return operand
}

func (l *Listing) absoluteDisp(i int) Operand {
	return l.absoluteField(i, l.Insts[i].DispOff, l.Insts[i].DispSize)
}

func (l *Listing) absoluteImm(i int) Operand {
	return l.absoluteField(i, l.Insts[i].ImmOff, l.Insts[i].ImmSize)
}

package amd64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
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
func (i *Inst) Stops() bool { return i.Flow.Stops() }

// Listing is the arch.Decoder. Its methods refer to an instruction by its position in Insts.
type Listing struct {
	file  *elffile.File
	Insts []Located
	// plain gets its instructions only when they are asked for.
	plain arch.Listing

	// These keep their memory from one function to the next.
	scanner scanner
	cleared []byte
	tracer  tracer
	prover  prover
}

// Reset empties the listing, keeping its memory.
func (l *Listing) Reset() {
	l.Insts, l.plain.Insts = l.Insts[:0], l.plain.Insts[:0]
	l.plain.Reset()
}

// Append decodes one more range. It fails unless whole instructions fill it.
func (l *Listing) Append(r vaddr.InRange) bool {
	image, offset, size, starts := l.file.Data, l.file.Offset(r.Start), r.Size(), l.plain.Add(r)
	insts, at := slices.Grow(l.Insts, int(size)/3), uint32(0)
	for at < size {
		insts = append(insts, Located{})
		located := &insts[len(insts)-1]
		located.Addr, located.Offset = vaddr.Add(r.Start, at), offset+at
		inst := &located.Inst
		if !Decode(image[offset+at:], inst) {
			return false
		}
		if inst.Flow == CondJump && inst.Len == ShortJumpSize && image[offset+at+1] == 1 {
			joinSkippedLock(inst, image[offset+at+ShortJumpSize:])
		}
		starts.Mark(at)
		at += uint32(inst.Len)
	}
	starts.Number(len(l.Insts))
	l.Insts = insts
	return at == size
}

// Listing returns the instructions as the stages know them.
func (l *Listing) Listing() *arch.Listing {
	done := len(l.plain.Insts)
	l.plain.Insts = slices.Grow(l.plain.Insts, len(l.Insts)-done)[:len(l.Insts)]
	for i := done; i < len(l.Insts); i++ {
		l.Insts[i].describe(l.Code(i), l.Insts[i].Addr, &l.plain.Insts[i])
	}
	return &l.plain
}

// describe fills in what the stages know of the instruction at addr.
func (i *Inst) describe(code []byte, addr vaddr.In, plain *arch.Inst) {
	*plain = arch.Inst{Addr: addr, Len: i.Len, Flow: i.Flow}
	switch {
	case i.Flow != Next:
		if i.IsDirectBranch() {
			plain.Target, plain.Cond = i.BranchOperand(code, addr).Target, i.Cond()
		}
	case i.IsNop():
		plain.Role = arch.Nop
	case i.IsPadding():
		plain.Role = arch.Filler
	case i.IsEndBranch():
		plain.Role = arch.BranchMark
	}
}

func (isa) Decode(code []byte, addr vaddr.In) (plain arch.Inst, ok bool) {
	var inst Inst
	if ok = Decode(code, &inst); ok {
		inst.describe(code, addr, &plain)
	}
	return plain, ok
}

// Rewrites returns none: an instruction works anywhere once its fields are patched.
func (l *Listing) Rewrites(arch.RewriteContext) ([]arch.Rewrite, bool) { return nil, true }

// joinSkippedLock handles glibc's `je 1f; lock; 1: cmpxchg`, which jumps into the middle of an instruction to
// skip its prefix. It makes the jump and that instruction count as one, so that they are copied together.
func joinSkippedLock(jump *Inst, next []byte) {
	const lock = 0xf0
	var locked Inst
	if Decode(next, &locked) && next[0] == lock && locked.Flow == Next {
		jump.Flow, jump.Len = Next, jump.Len+locked.Len
	}
}

// Find returns the position of the instruction that starts at addr, or -1, and whether addr lies in one of the ranges at all.
func (l *Listing) Find(addr vaddr.In) (position int, inside bool) { return l.plain.Find(addr) }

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
func (l *Listing) Code(i int) []byte { return l.file.Data[l.Insts[i].Offset:] }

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
func (l *Listing) absoluteField(i int, offset, size uint8) arch.Operand {
	operand, ok := AbsoluteOperand(l.Code(i)[offset:], size, l.file.Base, vaddr.Add(l.Insts[i].Addr, uint32(offset)))
	if !ok {
		operand.Target = vaddr.Limit
	}
	return operand
}

func (l *Listing) absoluteDisp(i int) arch.Operand {
	return l.absoluteField(i, l.Insts[i].DispOff, l.Insts[i].DispSize)
}

func (l *Listing) absoluteImm(i int) arch.Operand {
	return l.absoluteField(i, l.Insts[i].ImmOff, l.Insts[i].ImmSize)
}

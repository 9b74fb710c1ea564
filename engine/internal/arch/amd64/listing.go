package amd64

import (
	"math/bits"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Located is an instruction with its address and its place in the file.
type Located struct {
	Inst
	Addr   vaddr.In
	Offset uint32
}

// End is the address after the instruction.
func (i *Located) End() vaddr.In { return i.Addr + uint32(i.Len) }

// Stops reports whether execution never goes on with the next instruction.
func (i *Inst) Stops() bool {
	return i.Flow == Jump || i.Flow == IndirectJump || i.Flow == Return || i.Flow == Trap
}

// Listing holds the instructions of one function, range after range.
type Listing struct {
	// Image is the whole file.
	Image []byte
	base  vaddr.Base
	Insts []Located

	ranges []listedRange
	// starts has a word for every 32 bytes of the ranges.
	starts []startWord
	tracer tracer
	prover prover
}

// startWord has a bit for each byte at which an instruction starts, and the position of the first of those.
type startWord struct{ bits, first uint32 }

type listedRange struct {
	start, end uint32
	firstWord  int
}

func (r *listedRange) has(addr uint32) bool { return addr-r.start < r.end-r.start }

// Reset empties the listing for a function of the file, keeping its memory.
func (l *Listing) Reset(file *elffile.File) {
	l.base = file.Base
	l.Image, l.Insts, l.ranges, l.starts = file.Data, l.Insts[:0], l.ranges[:0], l.starts[:0]
}

// Append decodes one more range. It fails unless whole instructions fill it.
// The ranges after the first must come in address order.
func (l *Listing) Append(addr vaddr.In, offset, size uint32) bool {
	l.ranges = append(l.ranges, listedRange{addr, addr + size, len(l.starts)})
	l.starts = append(l.starts, make([]startWord, (size+31)/32)...)
	words := l.starts[len(l.starts)-int(size+31)/32:]
	insts, at := slices.Grow(l.Insts, int(size)/3), uint32(0)
	for at < size {
		insts = append(insts, Located{Addr: addr + at, Offset: offset + at})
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

// joinSkippedLock makes one instruction, which is copied whole, of glibc's
// `je 1f; lock; 1: cmpxchg`: a jump that only skips the prefix of the next.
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
	if len(ranges) > 1 && !ranges[0].has(addr) {
		ranges = ranges[1:]
		ranges = ranges[sort.Search(len(ranges), func(i int) bool { return ranges[i].end > addr }):]
	}
	if len(ranges) == 0 || !ranges[0].has(addr) {
		return -1, false
	}
	at := addr - ranges[0].start
	word, bit := l.starts[ranges[0].firstWord+int(at/32)], uint32(1)<<(at%32)
	if word.bits&bit == 0 {
		return -1, true
	}
	return int(word.first) + bits.OnesCount32(word.bits&(bit-1)), true
}

// holding returns the position of the instruction that holds the byte at addr, or -1.
func (l *Listing) holding(addr uint32) int {
	for back := range uint32(MaxInstSize) {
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
	return l.Insts[i].End() + uint32(l.Insts[i].Imm(l.Code(i)))
}

// follows reports whether instruction i can be reached by running on from the one before.
func (l *Listing) follows(i int) bool {
	return i > 0 && i < len(l.Insts) && l.Insts[i-1].End() == l.Insts[i].Addr && !l.Insts[i-1].Stops()
}

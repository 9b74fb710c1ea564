package x86

import "sort"

// Located is an instruction with its address and its place in the file.
type Located struct {
	Inst
	Addr, Offset uint32
}

// End is the address after the instruction.
func (i *Located) End() uint32 { return i.Addr + uint32(i.Len) }

// Stops reports whether execution never goes on with the next instruction.
func (i *Inst) Stops() bool {
	return i.Flow == Jump || i.Flow == IndirectJump || i.Flow == Return || i.Flow == Trap
}

// Listing holds the instructions of one function, range after range.
type Listing struct {
	// Image is the whole file.
	Image []byte
	Insts []Located

	ranges []listedRange
}

type listedRange struct {
	start, end  uint32
	first, last int
}

// Reset empties the listing, keeping its memory.
func (l *Listing) Reset(image []byte) {
	l.Image, l.Insts, l.ranges = image, l.Insts[:0], l.ranges[:0]
}

// Append decodes one more range. It fails unless whole instructions fill it.
func (l *Listing) Append(addr, offset, size uint32) bool {
	r := listedRange{start: addr, end: addr + size, first: len(l.Insts)}
	for addr < r.end {
		l.Insts = append(l.Insts, Located{Addr: addr, Offset: offset})
		inst := &l.Insts[len(l.Insts)-1]
		if !Decode(l.Image[offset:], &inst.Inst) {
			return false
		}
		addr, offset = addr+uint32(inst.Len), offset+uint32(inst.Len)
	}
	r.last = len(l.Insts)
	l.ranges = append(l.ranges, r)
	return addr == r.end
}

// Find returns the position of the instruction that starts at addr, or -1,
// and whether addr lies in one of the ranges at all.
func (l *Listing) Find(addr uint32) (position int, inside bool) {
	for _, r := range l.ranges {
		if addr-r.start < r.end-r.start {
			insts := l.Insts[r.first:r.last]
			i := sort.Search(len(insts), func(i int) bool { return insts[i].Addr >= addr })
			if i == len(insts) || insts[i].Addr != addr {
				return -1, true
			}
			return r.first + i, true
		}
	}
	return -1, false
}

// Code returns the file's bytes from instruction i on.
func (l *Listing) Code(i int) []byte { return l.Image[l.Insts[i].Offset:] }

// BranchTarget returns where the direct branch i goes.
func (l *Listing) BranchTarget(i int) uint32 {
	return l.Insts[i].End() + uint32(l.Insts[i].Imm(l.Code(i)))
}

// follows reports whether instruction i can be reached by running on from the one before.
func (l *Listing) follows(i int) bool {
	return i > 0 && i < len(l.Insts) && l.Insts[i-1].End() == l.Insts[i].Addr && !l.Insts[i-1].Stops()
}

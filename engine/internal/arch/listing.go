package arch

import (
	"math/bits"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Listing holds the instructions of one function: those of its main range, and then those of any parts
// that the compiler split off. An instruction is known by its position in Insts.
type Listing struct {
	Insts []Inst
	Positions
}

// Positions finds an instruction by its address, without a search.
type Positions struct {
	ranges []listedRange
	// starts has a word for every 32 bytes of the ranges.
	starts Starts
}

type listedRange struct {
	vaddr.InRange
	firstWord int
}

// Starts has a bit for each byte at which an instruction starts.
type Starts []struct {
	bits uint32
	// first is the position of the word's first instruction.
	first uint32
}

// Reset forgets all ranges, keeping the memory.
func (p *Positions) Reset() { p.ranges, p.starts = p.ranges[:0], p.starts[:0] }

// Add adds a range, in which the caller must mark and then number the instructions. Those after the first must come in address order.
func (p *Positions) Add(r vaddr.InRange) Starts {
	first := len(p.starts)
	p.ranges, p.starts = append(p.ranges, listedRange{r, first}), append(p.starts, make(Starts, (r.Size()+31)/32)...)
	return p.starts[first:]
}

// Mark says that an instruction starts so many bytes into the range.
func (s Starts) Mark(offset uint32) { s[offset/32].bits |= 1 << (offset % 32) }

// MarkWords marks n instructions of four bytes each, from an offset below four on.
func (s Starts) MarkWords(offset uint32, n int) {
	for i := 0; n > 0; i, n = i+1, n-8 {
		s[i].bits = 0x11111111 >> (32 - 4*min(n, 8)) << offset
	}
}

// Number gives the marked instructions their positions, from first on.
func (s Starts) Number(first int) {
	for i := range s {
		s[i].first = uint32(first)
		first += bits.OnesCount32(s[i].bits)
	}
}

// Find returns the position of the instruction that starts at addr, or -1,
// and whether addr lies in one of the ranges at all.
func (p *Positions) Find(addr vaddr.In) (position int, inside bool) {
	ranges := p.ranges
	if len(ranges) > 1 && !ranges[0].Has(addr) {
		ranges = ranges[1:]
		ranges = ranges[sort.Search(len(ranges), func(i int) bool { return ranges[i].End > addr }):]
	}
	if len(ranges) == 0 || !ranges[0].Has(addr) {
		return -1, false
	}
	at := vaddr.Distance(ranges[0].Start, addr)
	word, bit := p.starts[ranges[0].firstWord+int(at/32)], uint32(1)<<(at%32)
	if word.bits&bit == 0 {
		return -1, true
	}
	return int(word.first) + bits.OnesCount32(word.bits&(bit-1)), true
}

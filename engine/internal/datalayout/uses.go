package datalayout

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/index"
	"github.com/postlink/postlink/engine/internal/x86"
)

// A compiler moves constants between an address and its index, so addresses that the source never had lie
// outside their objects. The function that holds one shows what it may belong to.

// minConstant is the least number that is taken for the length of a loop or its first index.
const minConstant = 32

// loopClues are the values in one function from which its loops may start.
type loopClues struct {
	// addresses point into objects, constants are any numbers, and indexes those that a register is set to.
	addresses, constants, indexes []uint32
}

// markUses reads from a function's code how it uses the addresses whose relocations name no object.
func (l *Layout) markUses(id index.FuncID, group []reference, listing *x86.Listing) {
	bySite := map[uint32]*reference{}
	var clues loopClues
	for i := range group {
		if r := &group[i]; r.owner == nil && !r.isAccess() {
			bySite[r.Site], r.indexed = r, r.Use == index.Read || r.Use == index.Write
			if o := r.section.objectAt(r.Target); o != nil && o.size() > nearReach {
				clues.addresses = append(clues.addresses, r.Target)
			}
		}
	}
	if len(bySite) == 0 {
		return
	}
	if !l.index.List(id, listing) {
		for _, r := range bySite {
			r.indexed, r.isBase = r.Encoding != index.Rel32, true
		}
		return
	}
	for i := range listing.Insts {
		clues.read(&listing.Insts[i], listing.Code(i), bySite)
	}
	for _, list := range []*[]uint32{&clues.addresses, &clues.constants, &clues.indexes} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	for _, r := range bySite {
		r.isBase = r.indexed || listing.DoesArithmeticOn(r.Site)
		r.findLoops(&clues)
	}
}

// read notes the instruction's constants, and marks a reference to which it adds a register.
func (c *loopClues) read(inst *x86.Located, code []byte, bySite map[uint32]*reference) {
	if inst.DispSize > 0 && !inst.RIPRelative() {
		if r := bySite[inst.Addr+uint32(inst.DispOff)]; r != nil {
			r.indexed = true
		} else if inst.Access() == x86.NoAccess {
			c.constants = appendConstant(c.constants, inst.Disp(code))
		}
	}
	if inst.ImmSize == 0 || inst.Flow != x86.Next {
		return
	}
	// A move sets no flags, and a comparison has no result.
	_, setsFlags := inst.Flags(code)
	setsRegister := inst.Writes(code) != 0
	if r := bySite[inst.Addr+uint32(inst.ImmOff)]; r != nil {
		r.indexed = setsFlags != 0 && (setsRegister || inst.Access() == x86.Write)
		return
	}
	if c.constants = appendConstant(c.constants, inst.Imm(code)); setsFlags == 0 && setsRegister {
		c.indexes = appendConstant(c.indexes, inst.Imm(code))
	}
}

func appendConstant(constants []uint32, value int64) []uint32 {
	if value = max(value, -value); minConstant <= value && value < elffile.AddressLimit {
		return append(constants, uint32(value))
	}
	return constants
}

// findLoops lists the statics over which a loop may run that has the address as its end or its base.
func (r *reference) findLoops(clues *loopClues) {
	for _, start := range clues.addresses {
		r.tryLoopEnd(start)
	}
	for _, length := range clues.constants {
		r.tryLoopEnd(r.Target - length)
		r.tryLoopEnd(r.Target + length)
	}
	for _, first := range clues.indexes {
		for scale := uint32(1); r.isBase && scale <= 8; scale *= 2 {
			r.tryLoopBase(first, scale, clues.constants)
		}
	}
}

// tryLoopBase handles a[c-'a'] in a loop from 'a' to 'z', whose base lies 'a' elements before the array.
func (r *reference) tryLoopBase(first, scale uint32, constants []uint32) {
	element := r.Target + first*scale
	o := r.section.objectAt(element)
	if o == nil || !o.bySection || element-o.start >= scale || o.size()%scale != 0 {
		return
	}
	// The index is compared with the last, or with one more.
	last := first + o.size()/scale - 1
	if i, _ := slices.BinarySearch(constants, last); i < len(constants) && constants[i] <= last+1 {
		r.loops = append(r.loops, r.section.slotAt(element))
	}
}

// tryLoopEnd handles a loop over one field of each element, which ends outside its array by up to an element.
func (r *reference) tryLoopEnd(start uint32) {
	o, length := r.section.objectAt(start), max(start, r.Target)-min(start, r.Target)
	if o == nil || !o.bySection || length > o.size() || o.start <= r.Target && r.Target < o.end {
		return
	}
	outside := o.start - r.Target
	if r.Target >= o.end {
		outside = r.Target - o.end + 1
	}
	// An element's size divides the array's and the loop's, which has at least two rounds.
	if outside <= min(gcd(o.size(), length), length/2) {
		r.loops = append(r.loops, r.section.slotAt(start))
	}
}

func gcd(a, b uint32) uint32 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

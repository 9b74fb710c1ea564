package link

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/asm"
)

// Section is a run of fragments with their addresses.
type Section struct {
	vaddr.OutRange
	Fragments []Placed
}

// Code returns the range from the first fragment to the end of the last, without the padding around them.
func (s Section) Code() vaddr.OutRange {
	if len(s.Fragments) == 0 {
		return vaddr.OutRange{}
	}
	return vaddr.Between(s.Fragments[0].Addr, s.Fragments[len(s.Fragments)-1].End())
}

// Placed is a fragment with its address, which is after its prefix.
type Placed struct {
	*asm.Fragment
	Addr vaddr.Out
}

// End returns the address after the fragment.
func (p Placed) End() vaddr.Out { return vaddr.Add(p.Addr, p.Size()) }

// Place lays fragments out in order, from start on. But small functions that want no alignment,
// which are those that seldom run, come forward to fill the gaps in front of those that do.
func Place(x *index.Index, fragments []*asm.Fragment, start vaddr.Out) Section {
	placed, next := make([]Placed, 0, len(fragments)), start
	isPlaced, fillers := make([]bool, len(fragments)), findFillers(x, fragments)
	var lastLine line
	put := func(i int, addr vaddr.Out) {
		_, lastLine = lastLine.addHeat(fragments[i], addr)
		placed, isPlaced[i], next = append(placed, Placed{fragments[i], addr}), true, vaddr.Add(addr, footprint(x, fragments[i]))
	}
	for i, fragment := range fragments {
		if isPlaced[i] {
			continue
		}
		isPlaced[i] = true
		addr := lastLine.coolestAddress(fragment, addressAfter(fragment, next))
		gapEnd := addr - vaddr.Out(fragment.PrefixSize)
		for isNativeEntry(x, fragment) && vaddr.Add(next, fillerAlignment(x)) < gapEnd {
			filler, found := fillers.take(vaddr.Distance(elffile.AlignUp(next, vaddr.Out(fillerAlignment(x))), gapEnd), isPlaced)
			if !found {
				break
			}
			put(filler, addressAfter(fragments[filler], next))
		}
		put(i, addr)
	}
	return Section{vaddr.Between(start, next), placed}
}

// addressAfter returns the first address for a fragment if the bytes from free on are unused.
func addressAfter(fragment *asm.Fragment, free vaddr.Out) vaddr.Out {
	// To a debugger, a cold fragment starts at a trap, where a breakpoint on the function's name does no harm.
	if !fragment.IsEntry() {
		free++
	}
	return vaddr.Out(elffile.AlignUp(uint32(free)+uint32(fragment.PrefixSize), fragment.Align))
}

// footprint returns how many bytes a fragment needs from its address on.
func footprint(x *index.Index, fragment *asm.Fragment) uint32 {
	f, size := &x.Funcs[fragment.Code.Func], fragment.Size()
	// Go's runtime may look up the address after any instruction, and must find the same function there.
	if f.Has(index.NeedsByteAfter) {
		size += x.Arch.InstAlign
	}
	// A mock that overwrites a tiny function through its pointer must not damage the next one.
	if fragment.IsEntry() && f.IsExposed() && !f.Has(index.AddressPinned) {
		size = max(size, patchRoom(f))
	}
	return size
}

// patchRoom returns how many bytes from a function's entry on a mock may overwrite.
func patchRoom(f *index.Func) uint32 {
	const goAlignment = 32
	if f.Has(index.HasPCTables) {
		return goAlignment
	}
	return arch.LongestEntryPatch
}

// isNativeEntry reports whether a fragment starts a function that is not Go's. Go code must stay together.
func isNativeEntry(x *index.Index, fragment *asm.Fragment) bool {
	return fragment.IsEntry() && !x.Funcs[fragment.Code.Func].Has(index.HasPCTables)
}

// fillerAlignment is the least that any function has.
func fillerAlignment(x *index.Index) uint32 { return max(2, x.Arch.InstAlign) }

// No gap is larger than a cache line.
const largestGap = 63

// fillers lists the positions of the fragments that can fill a gap, by footprint.
type fillers [largestGap + 1][]int

func findFillers(x *index.Index, fragments []*asm.Fragment) (found fillers) {
	for i, fragment := range fragments {
		if size := footprint(x, fragment); size <= largestGap && isNativeEntry(x, fragment) && fragment.Align <= fillerAlignment(x) && fragment.PrefixSize == 0 && len(fragment.HotRuns) == 0 && x.Spread != index.Wide {
			found[size] = append(found[size], i)
		}
	}
	return found
}

// take returns the largest fragment that fits a gap and has no place yet. Of equal ones it takes the last, which is the coldest.
func (f *fillers) take(gap uint32, isPlaced []bool) (fragment int, found bool) {
	for size := min(gap, largestGap); size > 0; size-- {
		for len(f[size]) > 0 {
			last := len(f[size]) - 1
			fragment, f[size] = f[size][last], f[size][:last]
			if !isPlaced[fragment] {
				return fragment, true
			}
		}
	}
	return 0, false
}

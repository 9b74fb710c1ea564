package dwarf

import (
	"cmp"
	"math/bits"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// isLive tells a range of the image from the zero range, which stands for discarded code.
func isLive[P vaddr.Place](r vaddr.Range[P]) bool { return r.Start != 0 }

// liveRange converts virtual bounds. It returns the zero range for a tombstone, or for anything else outside the image.
func liveRange(base vaddr.Base, start, end uint64) vaddr.InRange {
	first, ok := base.In(start)
	if !ok || first <= 1 || end < start || end-uint64(base) > vaddr.Limit {
		return vaddr.InRange{}
	}
	return vaddr.Sized(first, uint32(end-start))
}

// virtualBounds returns a range as DWARF spells it.
func virtualBounds(base vaddr.Base, r vaddr.OutRange) (start, end uint64) {
	return vaddr.Virtual(base, r.Start), vaddr.Virtual(base, r.End)
}

// unmoved returns the output range of something that stays where it was.
func unmoved(r vaddr.InRange) vaddr.OutRange {
	return vaddr.Between(vaddr.Unmoved(r.Start), vaddr.Unmoved(r.End))
}

// piece is an addrmap.Piece, prepared for searching by input address.
// One of added code has no input bytes, so it is given the one byte at old.Start.
// The cold part of an inlined copy is given the last byte of its call.
type piece struct {
	old vaddr.InRange
	new vaddr.OutRange
	// maxEnd is the highest old.End of this piece and those before it.
	maxEnd vaddr.In
	kind   addrmap.Kind
	// isKept says that the piece runs at its old address.
	isKept bool
	// isFunction tells an Inlined function from a PLT entry.
	isFunction bool
}

// isExtra reports whether the piece stands for no instruction of its own.
func (p *piece) isExtra() bool { return p.kind == addrmap.Added || p.kind == addrmap.InlinedCold }

// at returns the new place of an address in the piece, or in dropped padding before it.
func (p *piece) at(addr vaddr.In) vaddr.Out {
	switch {
	case addr <= p.old.Start:
	case p.kind == addrmap.Copy:
		return vaddr.At(p.new.Start, vaddr.OffsetFrom(p.old.Start, addr))
	case p.isFunction && addr < p.old.End:
		// What does not outlast the call holds only until the copy's first instruction has run.
		return p.new.Start + 1
	case p.kind == addrmap.Inlined:
		// Count from the end. Debuggers look up a caller's variables at the call's last byte, so for a
		// variable in a register that the call overwrites, GCC ends the range one byte before the call does.
		return max(p.new.Start, p.new.End-vaddr.Out(vaddr.Distance(addr, p.old.End)))
	}
	return p.new.Start
}

// clip returns the output for the part of r that lies in the piece, if any does.
// A jump or added code can't be divided, and belongs to the range that holds its first byte.
func (p *piece) clip(r vaddr.InRange) (vaddr.OutRange, bool) {
	if p.kind != addrmap.Copy && p.kind != addrmap.Inlined {
		return p.new, r.Start <= p.old.Start && p.old.Start < r.End
	}
	start, end := max(r.Start, p.old.Start), min(r.End, p.old.End)
	return vaddr.Between(p.at(start), p.at(end)), start < end
}

// movedPart is a range of input code that has moved: a function, or a part of one such as f.cold.
type movedPart struct {
	vaddr.InRange
	// padEnd is the end of the padding that follows. With the code gone, that is not worth describing.
	padEnd vaddr.In
	// pointer is what pointers to the function have become, or 0 if they keep their value.
	pointer vaddr.Out
	// pieces are in input order. Added code comes before the instruction that it was added for.
	pieces []piece
	// newRanges is the output of all the pieces that are not kept.
	newRanges []vaddr.OutRange
	// oldBody is the part without its forwarding jump, if any of the function's code is kept. Otherwise it is empty.
	oldBody vaddr.InRange
	kept    []vaddr.InRange
	// isDoubled says that all of the old body runs too. kept is then that, and has no pieces.
	isDoubled bool
	isGo      bool
	// cold is the cold fragment of a Go function with the trap before it, or empty. name is set with it.
	cold vaddr.OutRange
	name string
}

// piecesFrom leaves out the pieces that end at or before addr.
func (x *movedPart) piecesFrom(addr vaddr.In) []piece {
	low, high := 0, len(x.pieces)
	for low < high {
		if middle := (low + high) / 2; x.pieces[middle].maxEnd > addr {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return x.pieces[low:]
}

// moves is the address map, sorted by input address, as debug information is looked up by that.
type moves struct {
	parts []movedPart
	// inlines are in the order of their calls, and byCallee the same in that of their callees.
	inlines, byCallee inlinedCopies
	data              addrmap.MovedData
	imageBase         vaddr.Base
	traits            arch.Traits
}

func newMoves(x *index.Index, m *addrmap.Map, workers parallel.Workers) *moves {
	fragments := map[index.FuncID][]*addrmap.Fragment{}
	var parts []index.FuncID
	for i := range m.Fragments {
		id := x.EntryAt(m.Fragments[i].Function)
		if fragments[id] = append(fragments[id], &m.Fragments[i]); len(fragments[id]) == 1 {
			for part := range x.Parts(id) {
				parts = append(parts, part)
			}
		}
	}
	slices.Sort(parts)
	result := &moves{parts: make([]movedPart, len(parts)), inlines: newCopies(x, m), data: addrmap.SortData(m.Data), imageBase: x.File.Base, traits: x.Arch.Traits}
	result.byCallee = slices.SortedStableFunc(slices.Values(result.inlines), func(a, b *inlinedCopy) int { return cmp.Compare(a.Callee, b.Callee) })
	workers.Each(len(parts), func(_, i int) {
		id, owner := parts[i], x.Owner(parts[i])
		f, e := &x.Funcs[id], &result.parts[i]
		*e = movedPart{InRange: vaddr.Between(f.Addr, f.End()), padEnd: f.End()}
		if int(id)+1 < len(x.Funcs) {
			// All code is in the index, so what lies before the next range is padding.
			e.padEnd = min(x.Funcs[id+1].Addr, x.File.SectionAt(f.Addr).End())
		}
		if id == owner && !f.Has(index.AddressPinned) {
			e.pointer = fragments[id][0].Start
		}
		for _, part := range x.Parts(owner) {
			if len(overlapping(m.Kept, part.Range())) > 0 {
				e.oldBody = withoutOverwrites(e.InRange, m.Overwrites)
			}
		}
		e.kept = overlapping(m.Kept, e.InRange)
		e.gather(fragments[owner], result.inlines, x.Owner(x.RangeAt(f.End())) != owner)
		if e.isGo = f.Has(index.HasPCTables); e.isGo && len(fragments[owner]) > 1 {
			cold := fragments[owner][1]
			e.cold, e.name = vaddr.Between(cold.Start-vaddr.Out(x.Arch.InstAlign), cold.End()), x.File.Symbols.Name(x.NameOf(id).Symbol)
			e.newRanges = append(slices.DeleteFunc(e.newRanges, func(r vaddr.OutRange) bool { return e.cold.Has(r.Start) }), e.cold)
		}
		if doubled := overlapping(m.Doubled, e.InRange); len(doubled) > 0 {
			e.oldBody, e.kept, e.isDoubled = e.InRange, doubled, true
		}
	})
	return result
}

// withoutOverwrites returns what follows the forwarding jump in a part. The overwrites are in address order.
func withoutOverwrites(part vaddr.InRange, list []addrmap.Overwrite) vaddr.InRange {
	i := sort.Search(len(list), func(i int) bool { return list[i].Addr >= part.Start })
	if i < len(list) && part.Has(list[i].Addr) {
		part.Start = min(part.End, vaddr.Add(list[i].Addr, uint32(len(list[i].Bytes))))
	}
	return part
}

// overlapping returns those of some sorted and disjoint ranges that overlap r.
func overlapping(list []vaddr.InRange, r vaddr.InRange) []vaddr.InRange {
	list = list[sort.Search(len(list), func(i int) bool { return list[i].End > r.Start }):]
	return list[:sort.Search(len(list), func(i int) bool { return list[i].Start >= r.End })]
}

// gather picks the part's pieces out of its function's fragments. Code that was added after the part's
// last instruction belongs to it only if isLast, which says that no other part of the function starts there.
func (x *movedPart) gather(fragments []*addrmap.Fragment, inlines inlinedCopies, isLast bool) {
	count := len(x.kept)
	for _, f := range fragments {
		count += len(f.Pieces)
	}
	x.pieces = make([]piece, 0, count)
	for _, f := range fragments {
		for _, p := range f.Pieces {
			if p.Kind == addrmap.Added {
				p.OldSize = 1
				if isLast && p.Old == x.End {
					p.Old--
				}
			}
			var c *inlinedCopy
			if p.Kind == addrmap.Inlined || p.Kind == addrmap.InlinedCold {
				c = inlines.at(p.Old)
			}
			if p.Kind == addrmap.InlinedCold && c != nil {
				p.Old, p.OldSize = c.Call.End-1, 1
			}
			if x.Has(p.Old) {
				output := vaddr.Sized(p.New, p.Size)
				x.pieces = append(x.pieces, piece{old: vaddr.Sized(p.Old, p.OldSize), new: output, kind: p.Kind, isFunction: c != nil})
				x.newRanges = extend(x.newRanges, output)
			}
		}
	}
	for _, r := range x.kept {
		r = intersection(r, x.InRange)
		x.pieces = append(x.pieces, piece{old: r, new: unmoved(r), isKept: true})
	}
	x.pieces = sortedBy(x.pieces, func(p *piece) uint64 { return uint64(vaddr.Distance(x.Start, p.old.Start))<<3 | uint64(7-p.kind) })
	var maxEnd vaddr.In
	for i := range x.pieces {
		maxEnd = max(maxEnd, x.pieces[i].old.End)
		x.pieces[i].maxEnd = maxEnd
	}
}

// extend appends r to list, or joins it to the last range there if they touch. It adds no empty range.
func extend(list []vaddr.OutRange, r vaddr.OutRange) []vaddr.OutRange {
	if n := len(list); n > 0 && list[n-1].Start <= r.Start && r.Start <= list[n-1].End {
		list[n-1].End = max(list[n-1].End, r.End)
	} else if r.Start < r.End {
		list = append(list, r)
	}
	return list
}

// sortedBy returns a sorted copy of a list, in which equal keys keep their order. A key must leave room for an
// index in the list. Sorting plain numbers is several times as fast as sorting with a function.
func sortedBy[T any](list []T, key func(*T) uint64) []T {
	indexBits := bits.Len(uint(len(list)))
	keys, sorted := make([]uint64, len(list)), make([]T, len(list))
	for i := range list {
		keys[i] = key(&list[i])<<indexBits | uint64(i)
	}
	slices.Sort(keys)
	for i, k := range keys {
		sorted[i] = list[k&(1<<indexBits-1)]
	}
	return sorted
}

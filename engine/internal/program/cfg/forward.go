package cfg

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Forwarding says how the old entry can send its callers on to the new code.
type Forwarding struct {
	// Addr is where the jump goes: at the entry, or after the mark of a branch target there. A mark that signs the return
	// address can't stay, as the new entry signs it.
	Addr vaddr.In
	// NeedsMark says that a plain mark takes the place of such a mark, before the jump. Size includes it.
	NeedsMark bool
	// Size is the number of bytes to overwrite for a near jump, rounded up to whole instructions. It is 0 if none
	// fits.
	Size uint8
	// IsFar says that the jump is a far one, in place of a near one. Its instructions cover some that change the unwind rules.
	IsFar bool
	// Short says that a short jump fits, though no near one does.
	Short bool
	// Dead is old code and padding that never runs once the near jump is in place, and so may hold other jumps. It may
	// be empty.
	Dead vaddr.InRange
}

// fitForwarding finds room for a jump at the old entry, and reports whether the old body is sure never to run again.
// unknownJumps says that some indirect jump is not a switch.
func (b *Builder) fitForwarding(unknownJumps bool) (oldBodyIsDead bool) {
	g, f := b.graph, &b.Index.Funcs[b.graph.Func]
	g.Forwarding.Addr = f.Addr
	x, first, markSize := b.Index, &b.Listing.Insts[0], uint32(0)
	if first.Role == arch.BranchMark {
		g.Forwarding.Addr = first.End()
	} else if first.Role == arch.SigningMark && x.ChecksMarks() {
		markSize = uint32(first.Len)
	}
	if unknownJumps && f.Has(index.HiddenLabels) || f.Has(index.EnteredNearStart) {
		return false
	}
	closed := b.isClosed()
	var size uint32
	switch {
	case x.Spread == index.Near && markSize == 0:
		size = b.roomAtEntry(uint32(x.Arch.NearJumpSize), closed)
		g.Forwarding.Short = size == 0 && b.roomAtEntry(uint32(x.Arch.ShortJumpSize), closed) > 0
	case x.Spread == index.Near:
		if b.Unwind.MayDelaySigning(f.Addr) {
			size = b.roomAtEntry(markSize+uint32(x.Arch.NearJumpSize), closed)
		}
	case closed && x.MayEnterFar(f.Addr) && !x.Arch.Far.ReadsScratch(x.File, f.Addr) && b.mayEndUnwindAt(vaddr.Add(g.Forwarding.Addr, x.Arch.InstAlign)):
		size = b.roomAtEntry(markSize+uint32(x.Arch.FarJumpSize), closed)
		g.Forwarding.IsFar = size > 0
	}
	g.Forwarding.NeedsMark = markSize > 0 && size > 0
	if g.Forwarding.Size = uint8(size); closed && size > 0 {
		g.Forwarding.Dead = b.deadBytes()
	}
	return closed && (size > 0 || !f.Has(index.AddressPinned|index.BranchPinned))
}

// isClosed reports whether the entry is the only way into the old body, once the function has moved.
func (b *Builder) isClosed() bool {
	g, x := b.graph, b.Index
	f := &x.Funcs[g.Func]
	if f.Has(index.EnteredInside|index.HiddenLabels|index.HasPCTables) || !x.KnowsPointers() && b.hasUnreachableCode() {
		return false
	}
	// A jump table's entries past the likely end are copied unchanged, and may lead back to the old body.
	leadsBack := func(e Edge) bool {
		_, inside := b.Listing.Find(e.Addr)
		return e.To == Exit && inside && e.Addr != f.Addr
	}
	return !slices.ContainsFunc(g.Tables, func(t Table) bool { return slices.ContainsFunc(t.Cases, leadsBack) })
}

// roomAtEntry returns how many bytes a jump of the given size overwrites, in whole instructions, or 0 if it does not
// fit. No branch may lead into those bytes. The function's own direct jumps are exempt if it is closed (see isClosed),
// as they never run again.
func (b *Builder) roomAtEntry(size uint32, closed bool) uint32 {
	insts, g, f := b.Listing.Insts, b.graph, &b.Index.Funcs[b.graph.Func]
	start := g.Forwarding.Addr
	i, end, jumpEnd := 0, start, vaddr.Add(start, size)
	if start != f.Addr {
		i = 1
	}
	for ; end < jumpEnd && end < f.End(); i++ {
		if end > start && b.marks[i] != 0 && (!closed || b.marks[i] != entered || b.isCase(end)) {
			return 0
		}
		end = insts[i].End()
	}
	// Code that runs off the function's end goes through the padding.
	if end < jumpEnd && !insts[i-1].Stops() {
		return 0
	}
	if end = max(end, jumpEnd); end > b.paddingEnd() {
		return 0
	}
	return vaddr.Distance(start, end)
}

// branchesUnderForwarding reports whether the jump at the old entry would cover the target of one of the function's own jumps.
func (b *Builder) branchesUnderForwarding() bool {
	forwarding := b.graph.Forwarding
	for i := range b.Listing.Insts {
		addr := b.Listing.Insts[i].Addr
		if addr < b.Listing.Insts[0].Addr || addr >= vaddr.Add(forwarding.Addr, uint32(forwarding.Size)) {
			break
		}
		if addr > forwarding.Addr && b.marks[i] != 0 {
			return true
		}
	}
	return false
}

func (b *Builder) isCase(addr vaddr.In) bool {
	return slices.ContainsFunc(b.graph.Tables, func(t Table) bool {
		return slices.ContainsFunc(t.Cases, func(e Edge) bool { return e.To != Exit && b.blocks[e.To].Addr == addr })
	})
}

// paddingEnd returns where the padding after the function's first part ends.
func (b *Builder) paddingEnd() vaddr.In {
	funcs, id := b.Index.Funcs, int(b.graph.Func)
	end := b.Index.File.SectionAt(funcs[id].Addr).End()
	if id+1 < len(funcs) {
		end = min(end, funcs[id+1].Addr-vaddr.In(funcs[id+1].PrefixSize))
	}
	return end
}

// deadBytes returns the bytes of a closed function's first part that follow its forwarding jump.
func (b *Builder) deadBytes() vaddr.InRange {
	g, f := b.graph, &b.Index.Funcs[b.graph.Func]
	span := vaddr.InRange{Start: max(f.Addr+arch.LongestEntryPatch, vaddr.Add(g.Forwarding.Addr, uint32(g.Forwarding.Size))), End: f.End()}
	if _, end := b.Instructions(g.parts[1] - 1); b.Listing.Insts[end-1].Stops() {
		span.End = b.paddingEnd()
	}
	if !b.mayEndUnwindAt(span.Start) {
		return vaddr.InRange{}
	}
	return span
}

// mayEndUnwindAt reports whether the old unwind entry (FDE) can be kept from covering a jump that is put in the function's
// first part, at addr or later. We can shorten an FDE, but can't move its start.
func (b *Builder) mayEndUnwindAt(addr vaddr.In) bool {
	fdes := b.Unwind.Overlapping(addr, max(addr, b.paddingEnd()))
	return len(fdes) == 0 || len(fdes) == 1 && fdes[0].Start < addr
}

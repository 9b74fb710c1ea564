package asm

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// encode writes one fragment, whose jumps and offsets are settled.
func (a *assembler) encode(result *Fragment, first, end int) {
	out := &a.out
	out.Bytes, out.Pieces, out.Fixups, a.stackSteps = out.Bytes[:0], out.Pieces[:0], out.Fixups[:0], a.stackSteps[:0]
	align := a.arch.InstAlign
	var hotRuns []HotRun
	for i := first; i < end; i++ {
		s := &a.slots[i]
		// Padding counts from the fragment's start, so that must be aligned at least as well.
		align = max(align, uint32(s.Align))
		if s.PadJump {
			align = max(align, a.arch.JumpWindow)
		}
		switch {
		case s.step != nil:
			a.encodeStep(i)
		case s.Stub != 0:
			a.encodeStub(s)
		default:
			a.encodeBlock(s)
		}
		if last := len(hotRuns) - 1; last >= 0 && hotRuns[last].End == s.Offset && hotRuns[last].Heat == s.Heat {
			hotRuns[last].End = a.here()
		} else if s.Heat > 0 && s.Offset < a.here() {
			hotRuns = append(hotRuns, HotRun{s.Offset, a.here(), s.Heat})
		}
	}
	a.encodeTrampolines(a.slots[first].Fragment)
	a.encodeDetours()
	pieces := out.Pieces
	if a.dropsPieces && len(pieces) > 0 {
		pieces = []addrmap.LocalPiece{{Kind: addrmap.Added, Old: pieces[0].Old, Size: uint32(len(out.Bytes))}}
	}
	memory := &a.results
	result.Align, result.Bytes, result.Pieces = align, memory.bytes.Clone(out.Bytes), memory.pieces.Clone(pieces)
	result.Unwind, result.HotRuns = a.plan.Graph.Frame.Describe(out.Pieces, a.stackSteps...), hotRuns
	result.Fixups = memory.bytes.Clone(out.Fixups)
}

// here returns the offset of the next byte to be written.
func (a *assembler) here() vaddr.Offset { return vaddr.Offset(len(a.out.Bytes)) }

func (a *assembler) encodeStub(s *slot) {
	stub := &a.plan.Stubs[s.Stub-1]
	a.pad(s, stub.Origin)
	for i := range stub.Probes {
		a.probe(&stub.Probes[i], stub.Origin)
	}
	if stub.Branches {
		a.jump(s, conditional)
		a.endPiece(addrmap.Added, stub.Origin, 0)
	}
	a.addedJump(s, stub.Origin)
}

// encodeBlock writes a block's slot. A block that ends in a call keeps its jump even if the callee
// is thought never to return, so that the return address lies inside the fragment, where the unwinder looks it up.
func (a *assembler) encodeBlock(s *slot) {
	block := &a.plan.Graph.Blocks[s.Block]
	a.pad(s, block.Addr)
	if s.beforeCall {
		a.copyCode(s.from, s.to)
		return
	}
	from, end, probes := s.from, s.to, a.probesOf(&s.Node)
	for i := range probes {
		a.copyCode(from, probes[i].Addr)
		a.probe(&probes[i], probes[i].Addr)
		from = probes[i].Addr
	}
	a.copyCode(from, end)

	switch block.Ending {
	case cfg.Jump:
		a.jump(s, unconditional)
		a.endPiece(addrmap.Branch, end, uint32(block.JumpSize))
	case cfg.CondJump:
		a.jump(s, conditional)
		a.endCondJump(s, vaddr.Sized(end, uint32(block.JumpSize)))
		// The second jump takes the unwind rules of the first. The input's next instruction may belong to another function.
		a.addedJump(s, end)
	case cfg.FallThrough:
		a.addedJump(s, end)
	}
}

// endCondJump ends the piece of a slot's conditional jump. If that only skips another jump, the other is added code.
func (a *assembler) endCondJump(s *slot, old vaddr.InRange) {
	if a.arch.HasNearCondJump || s.jumps[conditional].size == a.arch.ShortJumpSize {
		a.endPiece(addrmap.Branch, old.Start, old.Size())
		return
	}
	a.endPieceAt(a.here()-vaddr.Offset(s.jumps[conditional].size-a.arch.ShortJumpSize), addrmap.Branch, old.Start, old.Size())
	a.endPiece(addrmap.Added, old.Start, 0)
}

// endPiece makes a piece of the bytes that were written since the last one, or extends that one if they continue it.
func (a *assembler) endPiece(kind addrmap.Kind, old vaddr.In, oldSize uint32) {
	a.endPieceAt(a.here(), kind, old, oldSize)
}

// endPieceAt is endPiece for the bytes up to end.
func (a *assembler) endPieceAt(end vaddr.Offset, kind addrmap.Kind, old vaddr.In, oldSize uint32) {
	start := vaddr.Offset(0)
	if n := len(a.out.Pieces); n > 0 {
		last := &a.out.Pieces[n-1]
		continues := kind == last.Kind && (kind == addrmap.Copy || kind == addrmap.Added) && vaddr.Add(last.Old, last.OldSize) == old
		if continues && a.plan.Graph.IsSeamless(old) {
			last.Size, last.OldSize = vaddr.Distance(last.Offset, end), last.OldSize+oldSize
			return
		}
		start = vaddr.Add(last.Offset, last.Size)
	}
	p := flat.Extend(&a.out.Pieces)
	p.Kind, p.Old, p.OldSize, p.Offset, p.Size = kind, old, oldSize, start, vaddr.Distance(start, end)
}

// pad writes NOPs up to the slot's offset.
func (a *assembler) pad(s *slot, origin vaddr.In) {
	if s.Offset > a.here() {
		a.out.Bytes = a.arch.AppendNops(a.out.Bytes, int(s.Offset-a.here()))
		a.endPiece(addrmap.Added, origin, 0)
	}
}

// copyCode copies instructions of the input, without the NOPs that the graph drops.
func (a *assembler) copyCode(start, end vaddr.In) {
	for _, nops := range a.plan.Graph.DroppedNopsFrom(start) {
		if nops.Start >= end {
			break
		}
		a.copyRun(start, nops.Start)
		start = nops.End
	}
	a.copyRun(start, end)
}

func (a *assembler) copyRun(start, end vaddr.In) {
	for _, r := range a.rewrites.In(start, end) {
		a.copyBytes(start, r.Old.Start)
		a.rewrite(&r)
		start = r.Old.End
	}
	a.copyBytes(start, end)
}

// rewrite writes the code that replaces some instructions. The map calls as much of it a copy as has an original.
func (a *assembler) rewrite(r *arch.Rewrite) {
	emit := func(code []byte, kind addrmap.Kind, old vaddr.InRange) {
		if len(code) > 0 {
			a.out.Bytes = append(a.out.Bytes, code...)
			a.endPiece(kind, old.Start, old.Size())
		}
	}
	refs := a.plan.Graph.RefsIn(r.Old.Start, r.Old.End)
	if r.HasField {
		ref := refs[0]
		ref.Field = r.Field
		a.out.Fixups.addInput(a.here(), &ref)
		refs = nil
	}
	emit(r.Code[:r.Lead], addrmap.Added, vaddr.Sized(r.Old.Start, 0))
	a.addFixups(refs, r.Old.Start)
	code := r.Code[r.Lead:]
	emit(code[:r.Old.Size()], addrmap.Copy, r.Old)
	emit(code[r.Old.Size():], addrmap.Added, vaddr.Sized(r.Old.End, 0))
}

func (a *assembler) copyBytes(start, end vaddr.In) {
	if start >= end {
		return
	}
	a.addFixups(a.refs.In(a.plan.Graph, start, end), start)
	a.out.Bytes = append(a.out.Bytes, a.index.File.At(start)[:end-start]...)
	a.endPiece(addrmap.Copy, start, vaddr.Distance(start, end))
}

// addFixups notes the address fields of the input's code from start on, which is about to be copied.
func (a *assembler) addFixups(refs []index.Ref, start vaddr.In) {
	for i := range refs {
		// A guess may be a plain number, so it keeps its value.
		if refs[i].Use != index.Guess {
			a.out.Fixups.addInput(a.here()+vaddr.OffsetFrom(start, refs[i].Site), &refs[i])
		}
	}
}

func (a *assembler) probe(p *plan.Probe, origin vaddr.In) {
	for _, link := range p.Links {
		site := a.here() + vaddr.Offset(link.Offset)
		switch link.To {
		case arch.LinkOriginal:
			// The probe repeats the operand of the indirect call that follows it.
			a.out.Fixups.addInput(site, &a.plan.Graph.RefsIn(p.Addr, p.Addr+arch.LongestInst)[0])
		case arch.LinkDetour:
			a.detours = append(a.detours, detour{a.arch.Probes.DetourOf(p.Code), a.here(), site, origin})
		case arch.LinkBack:
		default:
			a.out.Fixups.addCounting(site, p.Word, link)
		}
	}
	a.stackSteps = a.arch.Probes.AppendStackSteps(a.stackSteps, p.Code, a.here())
	a.out.Bytes = append(a.out.Bytes, p.Code...)
	a.endPiece(addrmap.Added, origin, 0)
}

// detour is one that is still to be written. Its probe starts at probe, and has its field for it at site.
type detour struct {
	arch.Detour
	probe, site vaddr.Offset
	origin      vaddr.In
}

// encodeDetours writes the detours of the fragment's probes at its end.
func (a *assembler) encodeDetours() {
	aim := func(site, target vaddr.Offset) {
		a.arch.Write(a.arch.Probes.LinkField, a.out.Bytes[site:], 0, vaddr.Out(site), vaddr.Out(target))
	}
	for _, d := range a.detours {
		start := a.here()
		a.probe(&plan.Probe{ProbeCode: d.ProbeCode}, d.origin)
		aim(d.site, start+d.Entry)
		aim(start+vaddr.Offset(d.Links[len(d.Links)-1].Offset), d.probe+d.Back)
	}
	a.detours = a.detours[:0]
}

// addedJump writes the slot's unconditional jump, if it has one, as code that the input did not have.
func (a *assembler) addedJump(s *slot, origin vaddr.In) {
	if s.jumps[unconditional].size != 0 {
		a.jump(s, unconditional)
		a.endPiece(addrmap.Added, origin, 0)
	}
}

// jump writes one of the slot's jumps, if it has that one.
func (a *assembler) jump(s *slot, kind int) {
	j := s.jumps[kind]
	switch short := a.arch.ShortJumpSize; {
	case j.size == 0:
	case kind == unconditional:
		a.plainJump(j, s.Fragment)
	case a.arch.HasNearCondJump || j.size == short:
		a.out.Bytes = a.arch.AppendCondJump(a.out.Bytes, s.cond, a.aim(j, s.Fragment), j.size)
	default:
		a.out.Bytes = a.arch.AppendCondJump(a.out.Bytes, s.cond.Invert(), int32(j.size), short)
		j.size -= short
		a.plainJump(j, s.Fragment)
	}
}

// plainJump writes an unconditional jump.
func (a *assembler) plainJump(j jump, fragment int32) {
	if j.isFar {
		a.farJump(j.addr)
	} else {
		a.out.Bytes = a.arch.AppendJump(a.out.Bytes, a.aim(j, fragment), j.size)
	}
}

// aim returns the distance to the target of a jump that is about to be written. If that is not known yet, it notes a fixup.
func (a *assembler) aim(j jump, fragment int32) int32 {
	switch end := a.here() + vaddr.Offset(j.size); {
	case j.via != 0:
		return int32(a.trampolines[j.via-1].Offset - a.here())
	case j.slot == outside:
		a.branchToInput(end, j.addr, index.Jump)
	case a.slots[j.slot].Fragment == fragment:
		return int32(a.slots[j.slot].Offset - a.here())
	default:
		a.out.Fixups.addJump(arch.BranchSite(end), a.slots[j.slot].Position)
	}
	return int32(j.size)
}

// branchToInput notes that the near jump or call that ends at end leads to an address of the input.
func (a *assembler) branchToInput(end vaddr.Offset, target vaddr.In, use index.Use) {
	ref := index.Ref{Target: target, Func: a.index.EntryAt(target), Field: a.arch.BranchField, Use: use}
	a.out.Fixups.addInput(arch.BranchSite(end), &ref)
}

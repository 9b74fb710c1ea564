package emit

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// encode writes one fragment, whose jumps and offsets are settled.
func (a *Assembler) encode(first, end int) Fragment {
	g := a.plan.Graph
	a.bytes, a.pieces, a.fixups, a.steps = a.bytes[:0], a.pieces[:0], a.fixups[:0], a.steps[:0]
	align := uint32(1)
	for i := first; i < end; i++ {
		s := &a.slots[i]
		if align = max(align, uint32(s.Align)); s.PadsJump {
			align = max(align, amd64.JumpWindow)
		}
		if s.step != nil {
			a.encodeStep(i)
			continue
		}
		if s.Stub != 0 {
			a.pad(s, s.Origin)
			for p := range s.Probes {
				a.probe(&s.Probes[p], s.Origin)
			}
			a.addedJump(s.jumps[1], s.Origin)
			continue
		}
		block := &g.Blocks[s.Block]
		a.pad(s, block.Addr)
		if s.runsOn {
			a.copyCode(s.from, s.from+s.body)
			continue
		}
		from := s.from
		for p := range s.Probes {
			probe := &s.Probes[p]
			a.copyCode(from, probe.Addr)
			a.probe(probe, probe.Addr)
			from = probe.Addr
		}
		a.copyCode(from, block.Addr+block.Body)
		a.close(s, block)
	}
	return Fragment{
		Align: align, Pieces: slices.Clone(a.pieces),
		bytes: slices.Clone(a.bytes), fixups: slices.Clone(a.fixups), unwind: g.Frame.Describe(a.pieces, a.steps...),
	}
}

// mark makes a piece of the bytes that were added since the last one.
func (a *Assembler) mark(kind addrmap.Kind, old, oldSize uint32) {
	piece := addrmap.Piece{Kind: kind, Old: old, OldSize: oldSize, Size: uint32(len(a.bytes))}
	if len(a.pieces) > 0 {
		last := &a.pieces[len(a.pieces)-1]
		piece.New = last.New + last.Size
		piece.Size -= piece.New
		if kind == last.Kind && (kind == addrmap.Copy || kind == addrmap.Added) && last.Old+last.OldSize == old && a.plan.Graph.IsSeamless(old) {
			last.Size, last.OldSize = last.Size+piece.Size, last.OldSize+oldSize
			return
		}
	}
	a.pieces = append(a.pieces, piece)
}

func (a *Assembler) pad(s *slot, origin uint32) {
	if n := int(s.offset) - len(a.bytes); n > 0 {
		a.bytes = amd64.AppendNops(a.bytes, n)
		a.mark(addrmap.Added, origin, 0)
	}
}

// copyCode leaves out the idle NOPs.
func (a *Assembler) copyCode(start, end uint32) {
	for _, idle := range a.plan.Graph.DroppedNopsFrom(start) {
		if idle.Start >= end {
			break
		}
		a.copyRun(start, idle.Start)
		start = idle.End
	}
	a.copyRun(start, end)
}

func (a *Assembler) copyRun(start, end uint32) {
	if start >= end {
		return
	}
	shift := uint32(len(a.bytes)) - start
	a.bytes = append(a.bytes, a.Index.File.At(start)[:end-start]...)
	a.addRefs(a.plan.Graph.RefsIn(start, end), shift)
	a.mark(addrmap.Copy, start, end-start)
}

// addRefs notes the address fields of code that was copied by shift.
func (a *Assembler) addRefs(refs []index.Ref, shift uint32) {
	for _, ref := range refs {
		if ref.Use != index.Guess {
			ref.Site += shift
			a.fixups = append(a.fixups, fixup{ref, toInput})
		}
	}
}

func (a *Assembler) probe(p *Probe, origin uint32) {
	for _, link := range p.Links {
		f := fixup{index.Ref{Target: 8 * p.Word}, toCounter}
		switch {
		case link.To == amd64.LinkRecorder || link.To == amd64.LinkGoRecorder:
			f = fixup{index.Ref{Target: uint32(link.To)}, toRecorder}
		case link.To == amd64.LinkOriginal:
			f = fixup{a.plan.Graph.RefsIn(p.Addr, p.Addr+amd64.MaxInstSize)[0], toInput}
		case p.IsSite:
			f.kind = toSite
		}
		f.Site = uint32(len(a.bytes)) + uint32(link.Offset)
		a.fixups = append(a.fixups, f)
	}
	a.steps = amd64.AppendStackSteps(a.steps, p.Code, uint32(len(a.bytes)))
	a.bytes = append(a.bytes, p.Code...)
	a.mark(addrmap.Added, origin, 0)
}

// close writes the jumps that end a block. A call that was thought never to
// return keeps its way on like any other, so its return address stays in the fragment.
func (a *Assembler) close(s *slot, block *cfg.Block) {
	end := block.Addr + block.Body
	switch block.Ending {
	case cfg.Jump:
		a.jump(s.jumps[1], nil)
		a.mark(addrmap.Branch, end, uint32(block.JumpSize))
	case cfg.CondJump:
		a.jump(s.jumps[0], &s.cond)
		a.mark(addrmap.Branch, end, uint32(block.JumpSize))
		// A jump changes no state, and what follows it in the input may be anything.
		a.addedJump(s.jumps[1], end)
	case cfg.FallThrough:
		a.addedJump(s.jumps[1], end)
	}
}

func (a *Assembler) addedJump(j jump, origin uint32) {
	if j.size != 0 {
		a.jump(j, nil)
		a.mark(addrmap.Added, origin, 0)
	}
}

func (a *Assembler) jump(j jump, cond *amd64.Cond) {
	if j.size == 0 {
		return
	}
	end, distance := uint32(len(a.bytes))+uint32(j.size), int32(0)
	switch {
	case j.slot == outside:
		a.fixups = append(a.fixups, fixup{index.Ref{Site: end - 4, Target: j.addr, Func: a.Index.EntryAt(j.addr), Use: index.Jump}, toInput})
	case j.size == amd64.ShortJumpSize:
		distance = int32(a.slots[j.slot].offset - end)
	default:
		target := a.slots[j.slot].spot
		a.fixups = append(a.fixups, fixup{index.Ref{Site: end - 4, Target: target.offset, Func: index.FuncID(target.fragment)}, toFragment})
	}
	if cond != nil {
		a.bytes = amd64.AppendCondJump(a.bytes, *cond, distance, j.size == amd64.ShortJumpSize)
	} else {
		a.bytes = amd64.AppendJump(a.bytes, distance, j.size == amd64.ShortJumpSize)
	}
}

package amd64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// prober is the arch.Prober. What can be live is the flags: a probe saves any register that it borrows.
type prober struct{}

func probing() arch.Probing {
	return arch.Probing{
		Prober: prober{}, All: arch.Live(AllFlags), Scratch: arch.Live(AllFlags), ScratchIsShortLived: true,
		LinkField: arch.Rel32, DetourOf: DetourOf,
		RuntimeCode: runtimeCode, ProgramStart: runtimeProgramStart, LibraryStart: runtimeLibraryStart, RuntimeFrames: runtimeFrames,
	}
}

func listed(d arch.Decoder, i int) (*Inst, []byte) {
	l := d.(*Listing)
	return &l.Insts[i].Inst, l.Code(i)
}

func (prober) Effect(d arch.Decoder, i int) (reads, kills arch.Live) {
	inst, code := listed(d, i)
	read, killed := inst.Flags(code)
	return arch.Live(read), arch.Live(killed)
}

// CountingSaves allows for INC, which changes all flags but the carry.
func (prober) CountingSaves(live arch.Live) bool { return FlagSet(live)&^CF != 0 }

func (prober) FitsGate(live arch.Live) bool { return live == 0 }

// FollowScratch follows the code, also into direct calls, until all flags are set. Up to the first branch there is only one way.
// A system call or a trap merely counts as reading all. What a pointer leads to is taken to read no flag, and to set none.
func (prober) FollowScratch(file *elffile.File, addr vaddr.In) arch.ScratchFate {
	const farthest = 256
	var returns []vaddr.In
	unset := AllFlags
	for range farthest {
		var inst Inst
		code := file.At(addr)
		if !Decode(code, &inst) {
			break
		}
		reads, kills := inst.Flags(code)
		if reads == AllFlags {
			return arch.MayBeRead
		} else if reads&unset != 0 {
			return arch.SeenRead
		}
		unset &^= kills
		next := addr + vaddr.In(inst.Len)
		switch last := len(returns) - 1; {
		case unset == 0:
			return arch.Overwritten
		case inst.Flow == Next || inst.Flow == IndirectCall:
			addr = next
		case inst.Flow == Call:
			returns = append(returns, next)
			fallthrough
		case inst.Flow == Jump:
			addr = inst.BranchOperand(code, addr).Target
		case (inst.Flow == Return || inst.Flow == IndirectJump) && last >= 0:
			addr, returns = returns[last], returns[:last]
		case inst.Flow == Return:
			return arch.Returned
		default:
			return arch.MayBeRead
		}
	}
	return arch.MayBeRead
}

func (prober) OnlyCompares(d arch.Decoder, i int) bool {
	inst, code := listed(d, i)
	return inst.Writes(code) == 0 && inst.Access() != Write
}

func (prober) HasLargeFrame(d arch.Decoder) bool { return d.(*Listing).hasLargeFrame() }

func (prober) NamedByFrame(uint64) arch.Live { return 0 }

func (p prober) AppendCount(out arch.ProbeCode, s arch.ProbeStyle, live arch.Live) arch.ProbeCode {
	out.Code, out.Links = ProbeStyle(s).AppendCount(out.Code, out.Links, p.CountingSaves(live))
	return out
}

func (prober) AppendRecordTarget(out arch.ProbeCode, s arch.ProbeStyle, d arch.Decoder, i int, careful bool) (_ arch.ProbeCode, ok bool) {
	inst, code := listed(d, i)
	out.Code, out.Links, ok = ProbeStyle(s).AppendRecordTarget(out.Code, out.Links, inst, code, careful)
	return out, ok
}

func (prober) AppendGate(out arch.ProbeCode, s arch.ProbeStyle, part arch.GatePart, at arch.GatePlace) (_ arch.ProbeCode, c Cond) {
	free := NoReg
	if part == arch.GateWait && at.FrameReads&^(1<<DwarfStackPointer|1<<DwarfFramePointer) == 0 {
		free = at.Decoder.(*Listing).FreeRegister(at.First, at.End)
	}
	out.Code, out.Links, c = ProbeStyle(s).AppendGate(out.Code, out.Links, part, free)
	return out, c
}

func (prober) AppendMark(out []byte, d arch.Decoder, i int) []byte {
	inst, code := listed(d, i)
	return append(out, code[:inst.Len]...)
}

package amd64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// This file takes a followed value through a run of instructions, and across calls.

// arguments lists the registers of a call's first arguments, in order.
var arguments = [...]Reg{RDI, RSI, RDX, RCX, R8, R9}

func (isa) ArgumentNumber(r Reg) int { return slices.Index(arguments[:], r) }

// isArgument reports whether a callee may find the value through its argument registers.
func isArgument(p arch.Path) bool { return regSet(arguments[:]...).Has(p.Reg) }

func (isa) IsResult(p arch.Path) bool { return (p.Reg == RAX || p.Reg == RDX) && p.Depth == 0 }

func (isa) AfterCall(p arch.Path) (arch.Path, bool) {
	survives := (calleeSaved | 1<<RSP).Has(p.Reg) && p.Age < arch.MaxAge
	if p.Reg == RSP {
		p.Age++
	}
	p.Stale = p.Stale || inFrame(p)
	return p, survives
}

// FollowsAnyOffset is false: few registers survive a call here, so a pointer is not followed far enough for that to pay.
func (isa) FollowsAnyOffset() bool { return false }

func (isa) FrameRegisters() [2]Reg { return [2]Reg{RSP, RBP} }

func inFrame(p arch.Path) bool { return p.Reg == RSP || p.Reg == RBP && p.Offsets[0] < 0 }

func (isa) Origin(file *elffile.File, start, site vaddr.In, _ arch.Field) (vaddr.In, Reg) {
	var inst Inst
	for ; ; start = vaddr.Add(start, uint32(inst.Len)) {
		if !Decode(file.At(start), &inst) {
			inst = Inst{Len: 1}
		}
		if site == vaddr.Add(start, uint32(inst.DispOff)) && inst.DispSize > 0 {
			return start, arch.Displacement
		} else if vaddr.Add(start, uint32(inst.Len)) > site {
			return start, arch.Immediate
		}
	}
}

func (isa) Follow(file *elffile.File, addr vaddr.In, p *arch.Path, limit int, step *arch.Step) bool {
	var inst Inst
	var previous []byte
	code := file.At(addr)
	for step.Count = 1; step.Count <= limit && Decode(code, &inst); step.Count++ {
		matters := inst.Flow != Next
		// A jump reads nothing but the flags.
		if (inst.Flow == CondJump || inst.Flow == Jump) && p.Reg < NoReg || inst.ignores(p.Reg, code) && !inst.Writes(code).Has(p.Reg) {
			step.Skip()
		} else {
			step.Paths, step.Effect, step.Stored = inst.follow(code, *p, step.Paths[:0])
			if p.Depth > 0 && inFrame(*p) {
				step.Paths = inst.followFrameIndex(previous, code, *p, step.Paths)
			}
			matters = step.Settle(p) || matters
		}
		if matters {
			inst.describeStep(code, addr, file.Base, p, step)
			return true
		}
		addr, previous, code = vaddr.Add(addr, uint32(inst.Len)), code, code[inst.Len:]
	}
	return false
}

func (i *Inst) describeStep(code []byte, addr vaddr.In, base vaddr.Base, p *arch.Path, step *arch.Step) {
	i.describe(code, addr, &step.Inst)
	step.IsLocal, step.Offset = i.IsShortBranch(), 0
	step.Copies = i.opcodeMap == mapOneByte && i.opcode&^1 == 0xa4 // movs
	step.Enters = (i.Flow == IndirectCall || i.Flow == IndirectJump) && i.branchesTo(code, p)
	if p.Reg != arch.Displacement && step.Effect&(arch.ReadsThrough|arch.WritesThrough) != 0 {
		step.Offset = int32(i.memoryFor(code, p).Disp)
	}
	switch {
	case step.Effect&arch.StoresGlobally != 0:
		step.Place = i.StaticOperand(code, addr, base)
	case step.Effect&arch.Compares != 0 && testsOrder(code[i.Len:]):
		step.Effect |= arch.Orders
	case (i.Flow == IndirectCall || i.Flow == IndirectJump) && i.RIPRelative():
		step.Target = i.StaticOperand(code, addr, base)
	}
}

// branchesTo reports whether the operand of an indirect branch is the value at a path.
func (i *Inst) branchesTo(code []byte, p *arch.Path) bool {
	if i.mod() == 3 {
		return p.Depth == 0 && p.Reg == i.rm()
	}
	f := follower{path: *p, memory: i.memoryFor(code, p)}
	return p.Depth == 1 && f.offsetInMemory() == 0
}

package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// This file takes a followed value through a run of instructions, and across calls.

const lastArgument Reg = 7

func (isa) ArgumentNumber(r Reg) int {
	if r > lastArgument {
		return -1
	}
	return int(r)
}

func (isa) IsResult(p arch.Path) bool { return p.Reg <= 1 && p.Depth == 0 }

func (isa) AfterCall(p arch.Path) (arch.Path, bool) {
	survives := calleeSaved.Has(p.Reg) && p.Age < arch.MaxAge
	if p.Reg == sp {
		p.Age++
	}
	p.Stale = p.Stale || inFrame(p)
	return p, survives
}

func inFrame(p arch.Path) bool { return (p.Reg == sp || p.Reg == fp) && p.Depth > 0 }

// ReturnAddress is Displaced, since it points into the caller and not at its entry.
func (isa) ReturnAddress() arch.Path { return arch.Path{Reg: lr, Displaced: true} }

func (isa) Origin(_ *elffile.File, _, site vaddr.In, field arch.Field) (vaddr.In, Reg) {
	return vaddr.Add(site, field.Size()-instSize), arch.Displacement
}

func (isa) Follow(file *elffile.File, addr vaddr.In, p arch.Path, limit int, step *arch.Step) bool {
	f := follower{Step: step}
	code := file.At(addr)
	for step.Count = 1; step.Count <= limit && len(code) >= instSize; step.Count++ {
		f.before, f.word, f.after, f.path = f.word, instAt(code), code[instSize:], p
		var ok bool
		if step.Inst, ok = f.word.describe(addr); !ok {
			break
		}
		if f.apply(); step.Flow != arch.Next || step.Effect != 0 || len(step.Paths) != 1 || step.Paths[0] != p {
			step.IsLocal = step.Flow == arch.CondJump
			if step.Flow == arch.IndirectCall || step.Flow == arch.IndirectJump {
				step.Target = slotBefore(file, addr, f.word.rn())
			}
			return true
		}
		addr, code = addr+instSize, f.after
	}
	return false
}

// slotBefore returns the fixed address that the instructions just before addr load a register from, as a PLT entry does, or else 0.
func slotBefore(file *elffile.File, addr vaddr.In, r Reg) vaddr.In {
	const longest = 4
	for at := addr - instSize; addr-at < longest*instSize; at -= instSize {
		load, first := instAt(file.At(at)), instAt(file.At(at-instSize))
		if a, _ := load.access(); load.hasPageOffset() && a.isLoad && a.regs[0] == r && first.isADRP() && first.rd() == a.base {
			return first.target(at-instSize) + vaddr.In(a.offset)
		}
	}
	return 0
}

func (isa) PassedSlots(before []byte, slot arch.Path, out []arch.Path) []arch.Path {
	var written arch.RegSet
	for at := len(before) - instSize; inFrame(slot) && at >= max(len(before)-lookBack*instSize, 0) && !written.Has(slot.Reg); at -= instSize {
		word := instAt(before[at:])
		if flow, _ := word.flow(); flow != arch.Next {
			break
		}
		if addend, ok := word.immediateSum(); ok && word.rn() == slot.Reg && word.rd() <= lastArgument && !written.Has(word.rd()) {
			f := follower{Step: &arch.Step{Paths: out}, path: slot}
			f.advance(word.rd(), slot, addend, false)
			out = f.Paths
		}
		_, writes := word.registers()
		written |= writes
	}
	return out
}

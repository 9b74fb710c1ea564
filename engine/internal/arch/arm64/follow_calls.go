package arm64

import (
	"iter"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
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

// LoadSize is that of the four registers of an ld4.
func (isa) LoadSize([]byte) uint32 { return 4 * vectorSize }

func (isa) FollowsAnyOffset() bool { return true }

func (isa) FrameRegisters() [2]Reg { return [2]Reg{sp, fp} }

func inFrame(p arch.Path) bool { return (p.Reg == sp || p.Reg == fp) && p.Depth > 0 }

// ReturnAddress is Displaced, since it points into the caller and not at its entry.
func (isa) ReturnAddress() arch.Path { return arch.Path{Reg: lr, Displaced: true} }

// Origin takes a plain field for an address that the instruction leaves in its register, even if that is a load.
func (isa) Origin(_ *elffile.File, _, site vaddr.In, field arch.Field) (vaddr.In, Reg) {
	if !field.IsBits() {
		return site, arch.Immediate
	}
	return vaddr.Add(site, field.Size()-instSize), arch.Displacement
}

// watchedFor returns what an instruction must concern to branch, or to do anything with the value at a path.
func watchedFor(p *arch.Path) concerns {
	if p.Reg >= arch.FirstVector {
		return mayBranch | usesVectors
	}
	return mayBranch | concerns(only(p.Reg))
}

func (isa) Follow(file *elffile.File, addr vaddr.In, p *arch.Path, limit int, step *arch.Step) bool {
	code, watched, isField := file.At(addr), watchedFor(p), p.Reg == arch.Immediate || p.Reg == arch.Displacement
	if inFrame(*p) { // PassedSlots may ask for the offset
		step.Met |= p.Meets(0, arch.AnyOffset)
	}
	words := flat.Records[Inst](code)
	words = words[:min(len(words), limit)]
	for i, word := range words {
		if word.concerns()&watched == 0 && !isField {
			continue
		}
		if step.Count = i + 1; !word.describe(addr+vaddr.In(i*instSize), &step.Inst) {
			return false
		}
		if step.IsLocal = step.Flow == arch.CondJump; word.form().flow != arch.Next && p.Reg < noReg {
			step.Skip()
			return true
		}
		f := follower{file: file, word: word, Step: step, path: *p, after: code[(i+1)*instSize:]}
		if i > 0 {
			f.before = words[i-1]
		}
		if f.apply(); step.Settle(p) || step.Flow != arch.Next {
			if step.Flow == arch.IndirectCall || step.Flow == arch.IndirectJump {
				step.Load, step.Target = loadBefore(file, step.Addr, word.rn())
			}
			return true
		}
	}
	step.Count = len(words) + 1
	return false
}

// writerBefore returns the last instruction that writes a register on the straight way to addr, with all that it and the
// later ones write. It reports false if there is none nearby, or a call comes first.
func writerBefore(file *elffile.File, addr vaddr.In, r Reg) (word Inst, at vaddr.In, written arch.RegSet, ok bool) {
	section := file.SectionAt(addr)
	for at = addr; addr-at < lookBack*instSize && at >= section.Start()+instSize; {
		at -= instSize
		word = instAt(section.Data[at-section.Start():])
		if flow, _ := word.flow(); flow != arch.Next && flow != arch.CondJump {
			break
		}
		_, writes := word.registers()
		if written |= writes; writes.Has(r) && !word.isHint() {
			return word, at, written, true
		}
	}
	return 0, 0, 0, false
}

// loadBefore returns the instruction that has loaded a register for the branch at addr, or else 0. slot is the
// address that it loads from, if the page is taken straight before, as in a PLT entry.
func loadBefore(file *elffile.File, addr vaddr.In, r Reg) (load, slot vaddr.In) {
	word, at, _, _ := writerBefore(file, addr, r)
	if word.isMove() {
		word, at, _, _ = writerBefore(file, at, word.rm())
	}
	a, _ := word.access()
	if !a.isLoad || a.count != 1 {
		return 0, 0
	}
	if first := instAt(file.At(at - instSize)); word.hasPageOffset() && first.isADRP() && first.rd() == a.base {
		slot = first.target(at-instSize) + vaddr.In(a.offset)
	}
	return at, slot
}

func (isa) PassedSlots(before []byte, slot arch.Path, out []arch.Path) []arch.Path {
	if !inFrame(slot) {
		return out
	}
	words := flat.Records[Inst](before[max(len(before)-lookBack*instSize, len(before)%instSize):])
	for at, word := range slices.Backward(words) {
		if word.form().concerns&mayBranch != 0 {
			if flow, _ := word.flow(); flow != arch.Next {
				break
			}
		}
		if addend, ok := word.immediateSum(); word.rn() == slot.Reg && ok && word.rd() <= lastArgument && !writesAny(words[at+1:], only(slot.Reg)|only(word.rd())) {
			f := follower{Step: &arch.Step{Paths: out}, path: slot}
			f.advance(word.rd(), slot, addend, false)
			out = f.Paths
		}
	}
	return out
}

func (isa) FramePointers(code []byte, base Reg) iter.Seq2[int, arch.FramePointer] {
	return func(yield func(int, arch.FramePointer) bool) {
		for i, word := range flat.Records[Inst](code) {
			offset, isSum := word.immediateSum()
			if isSum && word.rn() == base && word.rd() < fp && !yield((i+1)*instSize, arch.FramePointer{Reg: word.rd(), Offset: offset}) {
				return
			}
		}
	}
}

func writesAny(words []Inst, set arch.RegSet) bool {
	return slices.ContainsFunc(words, func(word Inst) bool {
		if word.concerns()&concerns(set) == 0 {
			return false
		}
		_, writes := word.registers()
		return writes&set != 0
	})
}

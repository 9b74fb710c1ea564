package index

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// This file follows a value through memcpy into the stack frame, which is how compilers fill a large local array:
//
//	lea  -80(%rbp), %rdi          the code just before the call shows where the copy goes
//	lea  constant(%rip), %rsi     the value is 8 bytes past RSI
//	call memcpy                   ... and now also at -72(%rbp)

// setUpBytes is how far before a copy its destination is looked for.
const setUpBytes = 64

// followCopy sends the value on from its new slot, if the path leads to it from the copy's source. The copy is taken to be long enough.
func (f *follower) followCopy(copier *arch.Inst, path *arch.Path, depth int) {
	if path.Depth == 0 || path.Offsets[0] < 0 || f.Arch.ArgumentNumber(path.Reg) != 1 || depth == tracing {
		return
	}
	l, id := &f.levels[depth], f.RangeAt(copier.Addr)
	if l.step.Met |= path.Meets(0, arch.AnyOffset); path.Offsets[0] == arch.AnyOffset || id == None {
		return
	}
	start := max(f.Funcs[id].Addr+setUpBytes, copier.Addr) - setUpBytes
	for _, frame := range f.Arch.FrameRegisters() {
		for next, pointer := range f.Arch.FramePointers(f.File.At(start)[:copier.Addr-start], frame) {
			if !f.becomesDestination(state{start + vaddr.In(next), arch.Path{Reg: pointer.Reg}}, copier.Addr) {
				continue
			}
			slot, _ := path.Loaded().Behind(frame, int64(pointer.Offset)+int64(path.Offsets[0]))
			l.work.add(copier.End(), &slot)
			if depth == 0 && slot.Depth == 1 {
				f.stores = appendNew(f.stores, state{copier.Addr, slot})
			}
			// A loop may go on to walk the copy with a register that is set before it.
			for _, walk := range f.walksFrom(state{copier.Addr, slot}, path.Offsets[0]) {
				l.work.add(walk.addr, &walk.path)
			}
		}
	}
}

// becomesDestination reports whether a pointer is in the first argument's register at a copy, with no branch on the way there.
func (b *builder) becomesDestination(pointer state, copier vaddr.In) bool {
	var step arch.Step
	for pointer.addr < copier && b.Arch.Follow(b.File, pointer.addr, &pointer.path, setUpBytes, &step) && step.Addr < copier {
		if step.Flow != arch.Next {
			return false
		}
		for _, moved := range step.Paths {
			if moved.Depth == 0 && !moved.Displaced && b.becomesDestination(state{step.End(), moved}, copier) {
				return true
			}
		}
		if pointer.addr = step.End(); !step.Stays {
			return false
		}
	}
	return b.Arch.ArgumentNumber(pointer.path.Reg) == 0
}

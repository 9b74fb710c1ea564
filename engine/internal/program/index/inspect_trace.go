package index

import (
	"debug/elf"
	"iter"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// An x86-64 instruction that works through a register does not show which function or variable it means. This file finds
// that out when it matters, by following the addresses that the function has got hold of up to their uses:
//
//	mov  v@GOTPCREL(%rip), %rax
//	mov  %rdx, 8(%rax)             stores to v+8
//	call *16(%rax)                 calls what v+16 holds

// tracing is the depth at which such an address is followed. No callee is entered from there.
const tracing = maxCalls + 1

// arrival is an instruction that branches to a traced address, or that has an effect at an offset from it.
type arrival struct {
	arch.Inst
	effect arch.Effect
	offset int32
}

func (a *arrival) branchUse() (Use, bool) {
	if a.Flow == arch.IndirectJump {
		return Jump, a.effect == 0
	}
	return Call, a.effect == 0
}

// startAt returns the state from which the address in a reference is traced. Decoding must have found its instruction.
func (b *builder) startAt(ref *dataRef) state {
	addr, field := b.Arch.Origin(b.File, ref.Site-vaddr.In(ref.Lead), ref.Site, ref.Field)
	if ref.isInSlot {
		return state{addr, arch.Path{Reg: field, Depth: 1}}
	}
	return state{addr, arch.Path{Reg: field, FromGOT: b.fromGOT[ref.Site]}}
}

// trace returns the arrivals of a value within its function. The result is scratch memory.
func (f *follower) trace(start state, steps int) []arrival {
	f.arrivals = f.arrivals[:0]
	f.followFor(steps, start, tracing)
	return slices.DeleteFunc(f.arrivals, func(a arrival) bool { return f.Owner(f.RangeAt(a.End()-1)) != f.Owner(f.RangeAt(start.addr)) })
}

func (f *follower) noteArrival(step *arch.Step, path *arch.Path) {
	if step.Enters && !path.Displaced {
		f.arrivals = append(f.arrivals, arrival{Inst: step.Inst})
	} else if step.Effect&touches != 0 {
		f.arrivals = append(f.arrivals, arrival{step.Inst, step.Effect, step.Offset})
	}
}

// arrivalsOf is trace with a cache.
func (f *follower) arrivalsOf(start state) []arrival {
	arrivals, known := f.traced[start]
	if !known {
		arrivals = slices.Clone(f.trace(start, maxSteps))
		f.traced[start] = arrivals
	}
	return arrivals
}

// dataBefore yields the data that the last few references before the end of an instruction lead to.
func (f *follower) dataBefore(inst *arch.Inst, few int) iter.Seq[dataRef] {
	return func(yield func(dataRef) bool) {
		id := f.RangeAt(inst.Addr)
		if id == None {
			return
		}
		for _, refs := range [...][]Ref{f.RefsOf(id), f.DerivedIn(f.Funcs[id].Range())} {
			end := sort.Search(len(refs), func(i int) bool { return refs[i].Site >= inst.End() })
			for i := end - 1; i >= max(end-few, 0); i-- {
				if ref := &refs[i]; ref.Lead > 0 && !ref.Use.IsBranch() && !f.directory.covers(ref.Target) && !yield(f.pastGOT(ref)) {
					return
				}
			}
		}
	}
}

// variableStoredBy returns the address that a store writes to, if that is in a variable. An index counts as 0.
func (f *follower) variableStoredBy(store *arch.Inst) (vaddr.In, bool) {
	const few = 16
	for data := range f.dataBefore(store, few) {
		if !data.mayBeBase() || !f.isVariable(data.Target) {
			continue
		}
		for _, a := range f.arrivalsOf(f.startAt(&data)) {
			if a.Addr == store.Addr && a.effect&arch.WritesThrough != 0 {
				return vaddr.Add(data.Target, uint32(a.offset)), true
			}
		}
	}
	return 0, false
}

// mayBeBase reports whether a register may be added to the address, or take it.
func (ref *Ref) mayBeBase() bool { return ref.Use == Address || !ref.Field.IsRelative() }

func (f *follower) isVariable(addr vaddr.In) bool {
	section := f.File.SectionAt(addr)
	return section != nil && section.Has(elf.SHF_WRITE) && section.Name != ".data.rel.ro" && !f.isSlot(addr)
}

// calleeOf returns the function, slot or PLT entry that an indirect branch leads to, or 0. If the branch passes the value at
// the path as an argument, a variable is taken to hold the function that it starts with.
func (f *follower) calleeOf(branch *arch.Inst, path *arch.Path) vaddr.In {
	const few = 6
	for _, ref := range f.DerivedIn(vaddr.Between(branch.End()-1, branch.End())) {
		if ref.Use.IsBranch() {
			return ref.Target
		}
	}
	if path.Depth > 0 || f.Arch.ArgumentNumber(path.Reg) < 0 {
		return 0
	}
	for data := range f.dataBefore(branch, few) {
		cells, _ := f.reachedCells(&data.Ref, f.cells)
		for _, c := range cells {
			start := f.startAt(&data)
			start.path, _ = data.pathTo(c, start.path.Reg)
			if f.EntryAt(c.value) != None && slices.ContainsFunc(f.arrivalsOf(start), func(a arrival) bool { return a.Addr == branch.Addr && a.effect == 0 }) {
				return c.value
			}
		}
	}
	return 0
}

// followFarFields follows the addresses that code loads from a variable beyond its first few, which reachedCells has returned.
func (b *builder) followFarFields(data *dataRef, cells, reached []cell, f *follower, found *findings) {
	const farthest = 64 << 10
	if data.Lead == 0 || data.Use != Address && data.Use != Guess || len(cells) == 0 || data.Target > cells[len(cells)-1].place || data.Target+farthest < cells[0].place {
		return
	}
	o := b.objectAt(data.Target)
	if o.isVtable || o.End == 0 {
		return
	}
	first := data.Target
	if len(reached) > 0 {
		first = reached[len(reached)-1].place + 1
	}
	if cells = cellsIn(cells, vaddr.Between(first, o.End)); len(cells) == 0 {
		return
	}
	for _, a := range f.arrivalsOf(b.startAt(data)) {
		if a.effect&(arch.ReadsThrough|arch.UsesOffset) != arch.ReadsThrough {
			continue
		}
		field := dataRef{Ref: Ref{Target: vaddr.Add(data.Target, uint32(a.offset))}}
		loaded := cellsIn(cells, vaddr.Sized(field.Target, b.Arch.LoadSize(b.File.At(a.Addr))))
		for _, c := range loaded[:min(len(loaded), maxItems)] {
			if path, ok := field.pathTo(c, arch.Displacement); ok {
				found.add(b, f, state{a.Addr, path}, c.value, vaddr.InRange{})
			}
		}
	}
}

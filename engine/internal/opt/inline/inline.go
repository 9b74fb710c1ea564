// Package inline chooses the calls that are replaced by a copy of their callee's code.
//
// A call and its return are two taken branches, which is most of the cost of a small function. But linked code
// can't be inlined in general: the callee's stack offsets and unwind rules assume a pushed return address. So only
// the instructions that need no stack frame are copied. Where a path needs one, the copy calls into the middle of the callee:
//
//	get:   test %rdi, %rdi       caller:  test %rdi, %rdi
//	       je slow                        je 1f
//	       mov (%rdi), %eax               mov (%rdi), %eax
//	       ret                   back:    ...
//	slow:  push %rbx             1:       call slow
//	       ...                            jmp back
//
// A call of a PLT entry is inlined too, and becomes an indirect call through the entry's GOT slot.
package inline

import (
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Policy says when inlining is worth it.
type Policy struct {
	// MinSaved is the fewest taken branches that inlining a function must save each of its calls, on average.
	MinSaved float64
	// BytePrice is the number of taken branches that each byte of growth must save in all. At 0, size is free.
	BytePrice float64
}

// Inliner knows the functions that are worth inlining. It is safe for concurrent use.
type Inliner struct {
	index *index.Index
	// callees is indexed by function, and mostly nil.
	callees   []*callee
	bytePrice float64
}

// New prepares those of the functions for inlining that the policy allows. PLT entries need no preparing.
func New(x *index.Index, functions []*match.Function, policy Policy, workers parallel.Workers) *Inliner {
	in := &Inliner{index: x, callees: make([]*callee, len(x.Funcs)), bytePrice: policy.BytePrice}
	workers.Each(len(functions), func(_, i int) {
		f := functions[i]
		if c := newCallee(x, f.Graph, &f.Counts); c != nil && c.saved >= policy.MinSaved {
			in.callees[f.Graph.Func] = c
		}
	})
	for id := range x.NamedAtRunTime {
		in.callees[id] = nil
	}
	// Debuggers set breakpoints in these, even without DWARF, to learn of code that is generated or loaded at run time.
	for _, hook := range []string{"__jit_debug_register_code", "_dl_debug_state"} {
		for _, name := range x.Named(hook) {
			if id := x.EntryAt(name.Addr); id != index.None {
				in.callees[id] = nil
			}
		}
	}
	return in
}

// Resumed returns the blocks of a function that its inlined copies call into.
func (in *Inliner) Resumed(id index.FuncID) []cfg.BlockID {
	if c := in.callee(id); c != nil {
		return c.resumed
	}
	return nil
}

// CalledInstead returns the function that an inlined call of id still calls on its likeliest path, or None.
// For `f() { g(); }` that is g. A function that is never inlined stands for itself.
func (in *Inliner) CalledInstead(id index.FuncID) index.FuncID {
	if c := in.callee(id); c != nil {
		return c.tailCallee
	}
	return id
}

// Choose returns the calls of a function that are worth inlining.
func (in *Inliner) Choose(g *cfg.Graph, counts *cfg.Counts) (chosen []plan.Inline) {
	// A tool that patches the function may look for a call in it, and Go's tables can describe only the function's own code.
	if in.index.Funcs[g.Func].Has(index.KeepNops | index.HasPCTables) {
		return nil
	}
	for id := range g.Hubs() {
		if block := &g.Blocks[id]; counts.Blocks[id] > 0 && (block.Has(cfg.HasCall) || block.Ending == cfg.Jump) {
			chosen = in.appendChosen(chosen, g, id, counts.Blocks[id])
		}
	}
	return chosen
}

func (in *Inliner) appendChosen(chosen []plan.Inline, g *cfg.Graph, id cfg.BlockID, count uint64) []plan.Inline {
	block := &g.Blocks[id]
	call, end := block.Addr, vaddr.Add(block.Addr, block.Body)
	for _, ref := range g.RefsIn(block.Addr, end) {
		if ref.Use != index.Call {
			continue
		}
		var body *plan.Body
		returnAddress := vaddr.Add(ref.Site, ref.Field.Size())
		if c := in.callee(ref.Func); c == nil {
			body = in.bypass(ref.Target, plan.CallIndirect, count)
		} else if in.pays(c, count) && !in.returnsTwice(returnAddress) {
			body = &c.Body
		}
		if body != nil {
			call = in.index.Arch.InstructionAround(in.index.File.At(call), call, ref.Site)
			chosen = append(chosen, plan.Inline{Block: id, Addr: call, Size: vaddr.Distance(call, returnAddress), Count: count, Body: body})
		}
	}
	edge, _ := g.Out(id)
	if block.Ending == cfg.Jump && g.Edges[edge].To == cfg.Exit {
		if body := in.bypass(g.Edges[edge].Addr, plan.JumpIndirect, count); body != nil {
			chosen = append(chosen, plan.Inline{Block: id, Addr: end, Size: uint32(block.JumpSize), Count: count, Body: body})
		}
	}
	return chosen
}

func (in *Inliner) pays(c *callee, count uint64) bool {
	return in.bytePrice == 0 || float64(count)*c.saved >= (float64(c.hotBytes)-float64(in.index.Arch.CallSize))*in.bytePrice
}

// bypass is pltBody for a call that runs count times. If the entry takes more than its jump to load the slot, copying it must pay,
// unless the call would be a far one, which is about as long.
func (in *Inliner) bypass(addr vaddr.In, kind plan.StepKind, count uint64) *plan.Body {
	body := pltBody(in.index, addr, kind)
	if body != nil && in.index.Spread == index.Near && len(body.Steps) > 1 && len(body.Steps[0].Refs) > 0 && !in.pays(&callee{saved: savesJump, hotBytes: body.Steps[0].Size + body.Steps[1].Size}, count) {
		return nil
	}
	return body
}

// returnsTwice reports whether the compiler marked a return address as the target of an indirect jump, as it does
// after setjmp. The calls in an inlined copy would have return addresses of their own, without that mark.
func (in *Inliner) returnsTwice(returnAddress vaddr.In) bool {
	inst, _ := in.index.Arch.Decode(in.index.File.At(returnAddress), returnAddress)
	return inst.IsBranchMark()
}

func (in *Inliner) callee(id index.FuncID) *callee {
	if id == index.None {
		return nil
	}
	return in.callees[id]
}

// pltBody returns the code of the PLT entry at addr, with its jump as a step of that kind, or nil if there is none.
// The copy goes through the same GOT slot, so lazy binding and interposition work as before.
func pltBody(x *index.Index, addr vaddr.In, kind plan.StepKind) *plan.Body {
	if s := x.File.SectionAt(addr); s == nil || !s.IsPLT() {
		return nil
	}
	run, fields, ok := x.Arch.ScanPLTEntry(x.File.At(addr), addr)
	if !ok {
		return nil
	}
	load := plan.Step{Addr: run.Start, Size: vaddr.Distance(run.Start, run.End), Next: 1}
	jump := plan.Step{Kind: kind, Addr: run.End, Size: run.ExitSize, Next: plan.Return}
	for _, field := range fields {
		step := &jump
		if field.Site < run.End {
			step = &load
		}
		step.Refs = append(step.Refs, index.Ref{Site: field.Site, Target: field.Target, Field: field.Field, Func: index.None, Use: index.Read})
	}
	steps := []plan.Step{load, jump}
	if load.Size == 0 {
		steps = steps[1:]
	}
	return &plan.Body{Callee: index.None, Steps: steps, OutOfLine: len(steps), Cold: len(steps)}
}

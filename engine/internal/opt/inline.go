package opt

import (
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

const (
	// minSaved is the fewest taken branches that inlining must save a call, on average.
	minSaved = 0.5
	// A byte of growth must save one taken branch for every callsPerByte calls in the whole profile.
	callsPerByte = 4e6
)

// inliner chooses the calls that give way to their callee's code.
type inliner struct {
	index *index.Index
	// bodies is by function, and mostly nil.
	bodies []*body
	// bytePrice is the number of taken branches that a byte of growth must save. At 0, all that can be is inlined.
	bytePrice float64
}

// newInliner prepares the functions whose inlining would save a call at least minSaved taken branches.
// With OneCopy there are none, since a breakpoint would miss the copies, and only PLT entries are inlined.
func newInliner(p *cfg.Input, functions []*match.Function, minSaved, bytePrice float64, workers parallel.Workers) *inliner {
	in := &inliner{index: p.Index, bodies: make([]*body, len(p.Index.Funcs)), bytePrice: bytePrice}
	if p.OneCopy {
		return in
	}
	workers.Each(len(functions), func(_, i int) {
		f := functions[i]
		if in.index.Funcs[f.Graph.Func].Has(index.HasPCTables) {
			return
		}
		if b := newBody(in.index, f.Graph, &f.Counts); b != nil && b.saved >= minSaved {
			in.bodies[f.Graph.Func] = b
		}
	})
	// Debuggers stop in these, DWARF or not, to learn of code that is generated or loaded at run time.
	for _, hook := range []string{"__jit_debug_register_code", "_dl_debug_state"} {
		for _, name := range in.index.Named(hook) {
			if id := in.index.EntryAt(name.Addr); id != index.None {
				in.bodies[id] = nil
			}
		}
	}
	return in
}

// apply adds to a plan the calls that are worth inlining, and the blocks that others' copies of this function call.
func (in *inliner) apply(plan *emit.Plan, counts *cfg.Counts) {
	g := plan.Graph
	if own := in.bodies[g.Func]; own != nil {
		plan.Entered = own.entered
	}
	// A tool that patches the function may look for a call, and a runtime's tables describe only the function's own code.
	if in.index.Funcs[g.Func].Has(index.KeepNops | index.HasPCTables) {
		return
	}
	for _, nodes := range plan.Fragments {
		for i := range nodes {
			id := nodes[i].Block
			if block := &g.Blocks[id]; counts.Blocks[id] > 0 && (block.Has(cfg.HasCall) || block.Ending == cfg.Jump) {
				nodes[i].Inlines = in.choose(g, id, counts.Blocks[id])
			}
		}
	}
}

func (in *inliner) choose(g *cfg.Graph, id cfg.BlockID, count uint64) (chosen []emit.Inline) {
	block := &g.Blocks[id]
	start, end := block.Addr, block.Addr+block.Body
	for _, ref := range g.RefsIn(block.Addr, end) {
		if ref.Use != index.Call {
			continue
		}
		var code *emit.Body
		if b := in.bodyOf(ref.Func); b == nil {
			code = stubBody(in.index, ref.Target, false)
		} else if in.pays(b, count) && !in.isMarked(ref.Site+4) {
			code = &b.Body
		}
		if code != nil {
			start = in.instructionAt(start, ref.Site)
			chosen = append(chosen, emit.Inline{Addr: start, Size: ref.Site + 4 - start, Body: code})
		}
	}
	if edge, _ := g.Out(id); block.Ending == cfg.Jump && g.Edges[edge].To == cfg.Exit {
		if code := stubBody(in.index, g.Edges[edge].Addr, true); code != nil {
			chosen = append(chosen, emit.Inline{Addr: end, Size: uint32(block.JumpSize), Body: code})
		}
	}
	return chosen
}

func (in *inliner) pays(b *body, count uint64) bool {
	return in.bytePrice == 0 || float64(count)*b.saved >= (float64(b.bytes)-amd64.CallSize)*in.bytePrice
}

// isMarked reports whether a callee may come back to its return address by an indirect jump,
// as setjmp does. The calls in a copy have return addresses of their own, with no such marker.
func (in *inliner) isMarked(returnAddress uint32) bool {
	var inst amd64.Inst
	return amd64.Decode(in.index.File.At(returnAddress), &inst) && inst.IsEndBranch()
}

func (in *inliner) bodyOf(id index.FuncID) *body {
	if id == index.None {
		return nil
	}
	return in.bodies[id]
}

// instructionAt returns the start of the instruction that holds addr, given that of an earlier one.
func (in *inliner) instructionAt(start, addr uint32) uint32 {
	var inst amd64.Inst
	for code := in.index.File.At(start); amd64.Decode(code, &inst) && start+uint32(inst.Len) <= addr; code = code[inst.Len:] {
		start += uint32(inst.Len)
	}
	return start
}

package instrument

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// On AArch64 a probe needs two registers. A call or a return is taken to read them all, since a compiler that has seen
// the callee may keep a value in any. But it never does so in the two that the ABI sets aside for the linker.
//
// Most functions never touch those, so one wrong guess that they are live would spread through the program. They
// count as live between functions only where some code is seen to use them, as assembly may.

// findScratchKeepers returns the functions that a value in a scratch register may pass through.
func findScratchKeepers(x *index.Index, workers parallel.Workers) []bool {
	takes, isReadAfter := make([]bool, len(x.Funcs)), make([]bool, len(x.Refs))
	workers.Each(len(x.Funcs), func(_, id int) {
		takes[id] = x.Arch.Probes.FollowScratch(x.File, x.Funcs[id].Addr) == arch.SeenRead
		for i, ref := range x.RefsOf(index.FuncID(id)) {
			if ref.Use == index.Call && ref.Func != index.None && !x.NeverReturns(ref.Target) {
				isReadAfter[int(x.Funcs[id].FirstRef)+i] = x.Arch.Probes.FollowScratch(x.File, vaddr.Add(ref.Site, ref.Field.Size())) == arch.SeenRead
			}
		}
	})
	keeps := make([]bool, len(x.Funcs))
	var pending []index.FuncID
	keep := func(id index.FuncID) {
		if !keeps[id] {
			keeps[id], pending = true, append(pending, id)
		}
	}
	for i := range x.Refs {
		if isReadAfter[i] {
			keep(x.Refs[i].Func)
		}
	}
	for len(pending) > 0 {
		id := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		for ref := range callees(x, id) {
			keep(ref.Func)
		}
	}
	for id := range index.FuncID(len(x.Funcs)) {
		keeps[id] = keeps[id] || x.Funcs[id].Has(index.AddressTaken) && x.ResolvesTLS(id)
		for ref := range callees(x, id) {
			keeps[id] = keeps[id] || takes[ref.Func]
		}
	}
	return keeps
}

// passedOn returns what the function that is being planned is taken to pass to other code, whatever its conventions.
func (p *planner) passedOn() arch.Live {
	if p.style == arch.GoProbes {
		return p.prober.GoPassed
	}
	if keeps := p.conventions.keepsScratch; keeps != nil && (keeps[p.graph.Func] || p.usesScratch()) {
		return p.prober.All
	}
	return p.prober.All &^ p.prober.Scratch
}

func (p *planner) usesScratch() bool {
	for i := range p.builder.Listing.Insts {
		if reads, kills := p.prober.Effect(p.builder.Decoder, i); (reads|kills)&p.prober.Scratch != 0 {
			return true
		}
	}
	return false
}

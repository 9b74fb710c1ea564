package asm

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Text is all the new code, in the order of its addresses. Every function's entry is in Hot.
type Text struct{ Hot, Cold []*Fragment }

// Assemble returns the code for each function of a plan.
func Assemble(x *index.Index, p *plan.Plan, workers parallel.Workers) []*Code {
	code, assemblers := make([]*Code, len(p.Functions)), newAssemblers(x, workers)
	moves := make([]bool, len(x.Funcs))
	for i := range p.Functions {
		moves[p.Functions[i].Graph.Func] = true
	}
	for i := range assemblers {
		assemblers[i].moves = moves
	}
	workers.Each(len(code), func(worker, i int) { code[i] = assemblers[worker].assemble(&p.Functions[i]) })
	return code
}

// Arrange puts the code of a plan in an order.
func Arrange(code []*Code, order plan.Order) Text {
	lookUp := func(ids []plan.FragmentID) []*Fragment {
		fragments := make([]*Fragment, len(ids))
		for i, id := range ids {
			fragments[i] = &code[id.Function].Fragments[id.Fragment]
		}
		return fragments
	}
	return Text{lookUp(order.Hot), lookUp(order.Cold)}
}

// assembler assembles one function at a time. Its slices are scratch space.
type assembler struct {
	index *index.Index
	arch  *arch.Arch
	plan  *plan.Function
	// moves says which functions have new code. It is nil if that is not known yet.
	moves    []bool
	rewrites arch.Rewrites

	// slots holds the plan's nodes, fragment after fragment.
	slots []slot
	// slotOf holds the first slot of each block, then the slot of its twin, and after those the slot of each stub.
	slotOf []int32
	// starts holds the first slot of each fragment, and then the number of slots.
	starts      []int
	calls       []inlinedCall
	trampolines []trampoline
	shortJumps  []jumpID
	refs        cfg.RefFinder

	// out is the fragment that is being encoded.
	out Fragment
	// dropsPieces describes each fragment as one added piece. Exact pieces would take half of all memory.
	dropsPieces bool
	detours     []detour
	stackSteps  []arch.StackStep
	// results holds the memory of the finished code.
	results arenas
	// Keeps two assemblers in one slice off each other's cache lines.
	_ [64]byte
}

type arenas struct {
	bytes  flat.Arena[byte]
	pieces flat.Arena[addrmap.LocalPiece]
}

// newAssemblers returns an assembler for each worker.
func newAssemblers(x *index.Index, workers parallel.Workers) []assembler {
	return slices.Repeat([]assembler{{index: x, arch: x.Arch}}, workers.Count())
}

// assemble returns a function's code, which shares no memory with the plan.
func (a *assembler) assemble(f *plan.Function) *Code {
	g := f.Graph
	a.plan = f
	a.listRewrites()
	a.fillSlots()
	for i := range f.Fragments {
		a.chooseJumps(a.starts[i], a.starts[i+1])
		a.relax(a.starts[i], a.starts[i+1], a.addTrampolines(a.starts[i], a.starts[i+1]))
	}
	// From here on, every slot has its offset.
	code := &Code{Func: g.Func, Fragments: make([]Fragment, len(f.Fragments)), Forwarding: g.Forwarding}
	for i := range f.Fragments {
		fragment := &code.Fragments[i]
		fragment.Code, fragment.Number, fragment.IsTwin = code, int32(i), f.Twin.FirstFragment > 0 && i >= f.Twin.FirstFragment
		a.encode(fragment, a.starts[i], a.starts[i+1])
	}
	if f.DirectEntry != nil {
		code.DirectEntry = a.slots[*a.slotOfNode(f.DirectEntry)].Position
	}
	if f.Twin.Entry != nil {
		code.TwinEntry = a.slots[*a.slotOfNode(f.Twin.Entry)].Position
	}
	a.keepEntry(&code.Fragments[0])
	extras := Extras{Tables: a.tables(), Inlines: a.describeInlines()}
	a.listSymbols(&extras)
	a.listKept(&extras)
	code.Extras = extras.stored()
	if g.Forwarding.Short || g.Forwarding.IsFar {
		code.RelayUnwind = new(g.Frame.Describe([]addrmap.LocalPiece{{Kind: addrmap.Added, Old: g.Forwarding.Addr, Size: uint32(a.arch.NearJumpSize)}}))
	}
	return code
}

// keepEntry preserves what the function's callers may count on: the bytes before its entry, and its alignment.
func (a *assembler) keepEntry(entry *Fragment) {
	f := &a.index.Funcs[a.plan.Graph.Func]
	entry.PrefixSize = f.PrefixSize
	// A C++ pointer to a member function is odd if the function is virtual, so a real address must be even.
	entry.Align = max(entry.Align, a.plan.Align, 2)
	// A program may keep tags in the low bits of a pointer to a function that it declared as aligned.
	if f.Has(index.AddressTaken) && !f.Has(index.AddressPinned|index.OpaqueAddress) {
		entry.Align = max(entry.Align, min(uint32(f.Addr&-f.Addr), uint32(a.index.File.SectionAt(f.Addr).Addralign)))
	}
}

// indirectEntry returns where an indirect jump through the hub enters the block: at the stub on that edge, if it has one.
func (a *assembler) indirectEntry(hub, block cfg.BlockID, inTwin bool) Position {
	if a.plan.EdgeStubs == nil || hub == cfg.Exit {
		return a.slots[a.slotOf[block]].Position
	}
	g := a.plan.Graph
	first, end := g.Out(hub)
	// The comparison is unsigned because an edge to cfg.Exit comes last.
	i, _ := slices.BinarySearchFunc(g.Edges[first:end], block, func(e cfg.Edge, to cfg.BlockID) int { return cmp.Compare(uint32(e.To), uint32(to)) })
	return a.slots[a.jumpAlong(first+i, inTwin).slot].Position
}

func (a *assembler) tables() (tables []Table) {
	g := a.plan.Graph
	if len(g.Tables) == 0 {
		return nil
	}
	// Kept blocks go on using the original.
	needed := map[vaddr.In]bool{}
	for _, ref := range g.Refs {
		if ref.Use == index.JumpTable && !a.plan.Keeps(g.BlockAt(ref.Site)) {
			needed[ref.Target] = true
		}
	}
	for i := range g.Tables {
		if !needed[g.Tables[i].Addr] {
			continue
		}
		tables = append(tables, a.table(&g.Tables[i], false))
		if i < len(a.plan.Twin.Tables) && a.plan.Twin.Tables[i] {
			tables = append(tables, a.table(&g.Tables[i], true))
		}
	}
	return tables
}

func (a *assembler) table(t *cfg.Table, inTwin bool) Table {
	cases := make([]Case, len(t.Cases))
	for i, edge := range t.Cases {
		switch {
		case edge.To == cfg.Exit:
			cases[i] = Case{Exit: edge.Addr, Leaves: true}
		case a.plan.Keeps(edge.To):
			cases[i] = Case{Exit: a.plan.Graph.Blocks[edge.To].Addr, Leaves: true}
		default:
			cases[i] = Case{New: a.indirectEntry(t.Hub, edge.To, inTwin)}
		}
	}
	return Table{t.Table, cases, inTwin}
}

// listKept notes the code that goes on running in the old body, and its jumps to the new code.
func (a *assembler) listKept(code *Extras) {
	g := a.plan.Graph
	for id, kept := range a.plan.Kept {
		if !kept {
			continue
		}
		block := &g.Blocks[id]
		if last := len(code.Kept) - 1; last >= 0 && code.Kept[last].End == block.Addr && g.IsSeamless(block.Addr) {
			code.Kept[last].End = block.End()
		} else {
			code.Kept = append(code.Kept, vaddr.Between(block.Addr, block.End()))
		}
		edge, _ := g.Out(cfg.BlockID(id))
		if !block.HasNearJump(&a.arch.Traits) {
			continue
		}
		if to := g.Edges[edge].To; to != cfg.Exit && !a.plan.Keeps(to) {
			end := vaddr.Add(block.Addr, block.Body+uint32(block.JumpSize))
			code.Rejoins = append(code.Rejoins, Symbol{arch.BranchSite(end), a.slots[a.slotOf[to]].Position})
		}
	}
}

// listSymbols notes where computed gotos, exceptions and inlined copies enter the code.
func (a *assembler) listSymbols(code *Extras) {
	g := a.plan.Graph
	labelHub := g.LabelHub()
	for id := range g.Hubs() {
		block := &g.Blocks[id]
		if block.Has(cfg.Label) {
			code.Labels = append(code.Labels, Symbol{block.Addr, a.indirectEntry(labelHub, id, false)})
		}
		if block.Has(cfg.LandingPad) && !a.plan.Keeps(id) {
			code.Pads = append(code.Pads, Symbol{block.Addr, a.padSlot(id).Position})
		}
	}
	for _, id := range a.plan.Resumed {
		if !a.plan.Keeps(id) {
			code.Resumed = append(code.Resumed, Symbol{g.Blocks[id].Addr, a.slots[a.slotOf[id]].Position})
		}
	}
	for _, list := range [][]Symbol{code.Labels, code.Pads, code.Resumed} {
		slices.SortFunc(list, func(a, b Symbol) int { return cmp.Compare(a.Old, b.Old) })
	}
}

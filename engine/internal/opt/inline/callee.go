package inline

import (
	"bytes"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

const (
	// maxCopiedBytes is the most of a callee's instructions that are copied.
	maxCopiedBytes = 256
	// A path that at most one call in rarePath takes is not copied, but left to the callee.
	rarePath = 16
)

// The taken branches that a call saves, by how its path through the copy ends.
const (
	savesCallAndReturn = 2
	savesJump          = 1
	savesNothing       = 0
)

// callee is a function's code for inlining, with what that saves and costs.
type callee struct {
	plan.Body
	// saved is the number of taken branches that a call saves, on average.
	saved float64
	// hotBytes estimates the size of the steps that ran.
	hotBytes uint32
	// resumed lists the function's blocks that the steps call into.
	resumed []cfg.BlockID
	// tailCallee is the function that the likeliest path ends by calling, or None.
	tailCallee index.FuncID
}

// builder follows a function's likely paths, depth first, for as long as they need no stack frame.
type builder struct {
	*callee
	index  *index.Index
	graph  *cfg.Graph
	counts *cfg.Counts
	// starts holds the input address that each step stands for, so that paths can join.
	starts      []vaddr.In
	rare        []rareEdge
	copiedBytes uint32
	// returning has each step that leads to a return instruction.
	returning []plan.Ret
}

// rareEdge is an edge of the graph that becomes a step's Taken, after all likely paths have their steps.
type rareEdge struct{ step, edge int }

// newCallee returns nil for a function that can't be inlined at all.
func newCallee(x *index.Index, g *cfg.Graph, counts *cfg.Counts) *callee {
	if counts.Entries == 0 || !mayBeCopied(x, g) {
		return nil
	}
	if _, ok := copyable(x, g, 0); !ok {
		return nil
	}
	b := builder{callee: &callee{Body: plan.Body{Callee: g.Func}, tailCallee: index.None}, index: x, graph: g, counts: counts}
	b.addBlock(0, counts.Entries)
	// Either no likely path returns, or nothing was copied.
	if b.OutOfLine == 0 || b.Steps[0].Kind == plan.CallResume {
		return nil
	}
	b.addRareEdges(true)
	b.Cold = len(b.Steps)
	b.addRareEdges(false)
	if x.Spread != index.Near && slices.ContainsFunc(b.Steps, func(s plan.Step) bool { return s.Kind == plan.CallDirect }) {
		return nil // a step has no room for a far call
	}
	b.Rets = joinRets(b.Steps, b.returning)
	for i := range b.Steps[:b.Cold] {
		b.hotBytes += b.Steps[i].NewSize(&x.Arch.Traits)
		if b.Steps[i].Kind == plan.CopyAndBranch {
			b.hotBytes += uint32(x.Arch.NearCondJumpSize)
		}
	}
	b.saved /= float64(counts.Entries)
	return b.callee
}

// mayBeCopied reports whether nothing depends on there being just one copy of the function. A tool that
// patches it would miss the others, and neither its exception table nor Go's tables would cover them.
func mayBeCopied(x *index.Index, g *cfg.Graph) bool {
	f := &x.Funcs[g.Func]
	if x.Spread == index.Wide || f.Has(index.KeepNops|index.HasPCTables) || f.IsExposed() || g.Frame.HasExceptionTable() {
		return false
	}
	// A tail call becomes a call in a copy, which gives its target another return address.
	return !slices.ContainsFunc(g.Calls, func(c cfg.Call) bool {
		return c.Edge >= 0 && c.Callee != index.None && x.Funcs[c.Callee].Immovable == index.UsesReturnAddress
	})
}

// copyable returns a block's instructions, if they work the same in a caller. A switch or a label would lead back into the function.
func copyable(x *index.Index, g *cfg.Graph, id cfg.BlockID) (arch.Frameless, bool) {
	block := &g.Blocks[id]
	edge, _ := g.Out(id)
	if block.Body > maxCopiedBytes || block.Ending == cfg.IndirectJump && g.Edges[edge].To != cfg.Exit {
		return arch.Frameless{}, false
	}
	run, ok := x.Arch.ScanFrameless(x.File.At(block.Addr), block.Addr, block.Body)
	ok = ok && (!run.NeedsJumpMark || !x.ChecksMarks())
	// A copy has room for no rewrite but one that adds NOPs after an instruction.
	ok = ok && !slices.ContainsFunc(g.Rewrites.In(block.Addr, block.End()), func(r arch.Rewrite) bool {
		return r.HasField || r.Lead > 0 || !bytes.HasPrefix(x.File.At(r.Old.Start), r.Code[:r.Old.Size()])
	})
	return run, ok && !slices.ContainsFunc(g.RefsIn(run.Start, vaddr.Add(block.Addr, block.Body)), func(ref index.Ref) bool {
		return ref.Use == index.JumpTable || ref.Use == index.Label
	})
}

func (b *builder) addStep(start vaddr.In, step plan.Step) int {
	b.starts, b.Steps = append(b.starts, start), append(b.Steps, step)
	return len(b.Steps) - 1
}

// endPath notes that count calls return to the caller here, each with so many taken branches saved.
// The first path to end is the likeliest, and falls through to the caller's next instruction. Each other needs a jump to get there.
func (b *builder) endPath(count uint64, saved float64) {
	if b.OutOfLine == 0 {
		b.OutOfLine = len(b.Steps)
	} else {
		saved--
	}
	b.saved += float64(count) * saved
}

// addRareEdges adds steps for the rare edges that ran, or for those that never did.
func (b *builder) addRareEdges(ran bool) {
	for _, r := range b.rare {
		if (b.counts.Edges[r.edge] > 0) == ran {
			taken := b.addEdge(r.edge, false)
			b.Steps[r.step].Taken = taken
		}
	}
}

// addEdge returns the step that an edge leads to, or plan.Return. Only a likely edge has its target copied.
func (b *builder) addEdge(i int, likely bool) int {
	g, edge, count := b.graph, b.graph.Edges[i], b.counts.Edges[i]
	target := edge.Addr
	if edge.To != cfg.Exit {
		target = g.Blocks[edge.To].Addr
	}
	if known := slices.Index(b.starts, target); known >= 0 {
		return known
	}
	if edge.To == cfg.Exit {
		step := b.addTailCall(target, count)
		b.Steps[step].Exit = closingJump(&g.Blocks[edge.From])
		return step
	}
	run, ok := copyable(b.index, g, edge.To)
	switch {
	case ok && run.Start == run.End && run.Returns:
		b.returning = append(b.returning, plan.Ret{Addr: run.End, Step: b.lastStepOf(&g.Blocks[edge.From])})
		b.endPath(count, savesCallAndReturn)
		return plan.Return
	case ok && likely && b.copiedBytes+plan.BlockSize(&g.Blocks[edge.To]) <= maxCopiedBytes:
		return b.addBlock(edge.To, b.counts.Blocks[edge.To])
	}
	b.resumed = append(b.resumed, edge.To)
	step := b.addStep(target, plan.Step{Kind: plan.CallResume, Addr: target, Next: plan.Return})
	b.endPath(count, savesNothing)
	return step
}

// lastStepOf returns the step that ends a block which has been copied.
func (b *builder) lastStepOf(block *cfg.Block) int {
	step := slices.Index(b.starts, block.Addr)
	for b.Steps[step].Padding > 0 {
		step++
	}
	return step
}

func closingJump(block *cfg.Block) vaddr.InRange {
	start := vaddr.Add(block.Addr, block.Body)
	return vaddr.Between(start, vaddr.Add(start, uint32(block.JumpSize)))
}

func (b *builder) addTailCall(target vaddr.In, count uint64) int {
	if plt := pltBody(b.index, target, plan.CallIndirect); plt != nil && len(plt.Steps) == 1 {
		step := b.addStep(target, plt.Steps[0])
		// One indirect call replaces the call, the tail call and the PLT entry's jump.
		b.endPath(count, 2*savesJump)
		return step
	}
	if b.OutOfLine == 0 {
		b.tailCallee = b.index.EntryAt(target)
	}
	step := b.addStep(target, plan.Step{Kind: plan.CallDirect, Addr: target, Next: plan.Return})
	b.endPath(count, savesJump)
	return step
}

// addBlock copies a block, and then what it leads to, the likelier edge first.
func (b *builder) addBlock(id cfg.BlockID, count uint64) int {
	g, block := b.graph, &b.graph.Blocks[id]
	run, _ := copyable(b.index, g, id)
	b.copiedBytes += plan.BlockSize(block)
	exit := vaddr.Between(run.End, closingJump(block).End)
	first, start := len(b.Steps), run.Start
	addRun := func(end vaddr.In, step plan.Step) int {
		step.Addr, step.Size, step.Refs = start, vaddr.Distance(start, end), g.RefsIn(start, end)
		start = end
		return b.addStep(block.Addr, step)
	}
	for _, r := range g.Rewrites.In(run.Start, run.End) {
		addRun(r.Old.End, plan.Step{Padding: r.Growth(), Exit: vaddr.Between(r.Old.End, r.Old.End), Next: len(b.Steps) + 1})
	}
	step := addRun(run.End, plan.Step{Exit: exit})
	edge, _ := g.Out(id)
	next := plan.Return
	switch block.Ending {
	case cfg.Stop:
		b.returning = append(b.returning, plan.Ret{Addr: run.End, Step: step})
		b.endPath(count, savesCallAndReturn)
	case cfg.IndirectJump:
		refs := g.RefsIn(run.End, vaddr.Add(run.End, run.ExitSize))
		next = b.addStep(run.End, plan.Step{Kind: plan.CallIndirect, Addr: run.End, Size: run.ExitSize, Exit: exit, Refs: refs, Next: plan.Return})
		b.endPath(count, savesJump)
	case cfg.CondJump:
		cond, taken, likelier := block.Cond, edge, edge+1
		if b.counts.Edges[taken] > b.counts.Edges[likelier] {
			cond, taken, likelier = cond.Invert(), likelier, taken
		}
		b.Steps[step].Kind, b.Steps[step].Cond = plan.CopyAndBranch, cond
		next = b.addEdge(likelier, true)
		if b.counts.Edges[taken] <= b.counts.Entries/rarePath {
			b.rare = append(b.rare, rareEdge{step, taken})
		} else {
			// addEdge may reallocate the steps, so it has to finish before they are indexed.
			to := b.addEdge(taken, true)
			b.Steps[step].Taken = to
		}
	default:
		next = b.addEdge(edge, true)
	}
	b.Steps[step].Next = next
	return first
}

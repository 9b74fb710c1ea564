package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

const (
	// maxBodyBytes is the most of a callee's instructions that are copied.
	maxBodyBytes = 256
	// A way that fewer than one call in rareWay takes is left to the callee.
	rareWay = 16
)

// body is a callee's code for inlining, with what that saves and costs.
type body struct {
	emit.Body
	// saved is the number of taken branches, for each call.
	saved float64
	// bytes is about the size of the steps that run.
	bytes uint32
	// entered lists the callee's blocks that the steps call.
	entered []cfg.BlockID
	// onward is the function that the likeliest way ends by calling, or None.
	onward index.FuncID
}

// bodyBuilder follows a callee's likely ways for as long as they need no stack frame.
type bodyBuilder struct {
	*body
	index  *index.Index
	graph  *cfg.Graph
	counts *cfg.Counts
	// starts runs parallel to the steps: the input address that each stands for.
	starts []uint32
	rare   []rareEdge
	copied uint32
}

// rareEdge is the Taken way of a step.
type rareEdge struct{ step, edge int }

// newBody returns nil for a function that can't be inlined at all.
func newBody(x *index.Index, g *cfg.Graph, counts *cfg.Counts) *body {
	// A tool that patches the function would miss its copies, and so would its own exception table.
	if f := &x.Funcs[g.Func]; counts.Entries == 0 || f.Has(index.KeepNops) || f.IsExposed() || g.Frame.HasExceptionTable() || jumpsToReturnTrick(x, g) {
		return nil
	}
	if _, ok := copyable(x, g, 0); !ok {
		return nil
	}
	b := bodyBuilder{body: &body{onward: index.None}, index: x, graph: g, counts: counts}
	b.addBlock(0, counts.Entries)
	if b.Aside == 0 || b.Steps[0].Kind == emit.CallRest {
		return nil
	}
	// The ways that were never taken come last.
	for _, cold := range []bool{false, true} {
		b.Cold = len(b.Steps)
		for _, r := range b.rare {
			if (counts.Edges[r.edge] == 0) == cold {
				taken := b.addEdge(r.edge, false)
				b.Steps[r.step].Taken = taken
			}
		}
	}
	for i := range b.Steps[:b.Cold] {
		if b.bytes += b.Steps[i].Bytes(); b.Steps[i].Kind == emit.Test {
			b.bytes += amd64.NearCondJumpSize
		}
	}
	b.saved /= float64(counts.Entries)
	return b.body
}

// jumpsToReturnTrick reports whether a tail call leads to code that cares what follows its return address.
func jumpsToReturnTrick(x *index.Index, g *cfg.Graph) bool {
	return slices.ContainsFunc(g.Calls, func(c cfg.Call) bool {
		return c.Edge >= 0 && c.Callee != index.None && x.Funcs[c.Callee].Immovable == index.UsesReturnAddress
	})
}

// frameless is a run of instructions that need no stack frame.
type frameless struct {
	start, end uint32
	// last is the return or indirect jump at end, if there is one.
	last amd64.Inst
}

// scanFrameless reads up to limit bytes from addr, or up to a return or an indirect jump.
func scanFrameless(x *index.Index, addr, limit uint32) (run frameless, ok bool) {
	run = frameless{start: addr, end: addr}
	code := x.File.At(addr)
	for inst := (amd64.Inst{}); run.end-addr < limit; run.end += uint32(inst.Len) {
		rest := code[run.end-addr:]
		switch {
		case !amd64.Decode(rest, &inst):
			return run, false
		case run.end == addr && inst.IsEndBranch():
			run.start += uint32(inst.Len)
		case !inst.IsPlainReturn() && !inst.NeedsNoFrame(rest):
			return run, false
		case inst.Flow != amd64.Next:
			run.last = inst
			return run, true
		}
	}
	return run, true
}

func copyable(x *index.Index, g *cfg.Graph, id cfg.BlockID) (frameless, bool) {
	block := &g.Blocks[id]
	if first, _ := g.Out(id); block.Body > maxBodyBytes || block.Ending == cfg.IndirectJump && g.Edges[first].To != cfg.Exit {
		return frameless{}, false
	}
	run, ok := scanFrameless(x, block.Addr, block.Body)
	return run, ok && !slices.ContainsFunc(g.RefsIn(run.start, block.Addr+block.Body), func(ref index.Ref) bool {
		return ref.Use == index.JumpTable || ref.Use == index.Label
	})
}

func (b *bodyBuilder) add(start uint32, step emit.Step) int {
	b.starts, b.Steps = append(b.starts, start), append(b.Steps, step)
	return len(b.Steps) - 1
}

// goBack accounts for count calls that return here, each with so many taken branches fewer.
// The first way back ends the steps that are in line. Each other takes a jump.
func (b *bodyBuilder) goBack(count uint64, saved float64) int {
	if b.Aside == 0 {
		b.Aside = len(b.Steps)
	} else {
		saved--
	}
	b.saved += float64(count) * saved
	return emit.Back
}

// addEdge returns the step that an edge leads to. With likely, that may be a copy.
func (b *bodyBuilder) addEdge(i int, likely bool) int {
	edge, count := b.graph.Edges[i], b.counts.Edges[i]
	if edge.To != cfg.Exit {
		edge.Addr = b.graph.Blocks[edge.To].Addr
	}
	if known := slices.Index(b.starts, edge.Addr); known >= 0 {
		return known
	}
	if edge.To == cfg.Exit {
		return b.addTailCall(edge.Addr, count)
	}
	if run, ok := copyable(b.index, b.graph, edge.To); ok && run.start == run.end && run.last.IsPlainReturn() {
		return b.goBack(count, 2)
	} else if ok && likely && b.copied+size(&b.graph.Blocks[edge.To]) <= maxBodyBytes {
		return b.addBlock(edge.To, b.counts.Blocks[edge.To])
	}
	b.entered = append(b.entered, edge.To)
	step := b.add(edge.Addr, emit.Step{Kind: emit.CallRest, Addr: edge.Addr, Next: emit.Back})
	b.goBack(count, 0)
	return step
}

func (b *bodyBuilder) addTailCall(target uint32, count uint64) int {
	first := len(b.Steps)
	if stub := stubBody(b.index, target, false); stub != nil && len(stub.Steps) == 1 {
		b.add(target, stub.Steps[0])
		b.goBack(count, 2)
		return first
	}
	if b.Aside == 0 {
		b.onward = b.index.EntryAt(target)
	}
	b.add(target, emit.Step{Kind: emit.CallOut, Addr: target, Next: emit.Back})
	b.goBack(count, 1)
	return first
}

// addBlock copies a block, and then what it leads to, the likelier way first.
func (b *bodyBuilder) addBlock(id cfg.BlockID, count uint64) int {
	g, block := b.graph, &b.graph.Blocks[id]
	run, _ := copyable(b.index, g, id)
	b.copied += size(block)
	step := b.add(block.Addr, emit.Step{Addr: run.start, Size: run.end - run.start, Refs: g.RefsIn(run.start, run.end)})
	edge, _ := g.Out(id)
	next := emit.Back
	switch block.Ending {
	case cfg.Stop:
		b.goBack(count, 2)
	case cfg.IndirectJump:
		size := uint32(run.last.Len)
		next = b.add(run.end, emit.Step{Kind: emit.CallThrough, Addr: run.end, Size: size, Refs: g.RefsIn(run.end, run.end+size), Next: emit.Back})
		b.goBack(count, 1)
	case cfg.CondJump:
		cond, taken, other := block.Cond, edge, edge+1
		if b.counts.Edges[taken] > b.counts.Edges[other] {
			cond, taken, other = cond.Invert(), other, taken
		}
		b.Steps[step].Kind, b.Steps[step].Cond = emit.Test, cond
		if next = b.addEdge(other, true); b.counts.Edges[taken] <= b.counts.Entries/rareWay {
			b.rare = append(b.rare, rareEdge{step, taken})
		} else {
			to := b.addEdge(taken, true)
			b.Steps[step].Taken = to
		}
	default:
		next = b.addEdge(edge, true)
	}
	b.Steps[step].Next = next
	return step
}

// stubBody returns the code of the PLT entry at addr, for a call or a tail call of it, or nil.
// That jumps through the same slot, so lazy binding and interposition work as before.
func stubBody(x *index.Index, addr uint32, tail bool) *emit.Body {
	const stubSize = 16
	if s := x.File.SectionAt(addr); s == nil || !s.IsPLT() {
		return nil
	}
	run, ok := scanFrameless(x, addr, stubSize)
	if !ok || run.last.Flow != amd64.IndirectJump || !run.last.RIPRelative() {
		return nil
	}
	size := uint32(run.last.Len)
	slot := index.Ref{
		Site: run.end + uint32(run.last.DispOff), Target: run.end + size + uint32(run.last.Disp(x.File.At(run.end))),
		Func: index.None, Use: index.Read,
	}
	jump := emit.Step{Kind: emit.CallThrough, Addr: run.end, Size: size, Refs: []index.Ref{slot}, Next: emit.Back}
	if tail {
		jump.Kind = emit.Leave
	}
	steps := []emit.Step{jump}
	// mold's entries first load their number.
	if run.start < run.end {
		var load amd64.Inst
		if amd64.Decode(x.File.At(run.start), &load); load.DispSize != 0 || run.start+uint32(load.Len) != run.end {
			return nil
		}
		steps = []emit.Step{{Addr: run.start, Size: run.end - run.start, Next: 1}, jump}
	}
	return &emit.Body{Steps: steps, Aside: len(steps), Cold: len(steps)}
}

package ingest

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// maxMisfits is the share of a function's records that may match none of its branches, since hardware
// records a few false ones. A larger share means that the code has changed, and then even the
// records that do match are not to be trusted.
const maxMisfits = 0.2

// tally adds up branch records.
type tally struct {
	*binder
	*cfg.Counts
	// seen says how often each instruction that ends no block was seen to run.
	seen map[vaddr.In]uint64
	// covered is how often each block is known to have run from records within it, apart from its edges.
	covered []uint64
	// fellThrough says that the records show fall-throughs, not just taken branches.
	fellThrough bool
}

// fromBranches returns the counts that the branch records give, or nil if there are none or they do not fit.
func (b *binder) fromBranches(parts []importedPart) (counts *cfg.Counts, fits bool) {
	t := tally{binder: b, Counts: b.newCounts(), seen: map[vaddr.In]uint64{}, covered: make([]uint64, len(b.graph.Blocks))}
	var records, misfits, total, lost float64
	for _, p := range parts {
		if p.part == b.graph.Func && !p.Sampled {
			t.Entries = profile.Add(t.Entries, p.Entries)
		}
	}
	for _, p := range parts {
		for _, r := range p.Records {
			var ok bool
			from := b.address(p.part, r.From)
			switch r.Kind {
			case profile.Branch:
				ok = t.branch(from, t.target(p.part, r), r.Count)
			case profile.Exit:
				ok = t.exit(from, t.target(p.part, r), r.Count)
			case profile.Run:
				t.run(from, b.address(p.part, r.To), r.Count)
				ok = true
			default:
				continue
			}
			records, total = records+1, total+float64(r.Count)
			if !ok {
				misfits, lost = misfits+1, lost+float64(r.Count)
			}
		}
	}
	if misfits > maxMisfits*records || lost > maxMisfits*total {
		return nil, false
	}
	if !t.showsPaths() {
		return nil, true
	}
	t.complete()
	return t.Counts, true
}

// showsPaths reports whether the records say which way the function's branches went. They
// don't if the other tool could not follow them, or saw only calls.
func (t *tally) showsPaths() bool {
	if slices.ContainsFunc(t.Edges, func(count uint64) bool { return count > 0 }) {
		return true
	}
	branches := slices.ContainsFunc(t.graph.Blocks, func(b cfg.Block) bool { return b.Ending == cfg.CondJump || b.Ending == cfg.Hub })
	return !branches && (t.Entries > 0 || len(t.seen) > 0)
}

// target returns the address that a record leads to, or 0 for one outside the binary.
func (t *tally) target(part index.FuncID, r profile.Record) vaddr.In {
	if r.Target != "" {
		if part = t.resolver.find(r.Target); part == index.None {
			return 0
		}
	}
	if r.To == profile.UnknownOffset {
		r.To = 0
	}
	return t.address(part, r.To)
}

func (t *tally) credit(edge int, count uint64) { t.Edges[edge] = profile.Add(t.Edges[edge], count) }

// bodyEnd is the address after a block's last instruction, where its padding starts.
func (t *tally) bodyEnd(id cfg.BlockID) vaddr.In {
	_, end := t.Instructions(id)
	return t.Listing.Insts[end-1].End()
}

// entered returns the block that a branch to addr enters. Other tools see padding as a block of its own.
func (t *tally) entered(addr vaddr.In) (id cfg.BlockID, atStart bool) {
	if id = t.graph.BlockAt(addr); id == cfg.Exit {
		return id, true
	}
	if block := &t.graph.Blocks[id]; addr >= t.bodyEnd(id) {
		return t.graph.BlockAt(vaddr.Add(block.Addr, block.Size)), true
	}
	return id, addr == t.graph.Blocks[id].Addr
}

// branch counts a record of a jump, call, return or fall-through, and reports whether the code has such a branch.
func (t *tally) branch(from, to vaddr.In, count uint64) (fits bool) {
	i, _ := t.Listing.Find(from)
	if i < 0 {
		return false
	}
	block, inst := t.graph.BlockAt(from), &t.Listing.Insts[i]
	_, end := t.Instructions(block)
	next, atStart := t.entered(to)
	switch {
	case i >= end:
		return true // within padding; the branch into it has its own record
	case inst.Flow == arch.Return:
	// The record is of a fall-through, perhaps over padding.
	case to >= inst.End() && (to == inst.End() || i == end-1 && next == block+1) && inst.Flow != arch.Jump && inst.Flow != arch.CondJump && inst.Flow != arch.IndirectJump:
		t.fellThrough = true
		if i == end-1 && next != block {
			return t.follow(block, next, count)
		}
		t.covered[block] = max(t.covered[block], count)
		return true
	case inst.Flow == arch.Call || inst.Flow == arch.IndirectCall:
		if !t.call(i, to, count) {
			return false
		}
	case i < end-1 || !atStart:
		return false
	case next != cfg.Exit && t.Index.StartingAt(to) != index.None && t.Index.RangeAt(from) != t.Index.RangeAt(to):
		// BOLT gives offset 0 for any jump to another part, and counts it as a call.
		if next == 0 {
			t.Entries -= min(t.Entries, count)
		} else if t.follow(block, next, count) {
			return true
		}
		if first, end := t.graph.Out(block); first < end {
			t.credit(first, count)
		}
		return true
	default:
		if inst.Flow == arch.IndirectJump && next == cfg.Exit {
			t.call(i, to, count)
		}
		return t.follow(block, next, count)
	}
	t.seen[from] = profile.Add(t.seen[from], count)
	return true
}

// call notes a call's target, and reports whether instruction i can go there.
func (t *tally) call(i int, to vaddr.In, count uint64) (fits bool) {
	inst, callee := &t.Listing.Insts[i], t.Index.EntryAt(to)
	if callee == index.None {
		return t.graph.BlockAt(to) == cfg.Exit
	}
	if inst.Flow != arch.Call {
		t.Indirect = append(t.Indirect, cfg.CallCount{Addr: inst.Addr, Callee: callee, Count: count})
	}
	if callee == t.graph.Func {
		t.Entries = profile.Add(t.Entries, count)
	}
	return true
}

// follow credits the path from the end of one block to another, or to Exit, and reports whether there is one.
func (t *tally) follow(from, to cfg.BlockID, count uint64) bool {
	g := t.graph
	if edge := t.edge(from, to); edge >= 0 {
		t.fellThrough = t.fellThrough || to == from+1 && g.Blocks[from].Ending != cfg.Jump
		t.credit(edge, count)
		return true
	}
	// The path may lead through a hub, or through a block of only a jump, which the recorded binary may have lacked.
	for edge, end := g.Out(from); edge < end; edge++ {
		between := g.Edges[edge].To
		if between == cfg.Exit || g.Blocks[between].Body != 0 || g.Blocks[between].Ending == cfg.CondJump {
			continue
		}
		if onward := t.edge(between, to); onward >= 0 {
			t.credit(edge, count)
			t.credit(onward, count)
			return true
		}
	}
	return false
}

// edge returns the last edge between two blocks, or -1.
func (t *tally) edge(from, to cfg.BlockID) int {
	first, end := t.graph.Out(from)
	for edge := end - 1; edge >= first; edge-- {
		if t.graph.Edges[edge].To == to {
			return edge
		}
	}
	return -1
}

// exit credits a branch at the end of another tool's block, which may span several of ours or part of one.
func (t *tally) exit(start, to vaddr.In, count uint64) (fits bool) {
	g := t.graph
	first := g.BlockAt(start)
	if first == cfg.Exit || start >= t.bodyEnd(first) {
		return first != cfg.Exit
	}
	next, atStart := t.entered(to)
	if !atStart || next == first && to > start {
		t.covered[first] = max(t.covered[first], count)
		return next == first
	}
	for block := first; block < g.Hubs(); block++ {
		if t.follow(block, next, count) {
			return true
		}
		if g.Blocks[block].Ending != cfg.FallThrough {
			break
		}
	}
	return false
}

// run credits the fall-throughs from start to end, unless a jump or return on the way shows that a branch was lost.
func (t *tally) run(start, end vaddr.In, count uint64) {
	first, _ := t.entered(start)
	last := t.graph.BlockAt(end)
	if first == cfg.Exit || last < first {
		return
	}
	for block := first; block < last; block++ {
		if t.edge(block, block+1) < 0 {
			return
		}
	}
	t.fellThrough = true
	for block := first; block < last; block++ {
		t.credit(t.edge(block, block+1), count)
	}
}

// complete derives the blocks' counts: each gets the largest of its inflow, its outflow and what was seen
// inside it. Many records have only taken branches, so what is missing from the outflow is then
// given to the fall-through edge.
func (t *tally) complete() {
	g := t.graph
	for addr, count := range t.seen {
		block := g.BlockAt(addr)
		t.covered[block] = max(t.covered[block], count)
	}
	in := make([]uint64, len(g.Blocks))
	in[0] = t.Entries
	for i, edge := range g.Edges {
		if edge.To != cfg.Exit {
			in[edge.To] = profile.Add(in[edge.To], t.Edges[i])
		}
	}
	for id := range cfg.BlockID(len(g.Blocks)) {
		first, end := g.Out(id)
		var out uint64
		for _, count := range t.Edges[first:end] {
			out = profile.Add(out, count)
		}
		count := max(in[id], out, t.covered[id])
		t.Blocks[id] = count
		if t.isImplied(id, out) {
			t.credit(end-1, count-out)
			if to := g.Edges[end-1].To; to != cfg.Exit {
				in[to] = profile.Add(in[to], count-out)
			}
		}
	}
	for id := range t.Blocks {
		t.Blocks[id] = max(t.Blocks[id], in[id])
	}
	t.Entries += t.Blocks[0] - in[0]
}

// isImplied reports whether flow that entered a block, and was not seen to leave it, must have taken its last edge.
func (t *tally) isImplied(id cfg.BlockID, out uint64) bool {
	switch block := &t.graph.Blocks[id]; block.Ending {
	case cfg.FallThrough, cfg.Jump:
		// If the block ends in a call, the return leaves no record of the edge, so the edge is implied.
		// The exception is a call like exit(), which shows in that the next block never ran.
		edge, _ := t.graph.Out(id)
		return !block.Has(cfg.HasCall) || out > 0 || t.mayHaveRun(t.graph.Edges[edge].To)
	case cfg.CondJump:
		return !t.fellThrough
	}
	return false
}

// mayHaveRun is false for a block that would have left a record if it had run, and left none.
func (t *tally) mayHaveRun(id cfg.BlockID) bool {
	if id == cfg.Exit {
		return false
	}
	first, end := t.graph.Out(id)
	ending := t.graph.Blocks[id].Ending
	return t.covered[id] > 0 || ending == cfg.Stop || ending == cfg.FallThrough ||
		slices.ContainsFunc(t.Edges[first:end], func(count uint64) bool { return count > 0 })
}

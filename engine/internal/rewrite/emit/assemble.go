package emit

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Assembler turns plans into code, one at a time.
type Assembler struct {
	Index *index.Index

	plan *Plan
	// slots holds the plan's nodes, fragment after fragment. slotOf finds a block there, and after the blocks a stub.
	slots  []slot
	slotOf []int32
	// starts holds the first slot of each fragment, and then the number of slots.
	starts []int
	sites  []site

	bytes  []byte
	pieces []addrmap.Piece
	fixups []fixup
	steps  []amd64.StackStep
	// Keeps two assemblers in one slice off each other's cache lines.
	_ [64]byte
}

// slot is a node, or a part of one, on its way to an offset.
type slot struct {
	*Node
	spot
	// body is the size without padding and jumps.
	body uint32
	// jumps holds the conditional jump and the plain one that close the node.
	jumps [2]jump
	cond  amd64.Cond
	// isPad says that exceptions land here.
	isPad bool
	// A block with inlined calls takes several slots. Its own parts start at the input's
	// address from, and all but the last run on into the steps of a site.
	runsOn bool
	from   uint32
	site   int32
	step   *Step
}

// jump leads to a slot, or with slot outside to addr. Size is 0 where there is no jump.
type jump struct {
	slot int32
	addr uint32
	size uint8
}

// Assemble makes a function's code. It keeps nothing of the plan.
func (a *Assembler) Assemble(plan *Plan) *Code {
	g := plan.Graph
	a.plan = plan
	a.fillSlots()
	a.markPads()
	code := &Code{Func: g.Func, Fragments: make([]Fragment, len(plan.Fragments)), forwarding: g.Forwarding}
	if g.Forwarding.Short {
		code.relayUnwind = a.describeRelay()
	}
	for i := range plan.Fragments {
		a.chooseJumps(a.starts[i], a.starts[i+1])
		a.relax(a.starts[i], a.starts[i+1])
	}
	for i := range plan.Fragments {
		code.Fragments[i] = a.encode(a.starts[i], a.starts[i+1])
		code.Fragments[i].Code = code
	}
	a.keepEntry(&code.Fragments[0])
	a.recordTargets(code)
	return code
}

func (a *Assembler) fillSlots() {
	g, total := a.plan.Graph, 0
	for _, nodes := range a.plan.Fragments {
		total += len(nodes)
	}
	a.slots, a.slotOf = a.slots[:0], slices.Grow(a.slotOf[:0], total)[:total]
	a.starts, a.sites = append(a.starts[:0], 0), a.sites[:0]
	for fragment, nodes := range a.plan.Fragments {
		for i := range nodes {
			s := slot{Node: &nodes[i], spot: spot{fragment: int32(fragment)}}
			if s.Stub == 0 {
				a.slotOf[s.Block], s.body = int32(len(a.slots)), g.Blocks[s.Block].Body-g.Blocks[s.Block].Dropped
				s.from = g.Blocks[s.Block].Addr
			} else {
				a.slotOf[int32(g.Hubs())+s.Stub-1] = int32(len(a.slots))
			}
			for _, probe := range s.Probes {
				s.body += uint32(len(probe.Code))
			}
			if a.slots = append(a.slots, s); len(s.Inlines) > 0 {
				a.splitAtInlines()
			}
		}
		a.addAsides(int32(fragment))
		a.starts = append(a.starts, len(a.slots))
	}
}

func (a *Assembler) stubSlot(stub int32) int32 { return a.slotOf[int32(a.plan.Graph.Hubs())+stub-1] }

// padSlot returns the slot where exceptions land on their way to the block.
func (a *Assembler) padSlot(block cfg.BlockID) *slot {
	if stub := a.plan.PadStubs[block]; stub != 0 {
		return &a.slots[a.stubSlot(stub)]
	}
	return &a.slots[a.slotOf[block]]
}

func (a *Assembler) markPads() {
	for id := range a.plan.Graph.Hubs() {
		if a.plan.Graph.Blocks[id].Has(cfg.LandingPad) {
			a.padSlot(id).isPad = true
		}
	}
}

// follow returns the jump that takes edge i.
func (a *Assembler) follow(i int) jump {
	if a.plan.Detours != nil && a.plan.Detours[i] != 0 {
		return jump{slot: a.stubSlot(a.plan.Detours[i]), size: amd64.ShortJumpSize}
	}
	return a.jumpTo(a.plan.Graph.Edges[i].To, a.plan.Graph.Edges[i].Addr)
}

func (a *Assembler) jumpTo(block cfg.BlockID, exit uint32) jump {
	if block == cfg.Exit {
		return jump{slot: outside, addr: exit, size: amd64.ShortJumpSize}
	}
	return jump{slot: a.slotOf[block], size: amd64.ShortJumpSize}
}

// chooseJumps closes each node of a fragment with the fewest jumps, all short where they stay inside it.
func (a *Assembler) chooseJumps(first, end int) {
	g := a.plan.Graph
	for i := first; i < end; i++ {
		s := &a.slots[i]
		isNext := func(j jump) bool { return int(j.slot) == i+1 && i+1 < end }
		needsByte := false
		switch {
		case s.runsOn:
		case s.step != nil:
			s.jumps, s.cond = a.stepJumps(s), s.step.Cond
		case s.Stub != 0:
			s.jumps[1] = a.jumpTo(s.Block, s.Exit)
		default:
			block := &g.Blocks[s.Block]
			switch edge, _ := g.Out(s.Block); block.Ending {
			case cfg.FallThrough, cfg.Jump:
				s.jumps[1] = a.follow(edge)
			case cfg.CondJump:
				s.jumps, s.cond = [2]jump{a.follow(edge), a.follow(edge + 1)}, block.Cond
			}
			// Without a byte of its own, a label would equal the next.
			needsByte = block.Has(cfg.Label) && s.from == block.Addr && s.body == 0 && s.jumps[0].size == 0
		}
		if s.jumps[0].size != 0 && !isNext(s.jumps[1]) && (isNext(s.jumps[0]) || s.Invert) {
			s.jumps, s.cond = [2]jump{s.jumps[1], s.jumps[0]}, s.cond.Invert()
		}
		if isNext(s.jumps[1]) && !needsByte {
			s.jumps[1].size = 0
		}
		for kind := range s.jumps {
			if j := &s.jumps[kind]; j.size != 0 && (int(j.slot) < first || int(j.slot) >= end) {
				j.size = nearSizes[kind]
			}
		}
	}
}

var nearSizes = [2]uint8{amd64.NearCondJumpSize, amd64.NearJumpSize}

// relax lengthens the jumps that don't reach, and sets the offsets. One long
// jump can push the next out of range, and so on, so the passes are limited:
// the last assumes the worst of all other jumps, which settles everything.
func (a *Assembler) relax(first, end int) {
	const exactPasses = 8
	slots := a.slots[first:end]
	for pass := 0; ; pass++ {
		worst, grown := pass == exactPasses, false
		setOffsets(slots, worst)
		for i := range slots {
			at := slots[i].offset + slots[i].body
			for kind := range slots[i].jumps {
				j := &slots[i].jumps[kind]
				at += jumpSize(j, kind, worst)
				if j.size != amd64.ShortJumpSize {
					continue
				}
				if distance := int32(a.slots[j.slot].offset - at); distance != int32(int8(distance)) {
					j.size, grown = nearSizes[kind], true
				}
			}
		}
		if !grown && !worst {
			return
		}
	}
}

func jumpSize(j *jump, kind int, worst bool) uint32 {
	if worst && j.size != 0 {
		return uint32(nearSizes[kind])
	}
	return uint32(j.size)
}

func setOffsets(slots []slot, worst bool) {
	at := uint32(0)
	for i := range slots {
		s := &slots[i]
		// In a call-site table, offset 0 means that there is no landing pad.
		if s.isPad {
			at = max(at, 1)
		}
		if padding := -at & uint32(s.Align-1); s.Align != 0 && worst {
			at += uint32(s.MaxPadding)
		} else if s.Align != 0 && padding <= uint32(s.MaxPadding) {
			at += padding
		}
		if s.PadsJump {
			at += s.jumpPadding(at, worst)
		}
		s.offset = at
		at += s.body + jumpSize(&s.jumps[0], 0, worst) + jumpSize(&s.jumps[1], 1, worst)
	}
}

func (s *slot) jumpPadding(at uint32, worst bool) uint32 {
	size := uint32(cmp.Or(s.jumps[0].size, s.jumps[1].size))
	if worst {
		return amd64.JumpWindow
	}
	start := (at + s.body - uint32(s.TestSize)) % amd64.JumpWindow
	if size == 0 || start+uint32(s.TestSize)+size < amd64.JumpWindow {
		return 0
	}
	return amd64.JumpWindow - start
}

// keepEntry preserves what the function's callers may count on: the bytes before its entry, and its alignment.
func (a *Assembler) keepEntry(entry *Fragment) {
	f := &a.Index.Funcs[a.plan.Graph.Func]
	if f.PrefixSize > 0 {
		entry.lead = a.Index.File.At(f.Addr - uint32(f.PrefixSize))[:f.PrefixSize]
	}
	// C++ tells a member function's address from a virtual one's offset by the low bit.
	entry.Align = max(entry.Align, 2)
	if f.Has(index.AddressTaken) && !f.Has(index.AddressPinned|index.AddressOnlyCalled) {
		entry.Align = max(entry.Align, min(f.Addr&-f.Addr, uint32(a.Index.File.SectionAt(f.Addr).Addralign)))
	}
}

// recordTargets notes where tables, labels, exceptions and inlined copies lead.
func (a *Assembler) recordTargets(code *Code) {
	g := a.plan.Graph
	// fromHub returns where an indirect jump through the hub enters the block.
	fromHub := func(hub, block cfg.BlockID) spot {
		if a.plan.Detours == nil || hub == cfg.Exit {
			return a.slots[a.slotOf[block]].spot
		}
		first, end := g.Out(hub)
		i, _ := slices.BinarySearchFunc(g.Edges[first:end], block, func(e cfg.Edge, to cfg.BlockID) int { return cmp.Compare(uint32(e.To), uint32(to)) })
		return a.slots[a.follow(first+i).slot].spot
	}
	for _, t := range g.Tables {
		cases := make([]spot, len(t.Cases))
		for i, edge := range t.Cases {
			if cases[i] = (spot{outside, edge.Addr}); edge.To != cfg.Exit {
				cases[i] = fromHub(t.Hub, edge.To)
			}
		}
		code.tables = append(code.tables, table{Table: t.Table, cases: cases})
	}
	labelHub := g.LabelHub()
	for id := range g.Hubs() {
		block := &g.Blocks[id]
		if block.Has(cfg.Label) {
			code.labels = append(code.labels, moved{block.Addr, fromHub(labelHub, id)})
		}
		if block.Has(cfg.LandingPad) {
			code.pads = append(code.pads, moved{block.Addr, a.padSlot(id).spot})
		}
	}
	for _, id := range a.plan.Entered {
		code.entered = append(code.entered, moved{g.Blocks[id].Addr, a.slots[a.slotOf[id]].spot})
	}
	for _, list := range [][]moved{code.labels, code.pads, code.entered} {
		slices.SortFunc(list, func(a, b moved) int { return cmp.Compare(a.old, b.old) })
	}
}

// Assemblers returns an assembler for each worker.
func Assemblers(x *index.Index, workers parallel.Workers) []Assembler {
	return slices.Repeat([]Assembler{{Index: x}}, workers.Count())
}

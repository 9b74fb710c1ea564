package cfg

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Builder makes graphs one at a time, reusing its memory. Decoder, Listing and Instructions describe the graph that it made
// last.
type Builder struct {
	Input
	Decoder arch.Decoder
	Listing *arch.Listing

	graph *Graph
	// lent and lentFrame are the memory of a borrowed graph.
	lent      Graph
	lentFrame unwind.Frame
	// marks and blockOf run parallel to the instructions.
	marks   []mark
	blockOf []BlockID
	// spans holds the instructions of each block, without the padding after it.
	spans  []span
	blocks []Block
	edges  []Edge
	calls  []Call
	refs   RefFinder
	// tableNumbers holds the position of each jump table in the graph, by its address.
	tableNumbers map[vaddr.In]int
	// Keeps two builders in one slice off each other's cache lines.
	_ [64]byte
}

type span struct{ first, end int32 }

// mark is a block's flags, with bits that say that a block or a part must start.
type mark = BlockFlags

const entered, startsPart mark = 1 << 7, 1 << 6

// Build returns the function's graph, or the reason why the function must stay where it is.
func (b *Builder) Build(id index.FuncID) (*Graph, index.Reason) {
	g, why := b.build(id, &Graph{parts: make([]BlockID, 0, 2)}, new(unwind.Frame))
	if g != nil {
		g.Blocks, g.Edges, g.Calls = slices.Clone(g.Blocks), slices.Clone(g.Edges), slices.Clone(g.Calls)
	}
	return g, why
}

// Borrow is Build without the copying: the graph shares the builder's memory, which the next graph overwrites.
func (b *Builder) Borrow(id index.FuncID) (*Graph, index.Reason) {
	b.lent = Graph{parts: b.lent.parts[:0]}
	return b.build(id, &b.lent, &b.lentFrame)
}

// build fills in an empty graph, and loads its unwind rules into frame.
func (b *Builder) build(id index.FuncID, g *Graph, frame *unwind.Frame) (*Graph, index.Reason) {
	if why := b.Immovable(id); why != index.Movable {
		return nil, why
	}
	if b.Decoder == nil {
		b.Decoder = b.Index.NewDecoder()
	}
	if !b.Index.List(id, b.Decoder) {
		return nil, index.Undecodable
	}
	g.Func, b.graph, b.Listing = id, g, b.Decoder.Listing()
	ranges := make([]vaddr.InRange, 0, 2)
	for _, part := range b.Index.Parts(id) {
		ranges = append(ranges, vaddr.InRange{Start: part.Addr, End: part.End()})
	}
	var err error
	if g.Frame, err = b.Unwind.LoadInto(frame, ranges); err != nil {
		return nil, index.UnsupportedUnwind
	}
	b.collectRefs()
	if b.tableFieldMayOverflow() {
		return nil, index.UnsupportedRelocation
	}
	if why := b.markEntries(); why != index.Movable {
		return nil, why
	}
	if why := b.findRewrites(); why != index.Movable {
		return nil, why
	}
	b.divide()
	unknownJumps := b.connect()
	g.Blocks, g.Edges, g.Calls = b.blocks, b.edges, b.calls
	b.findExclusiveBlocks()
	if b.Index.Funcs[id].Has(index.DroppableNops) {
		b.findDroppedNops()
	}
	if b.Index.Funcs[id].Has(index.JumpsByLabels) {
		unknownJumps = false
	}
	// If a block has no known predecessor, an unknown indirect jump probably leads there, and would still lead to the
	// old copy.
	if unknownJumps && b.hasUnreachableCode() {
		if !b.Index.KnowsPointers() {
			return nil, index.UnknownTargets
		} else if slices.ContainsFunc(g.Blocks, func(block Block) bool { return block.Has(Label) }) {
			return nil, index.LabelArithmetic
		}
	}
	f, oldBodyIsDead := &b.Index.Funcs[id], b.fitForwarding(unknownJumps)
	// A tracer patches one copy of each NOP, so it would miss the calls that run the other copy.
	if f.Has(index.KeepNops) && !oldBodyIsDead {
		return nil, index.InUnknownTable
	}
	if f.IsExposed() && g.Forwarding.Size == 0 && splitsCalls(f, g.Forwarding) {
		return nil, index.NoRoomForJump
	}
	// Tracers and Go's runtime know of just one body. If the old one goes on running whole, the two stay apart.
	isDoubled := g.Forwarding.Size == 0 && f.Has(index.AddressPinned|index.BranchPinned)
	g.OldBodyCanRun = b.Index.Spread == index.Near && !f.Has(index.KeepNops|index.HasPCTables) && !isDoubled && !b.branchesUnderForwarding()
	return g, index.Movable
}

// splitsCalls reports whether some calls of an exposed function would run the old body and others the new, for want of a near jump
// between them. If its address is pinned, all calls go to the old entry, and a short jump there can still lead to a relay.
func splitsCalls(f *index.Func, forwarding Forwarding) bool {
	if f.Has(index.AddressPinned) {
		return !forwarding.Short
	}
	return f.Has(index.BranchPinned)
}

// Graph returns the graph that the builder made last.
func (b *Builder) Graph() *Graph { return b.graph }

// Instructions returns the positions in Listing at which a block of the last graph starts and ends.
func (b *Builder) Instructions(id BlockID) (first, end int) {
	if int(id) >= len(b.spans) {
		return 0, 0
	}
	return int(b.spans[id].first), int(b.spans[id].end)
}

// BlockHashes returns the hashes of a block of the last graph: of its opcodes in order, and of its operations in any order.
func (b *Builder) BlockHashes(id BlockID) (strict, loose uint64) {
	return b.Decoder.Hash(b.Instructions(id)).Sums()
}

// markEntries finds the instructions that are reached other than from the one before.
func (b *Builder) markEntries() index.Reason {
	l := b.Listing
	b.marks = flat.Cleared(b.marks, len(l.Insts))
	enter := func(addr vaddr.In, flags mark) (ok, inside bool) {
		i, inside := l.Find(addr)
		if i >= 0 {
			b.marks[i] |= entered | flags
		}
		return i >= 0, inside
	}
	for i := range l.Insts {
		if flow := l.Insts[i].Flow; flow == arch.Jump || flow == arch.CondJump {
			if ok, inside := enter(l.Insts[i].Target, 0); inside && !ok {
				return index.SplitInstruction
			}
		}
	}
	for _, part := range b.Index.Parts(b.graph.Func) {
		enter(part.Addr, startsPart)
		if !b.Index.Funcs[b.graph.Func].Has(index.JumpsIndirectly) {
			continue
		}
		for _, label := range b.Index.LabelsOf(part) {
			if ok, _ := enter(label, Label); !ok {
				return index.InnerAddress
			}
		}
	}
	for _, site := range b.graph.Frame.CallSites() {
		if site.Pad == 0 {
			continue
		}
		if ok, _ := enter(site.Pad, LandingPad); !ok {
			return index.UnsupportedUnwind
		}
	}
	for t := range b.graph.Tables {
		for _, edge := range b.graph.Tables[t].Cases[:b.graph.Tables[t].Entries] {
			enter(edge.Addr, 0)
		}
	}
	return index.Movable
}

// divide makes the blocks. Padding belongs to the block before it, outside its body.
func (b *Builder) divide() {
	insts, g := b.Listing.Insts, b.graph
	keepNops := b.Index.Funcs[g.Func].Has(index.KeepNops | index.DroppableNops)
	b.blocks, b.spans = b.blocks[:0], b.spans[:0]
	b.blockOf = slices.Grow(b.blockOf[:0], len(insts))[:len(insts)]
	runsOn := func(i int) bool { return i < len(insts) && b.marks[i] == 0 }
	for first := 0; first < len(insts); {
		if b.marks[first]&startsPart != 0 {
			g.parts = append(g.parts, BlockID(len(b.blocks)))
		}
		last := first
		for !endsBlock(insts[last].Flow) && runsOn(last+1) {
			last++
		}
		next := last + 1
		for runsOn(next) && (insts[next].IsNop() || insts[last].Stops() && insts[next].IsPadding()) {
			next++
		}
		if !insts[last].Stops() && (keepNops || runsOn(next)) {
			next = last + 1 // these NOPs do not align anything
		}
		for !keepNops && last > first && insts[last].IsNop() {
			last--
		}
		b.blockOf[first] = BlockID(len(b.blocks))
		block := flat.Extend(&b.blocks)
		block.describe(&insts[first], &insts[last])
		block.Size, block.Flags = vaddr.Distance(block.Addr, insts[next-1].End()), b.marks[first]&^(entered|startsPart)
		// A trap or barrier straight after a return or an indirect jump stops speculation.
		if block.JumpSize == 0 && next > last+1 && insts[last].Stops() && !insts[last+1].IsNop() {
			block.Body += uint32(insts[last+1].Len)
			if last+2 < next && insts[last+2].Role == arch.Barrier {
				block.Body += uint32(insts[last+2].Len)
			}
		}
		b.spans = append(b.spans, span{int32(first), int32(last + 1)})
		first = next
	}
	g.parts = append(g.parts, BlockID(len(b.blocks)))
}

// findDroppedNops lists the NOPs that need not be copied. One right after a call is kept, because the return address
// points at it: unwinders and line look-ups need that address to stay in the caller, even if the call never returns.
// One that has a field is the first half of an address.
func (b *Builder) findDroppedNops() {
	g, insts := b.graph, b.Listing.Insts
	for id := range g.Hubs() {
		first, end := b.Instructions(id)
		for i := first; i < end; i++ {
			if !insts[i].IsNop() || i > 0 && insts[i-1].Flow.IsCall() || len(g.RefsIn(insts[i].Addr, insts[i].End())) > 0 {
				continue
			}
			g.Blocks[id].Dropped += uint32(insts[i].Len)
			if len(g.DroppedNops) > 0 && i > first && g.DroppedNops[len(g.DroppedNops)-1].End == insts[i].Addr {
				g.DroppedNops[len(g.DroppedNops)-1].End = insts[i].End()
			} else {
				g.DroppedNops = append(g.DroppedNops, vaddr.InRange{Start: insts[i].Addr, End: insts[i].End()})
			}
		}
	}
}

// endsBlock reports whether an instruction ends its block. A trap does not, since a signal handler may step over it.
func endsBlock(flow arch.Flow) bool {
	return flow == arch.Jump || flow == arch.CondJump || flow == arch.IndirectJump || flow == arch.Return
}

func (b *Block) describe(first, last *arch.Inst) {
	switch last.Flow {
	case arch.Jump:
		b.Ending, b.JumpSize = Jump, last.Len
	case arch.CondJump:
		b.Ending, b.JumpSize, b.Cond = CondJump, last.Len, last.Cond
	case arch.IndirectJump:
		b.Ending = IndirectJump
	case arch.Return:
		b.Ending = Stop
	}
	b.Addr, b.Body = first.Addr, vaddr.Distance(first.Addr, last.End())-uint32(b.JumpSize)
}

// hasUnreachableCode reports whether some block of real code has no known predecessor.
func (b *Builder) hasUnreachableCode() bool {
	reached := make([]bool, len(b.blocks))
	for _, edge := range b.edges {
		if edge.To != Exit {
			reached[edge.To] = true
		}
	}
	for id, block := range b.blocks {
		if id > 0 && !reached[id] && !block.Has(LandingPad|Label) && !b.isFiller(BlockID(id)) {
			return true
		}
	}
	return false
}

// isFiller reports whether a block has only padding and traps, which compilers put where execution never gets.
func (b *Builder) isFiller(id BlockID) bool {
	first, end := b.Instructions(id)
	return !slices.ContainsFunc(b.Listing.Insts[first:end], func(i arch.Inst) bool { return !i.IsPadding() && i.Flow != arch.Trap })
}

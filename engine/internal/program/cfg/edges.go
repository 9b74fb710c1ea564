package cfg

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// edgeTo returns an edge to the block that starts at addr, or out of the function.
func (b *Builder) edgeTo(from BlockID, addr vaddr.In) Edge {
	if i, _ := b.Listing.Find(addr); i >= 0 && b.marks[i] != 0 {
		return Edge{From: from, To: b.blockOf[i]}
	}
	return Edge{From: from, To: Exit, Addr: addr}
}

// connect makes the edges, calls and hubs. It reports whether some indirect jump is not a switch.
func (b *Builder) connect() (unknownJumps bool) {
	g, l := b.graph, b.Listing
	b.edges, b.calls = b.edges[:0], b.calls[:0]
	hubs := b.assignHubs()
	labelHub := Exit
	if slices.ContainsFunc(b.blocks, func(block Block) bool { return block.Has(Label) }) {
		labelHub = hubs.end
	}
	for id := range g.Hubs() {
		block := &b.blocks[id]
		block.firstEdge = uint32(len(b.edges))
		first, end := b.Instructions(id)
		for i := first; i < end; i++ {
			switch l.Insts[i].Flow {
			case arch.Call:
				b.addCall(id, i, -1)
				block.Flags |= HasCall
			case arch.IndirectCall:
				b.calls = append(b.calls, Call{id, l.Insts[i].Addr, index.None, -1})
				block.Flags |= HasCall
			}
		}
		switch last := end - 1; block.Ending {
		case Jump, CondJump:
			edge := b.edgeTo(id, l.Insts[last].Target)
			if f := &b.Index.Funcs[g.Func]; edge.To == 0 && block.Ending == Jump && f.Has(index.HasPCTables) {
				if block.Has(CallsCold) {
					block.Flags |= Restarts
				}
				// A mock may patch the entry while the stack grows, so the jump must go wherever a call would.
				if f.IsExposed() {
					edge = Edge{From: id, To: Exit, Addr: f.Addr}
				}
			}
			if edge.To == Exit {
				b.addCall(id, last, len(b.edges))
			}
			b.edges = append(b.edges, edge)
		case IndirectJump:
			hub, isSwitch := hubs.ofJump[l.Insts[last].Addr]
			if !isSwitch {
				hub, unknownJumps = labelHub, true
				if hub == Exit {
					b.calls = append(b.calls, Call{id, l.Insts[last].Addr, index.None, int32(len(b.edges))})
				}
			}
			b.edges = append(b.edges, Edge{From: id, To: hub})
		case FallThrough:
			// A signal handler may step over a trap, into the next block.
			if l.Insts[last].Flow == arch.Trap && b.edgeTo(id, block.End()).To == Exit {
				block.Ending = Stop
			}
			if l.Insts[last].Flow == arch.Call && b.Index.NeverReturns(l.Insts[last].Target) {
				block.Flags |= EndsInNoReturn
			}
		}
		if block.Ending == FallThrough || block.Ending == CondJump {
			edge := Edge{From: id, To: id + 1}
			if after := block.End(); id+1 == g.Hubs() || b.blocks[id+1].Addr != after {
				edge = b.edgeTo(id, after)
			}
			b.edges = append(b.edges, edge)
		}
	}
	b.connectTables(hubs.end)
	if unknownJumps && labelHub != Exit {
		b.connectLabels(labelHub)
	}
	return unknownJumps
}

func (b *Builder) addCall(block BlockID, i, edge int) {
	inst := &b.Listing.Insts[i]
	if refs := b.refs.In(b.graph, inst.Addr, inst.End()); len(refs) > 0 && refs[0].Func != index.None {
		b.calls = append(b.calls, Call{block, inst.Addr, refs[0].Func, int32(edge)})
		if edge < 0 && b.Index.Funcs[refs[0].Func].Has(index.Cold) {
			b.blocks[block].Flags |= CallsCold
		}
	}
}

func (b *Builder) addHub() {
	b.blocks = append(b.blocks, Block{Ending: Hub, firstEdge: uint32(len(b.edges))})
}

// connectLabels adds the hub of the computed gotos, any of which may also be a tail call.
func (b *Builder) connectLabels(hub BlockID) {
	b.addHub()
	for id := range b.graph.Hubs() {
		if b.blocks[id].Has(Label) {
			b.edges = append(b.edges, Edge{From: hub, To: id})
		}
	}
	b.edges = append(b.edges, Edge{From: hub, To: Exit})
}

// collectRefs gathers the parts' references and tables, and ties the two together.
func (b *Builder) collectRefs() {
	g, x := b.graph, b.Index
	g.Refs = x.RefsOf(g.Func)
	if f := &x.Funcs[g.Func]; f.NextPart == index.None && !f.Has(index.JumpsIndirectly) {
		return
	}
	var refs []index.Ref
	b.tableNumbers = map[vaddr.In]int{}
	for _, part := range x.Parts(g.Func) {
		for _, s := range x.SwitchesOf(part) {
			table := &x.Tables[s.Table]
			if _, known := b.tableNumbers[table.Addr]; !known {
				b.tableNumbers[table.Addr] = len(g.Tables)
				cases := make([]Edge, table.MaxEntries)
				for i := range cases {
					cases[i].Addr = x.Entry(table, uint32(i))
				}
				g.Tables = append(g.Tables, Table{Table: *table, Cases: cases})
			}
			ref := index.Ref{Site: s.Site, Target: table.Addr, Func: index.None, Use: index.JumpTable}
			if table.IsAbsolute() {
				ref.Field = arch.Abs32
			}
			refs = append(refs, ref)
		}
	}
	for id := range x.Parts(g.Func) {
		refs = append(refs, x.RefsOf(id)...)
	}
	slices.SortStableFunc(refs, func(a, b index.Ref) int { return cmp.Compare(a.Site, b.Site) })
	// Where the index has the same field, it knows whether that is a wide one, as the large code model uses.
	for i := 1; i < len(refs); i++ {
		for j := i - 1; j >= 0 && refs[j].Site == refs[i].Site && refs[i].Field.IsPointer(); j-- {
			refs[j].Field = refs[i].Field
		}
	}
	g.Refs = slices.CompactFunc(refs, func(a, b index.Ref) bool { return a.Site == b.Site })
}

// tableFieldMayOverflow reports whether a field that names a jump table may be too narrow for the address of the table's copy.
func (b *Builder) tableFieldMayOverflow() bool {
	return len(b.graph.Tables) > 0 && slices.ContainsFunc(b.graph.Refs, func(ref index.Ref) bool {
		return ref.Use == index.JumpTable && ref.Field.MayOverflow(b.Index.File.Base, ref.Target)
	})
}

type switchHubs struct {
	ofJump map[vaddr.In]BlockID
	end    BlockID
}

// assignHubs gives each table a hub. An indirect jump has only one edge, so if some jump can go through two tables,
// all tables share one hub.
func (b *Builder) assignHubs() switchHubs {
	g := b.graph
	hubs := switchHubs{end: g.Hubs() + BlockID(len(g.Tables))}
	if len(g.Tables) == 0 {
		return hubs
	}
	hubs.ofJump = map[vaddr.In]BlockID{}
	shared := false
	for _, part := range b.Index.Parts(g.Func) {
		for _, s := range b.Index.SwitchesOf(part) {
			hub := g.Hubs() + BlockID(b.tableNumbers[g.RefsIn(s.Site, s.Site+1)[0].Target])
			if other, known := hubs.ofJump[s.Jump]; known && other != hub {
				shared = true
			}
			hubs.ofJump[s.Jump] = hub
		}
	}
	if shared {
		hubs.end = g.Hubs() + 1
	}
	for i := range g.Tables {
		g.Tables[i].Hub = min(g.Hubs()+BlockID(i), hubs.end-1)
	}
	for jump, hub := range hubs.ofJump {
		hubs.ofJump[jump] = min(hub, hubs.end-1)
	}
	return hubs
}

func (b *Builder) connectTables(end BlockID) {
	tables := b.graph.Tables
	for hub := b.graph.Hubs(); hub < end; hub++ {
		b.addHub()
		first := len(b.edges)
		for ; len(tables) > 0 && tables[0].Hub == hub; tables = tables[1:] {
			for i, entry := range tables[0].Cases {
				edge := Edge{From: hub, To: Exit, Addr: entry.Addr}
				if uint32(i) < tables[0].Entries {
					edge = b.edgeTo(hub, entry.Addr)
				}
				tables[0].Cases[i] = edge
				if edge.To != Exit {
					b.edges = append(b.edges, edge)
				}
			}
		}
		slices.SortFunc(b.edges[first:], func(a, b Edge) int { return cmp.Compare(a.To, b.To) })
		b.edges = b.edges[:first+len(slices.Compact(b.edges[first:]))]
	}
}

package amd64

import "slices"

// prover works out what each register may hold at each instruction of a function, as far as
// indirect jumps care. It passes that along branches and table entries until nothing changes.
//
//	lea    table(%rip), %rdx       rdx: tableBase
//	movslq (%rdx,%rdi,4), %rax     rax: tableEntry
//	add    %rdx, %rax              rax: tableTarget
//	or     %rcx, %rax              rax: computed, so the jump is not proved
//	jmp    *%rax
//
// What is known of a block only grows, and all the jumps through one table meet in one hub
// before they fan out to its cases. So a few passes are enough, and after maxPasses it gives up.
type prover struct {
	*Listing
	*Context
	result Jumps
	// local is set for a first attempt, which is enough for most functions. It takes all that
	// enters a block to be computed, and so need visit only the blocks with jumps and tables, and those that their values reach.
	local bool

	tables  []jumpTable
	tableAt map[tableKey]tableID
	// roles, tableOf and blockOf run parallel to the instructions.
	roles   []role
	tableOf []tableID
	blockOf []int32
	// blocks ends with a hub for each table.
	blocks   []block
	firstHub int32
	queue    []int32
	// afterCalls holds the blocks that wait because so far only a return from a call leads to them.
	afterCalls []int32
	current    int32
	// steps is how many more instructions may be visited.
	steps    int
	framed   bool
	slots    map[slotKey]*slot
	origins  origins
	merges   map[int]*value
	findings *findings
}

// maxPasses keeps the cost linear where a value is handed through a long chain of stack slots.
const maxPasses = 64

// tableID is a position in prover.tables. The first stands for all labels, and elsewhere for no table.
type tableID uint16

type tableKey struct {
	addr uint32
	kind facts
}

// jumpTable is a table of offsets (tableBase), a checked table of addresses (tableTarget), or a variable that holds labels (labelArray).
type jumpTable struct {
	tableKey
	cases []int
	bound uint32
}

// role holds what is known of an instruction before any value is followed.
type role uint8

const (
	startsBlock role = 1 << iota
	// isBranchedTo marks the target of a direct jump or of a switch.
	isBranchedTo
	takesLabel
	// isTailCall marks a jump to a distance from the GOT, as the large code model makes.
	isTailCall
)

// block is a run of instructions that is entered only at its start, or a hub.
type block struct {
	state
	first                    int32
	reached, queued, visited bool
	// dispatches says that the block has an indirect jump or names a table.
	dispatches bool
}

func (p *prover) reset(l *Listing, c *Context) {
	p.Listing, p.Context, p.result, p.framed, p.tableAt = l, c, Jumps{}, false, map[tableKey]tableID{}
	p.tables = append(p.tables[:0], jumpTable{cases: c.Labels})
	p.roles = append(p.roles[:0], make([]role, len(l.Insts))...)
	p.tableOf = append(p.tableOf[:0], make([]tableID, len(l.Insts))...)
}

// findTables notes the instructions that name a table or a label. It reports whether any value needs to be followed.
func (p *prover) findTables() bool {
	hasLabels := len(p.Labels) > 0
	needed := hasLabels
	for _, site := range p.LabelSites {
		if i := p.holding(site); i >= 0 {
			p.roles[i] |= takesLabel
		} else {
			p.result.LabelArithmetic = true
		}
	}
	for i := range p.Insts {
		inst := &p.Insts[i]
		if hasLabels {
			p.findStoredLabels(i)
		}
		if addr, ok := p.leaTarget(i); ok {
			if p.nameTable(i, tableKey{addr, tableBase}, 0) {
				needed = true
			}
		} else if inst.Flow == IndirectJump {
			needed = p.inspectJump(i) || needed
		} else if to, from, ok := inst.move(); ok && to == RBP && from == RSP {
			p.framed = true
		}
	}
	return needed
}

// inspectJump recognizes what the instructions straight before a jump show, and reports whether its register must be followed.
func (p *prover) inspectJump(i int) bool {
	source := p.jumpSource(i)
	if d, ok := p.absoluteDispatch(i, source); ok && p.Absolute && p.nameTable(source, tableKey{d.Table, tableTarget}, d.Bound) {
		if source != i {
			return true
		}
		p.result.Dispatches = append(p.result.Dispatches, d)
		return false
	}
	if source >= 0 && len(p.Labels) == 0 && p.addsLargeConstant(source) {
		p.roles[i] |= isTailCall
		return false
	}
	if source != i {
		return true
	}
	m, _ := p.Insts[i].Memory(p.Code(i))
	return m.Base == RSP || m.Base == RBP
}

// findStoredLabels notes whether instruction i names a variable that holds labels.
func (p *prover) findStoredLabels(i int) {
	inst, code := &p.Insts[i], p.Code(i)
	var addr uint32
	switch {
	case inst.RIPRelative():
		addr = inst.End() + uint32(inst.Disp(code))
	case !p.Absolute:
		return
	case inst.DispSize >= 4:
		addr = uint32(inst.Disp(code))
	case inst.ImmSize >= 4 && inst.Flow == Next:
		addr = uint32(inst.Imm(code))
	default:
		return
	}
	m, _ := inst.Memory(code)
	if isWord := inst.Access() != NoAccess && m.Base == NoReg && m.Index == NoReg; !isWord || len(p.StoredLabels(addr, false)) > 0 {
		p.nameTable(i, tableKey{addr, labelArray}, 0)
	}
}

// nameTable reports whether there is such a table, and notes that instruction i names it.
func (p *prover) nameTable(i int, key tableKey, bound uint32) bool {
	id, known := p.tableAt[key]
	if !known {
		t := jumpTable{tableKey: key}
		switch key.kind {
		case tableBase:
			t.cases = p.Cases(key.addr, 4, 0)
		case tableTarget:
			t.cases = p.Cases(key.addr, 8, bound)
		default:
			t.cases = p.StoredLabels(key.addr, true)
		}
		if len(t.cases) == 0 {
			return false
		}
		if id = tableID(len(p.tables)); int(id) != len(p.tables) {
			p.result.Computed = true
			return false
		}
		p.tables, p.tableAt[key] = append(p.tables, t), id
	}
	p.tables[id].bound = max(p.tables[id].bound, bound)
	p.tableOf[i] = id
	return true
}

func (p *prover) findBlocks() {
	for _, t := range p.tables {
		for _, i := range t.cases {
			if p.roles[i] |= startsBlock; t.kind == tableBase || t.kind == tableTarget {
				p.roles[i] |= isBranchedTo
			}
		}
	}
	for i := range p.Insts {
		if !p.follows(i) {
			p.roles[i] |= startsBlock
		}
		if flow := p.Insts[i].Flow; flow == Jump || flow == CondJump {
			if target, _ := p.Find(p.BranchTarget(i)); target >= 0 {
				p.roles[target] |= startsBlock | isBranchedTo
			}
		}
	}
	p.blocks, p.blockOf = p.blocks[:0], slices.Grow(p.blockOf[:0], len(p.Insts))[:len(p.Insts)]
	for i, r := range p.roles {
		if r&startsBlock != 0 {
			p.addBlock(i)
		}
		if p.tableOf[i] != 0 || p.Insts[i].Flow == IndirectJump {
			p.blocks[len(p.blocks)-1].dispatches = true
		}
	}
	p.firstHub = int32(len(p.blocks))
	for range p.tables {
		p.addBlock(-1)
	}
}

// addBlock leaves the values that an earlier function put there, as state.followed hides them.
func (p *prover) addBlock(first int) {
	if first >= 0 {
		p.blockOf[first] = int32(len(p.blocks))
	}
	p.blocks = slices.Grow(p.blocks, 1)[:len(p.blocks)+1]
	b := &p.blocks[len(p.blocks)-1]
	b.first, b.dispatches = int32(first), false
}

func (p *prover) prove(local bool) {
	p.local, p.findings, p.slots, p.merges = local, nil, map[slotKey]*slot{}, map[int]*value{}
	p.origins.reset()
	for id := range p.blocks {
		b := &p.blocks[id]
		b.reached, b.queued, b.visited, b.followed, b.computed = false, false, false, 0, 0
	}
	p.steps = maxPasses * len(p.Insts)
	if p.solve(); p.steps < 0 {
		p.result.Computed = true
	}
	p.judge()
}

// solve starts from the entry, and then from all code that no known way leads to, such as landing pads.
func (p *prover) solve() {
	for id := range p.firstHub {
		if p.blocks[id].reached || p.local && !p.blocks[id].dispatches || p.isPadding(id) {
			continue
		}
		p.blocks[id].reached, p.blocks[id].depth = true, 0
		p.enqueue(id)
		for len(p.queue) > 0 {
			// The queue grows as it is read.
			for n := 0; n < len(p.queue); n++ {
				if p.visit(p.queue[n]); p.steps < 0 {
					p.queue, p.afterCalls = p.queue[:0], p.afterCalls[:0]
					return
				}
			}
			for p.queue = p.queue[:0]; len(p.queue) == 0 && len(p.afterCalls) > 0; p.afterCalls = p.afterCalls[:len(p.afterCalls)-1] {
				if next := p.afterCalls[len(p.afterCalls)-1]; !p.blocks[next].visited {
					p.enqueue(next)
				}
			}
		}
	}
}

func (p *prover) isPadding(id int32) bool {
	for i := int(p.blocks[id].first); p.Insts[i].IsPadding(); {
		if i++; i == len(p.Insts) || p.roles[i]&startsBlock != 0 {
			return true
		}
	}
	return false
}

func (p *prover) enqueue(id int32) {
	if b := &p.blocks[id]; !b.queued {
		b.queued, p.queue = true, append(p.queue, id)
	}
}

func (p *prover) visit(id int32) {
	b := &p.blocks[id]
	b.queued, b.visited, p.current = false, true, id
	if id >= p.firstHub {
		for _, i := range p.tables[id-p.firstHub].cases {
			p.send(p.blockOf[i], &b.state, id == p.firstHub)
		}
		return
	}
	var s state
	s.copyFrom(&b.state)
	if p.local {
		s.assumeComputed()
	}
	afterCall := false
	for i := int(b.first); !p.local || b.dispatches || s.followed != 0; {
		inst := &p.Insts[i]
		p.step(i, &s)
		p.steps--
		switch inst.Flow {
		case Jump, CondJump:
			if target, _ := p.Find(p.BranchTarget(i)); target >= 0 {
				p.send(p.blockOf[target], &s, false)
			}
		case IndirectJump:
			p.jump(i, &s)
		}
		afterCall = inst.Flow == Call || inst.Flow == IndirectCall || afterCall && inst.IsPadding()
		if i++; i == len(p.Insts) || p.roles[i]&startsBlock != 0 {
			if p.follows(i) {
				p.send(p.blockOf[i], &s, afterCall && !p.local)
			}
			return
		}
	}
}

// send adds one way into a block. A doubtful way may not exist, such as that from a call which never returns.
func (p *prover) send(id int32, s *state, doubtful bool) {
	if p.findings != nil || p.local && s.followed == 0 {
		return
	}
	b := &p.blocks[id]
	if !b.reached || !b.visited && !doubtful {
		b.depth = s.depth
	}
	changed := b.join(s, !b.reached, doubtful, &p.origins)
	b.reached = true
	if !b.visited && doubtful {
		p.afterCalls = append(p.afterCalls, id)
	} else if changed || !b.visited {
		p.enqueue(id)
	}
}

// jump sends the registers on to the hubs that the indirect jump i may go through.
func (p *prover) jump(i int, s *state) {
	if p.roles[i]&isTailCall != 0 {
		return
	}
	v := p.operand(i, s)
	if v.has(tableTarget | label) {
		for _, id := range v.tables {
			if id != 0 {
				p.send(p.firstHub+int32(id), s, false)
			}
		}
	}
	if len(p.Labels) > 0 && (v.has(unknown|tooManyTables) || v.has(label) && v.tables[0] == 0) {
		p.send(p.firstHub, s, true)
	}
	if p.findings != nil {
		p.judgeJump(i, v)
	}
}

package amd64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// prover is a forward data-flow analysis. It works out what each register may hold at each instruction of a
// function, as far as indirect jumps care, and propagates that along branches and table entries to a fixed point.
//
//	lea    table(%rip), %rdx       rdx: tableBase
//	movslq (%rdx,%rdi,4), %rax     rax: tableEntry
//	add    %rdx, %rax              rax: tableTarget
//	or     %rcx, %rax              rax: computed, so the jump is not proved
//	jmp    *%rax
//
// An interpreter may have hundreds of jumps through one table with hundreds of cases. To avoid an edge for each
// pair, the jumps lead to one empty block, the table's hub, which leads to the cases. The facts at a block only
// grow, so a few passes are enough. After maxPasses the proof fails.
type prover struct {
	*Listing
	*arch.Context
	result arch.Jumps
	// local is set for the first attempt, which is enough for most functions. It assumes the worst of each register
	// that enters a block, so it need visit only the blocks with jumps or tables, and those that their values reach.
	local bool

	tables  []jumpTable
	tableAt map[tableKey]tableID
	// roles, tableOf and blockOf run parallel to the instructions.
	roles   []role
	tableOf []tableID
	blockOf []int32
	// notable lists the instructions that findTables and findBlocks look at.
	notable []int32
	// blocks ends with a hub for each table.
	blocks   []block
	firstHub int32
	queue    []int32
	// afterCalls holds the blocks that, so far, are reached only by returning from a call. They wait until the
	// queue is empty, since the callee may never return, and another edge then gives the right stack depth.
	afterCalls []int32
	// current is the block that is being visited, and state what is known at the current instruction.
	current int32
	state   state
	// steps is how many more instructions may be visited.
	steps int
	// framed says that the function uses RBP as its frame pointer.
	framed bool
	slots  map[slotKey]*slot
	// spills says that some slot holds a value of interest.
	spills  bool
	origins origins
	// merges holds, by instruction, the join of the two values that meet there.
	merges map[int]*value
	// findings is nil until the fixed point is reached.
	findings *findings
}

// maxPasses keeps the cost linear even where a value passes through a long chain of stack slots.
const maxPasses = 64

// tableID is a position in prover.tables. tables[0] is no real table: its cases are all the function's labels.
// In tableOf and in a value, 0 means none.
type tableID uint16

type tableKey struct {
	addr vaddr.In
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
	// dispatches marks an indirect jump, and an instruction that refers to a table.
	dispatches
)

// block is a run of instructions that is entered only at its start, or a hub.
type block struct {
	first                    int32
	reached, queued, visited bool
	// dispatches says that one of its instructions has that role.
	dispatches bool
	// state comes last, so that its first fields share a cache line with those above.
	state
}

func (p *prover) reset(l *Listing, c *arch.Context) {
	p.Listing, p.Context, p.result, p.framed, p.tableAt = l, c, arch.Jumps{}, false, map[tableKey]tableID{}
	p.tables = append(p.tables[:0], jumpTable{cases: c.Labels})
	p.roles = append(p.roles[:0], make([]role, len(l.Insts))...)
	p.tableOf = append(p.tableOf[:0], make([]tableID, len(l.Insts))...)
	p.findNotable()
}

// findNotable lists the branches, the RIP-relative instructions, those that may move RSP to RBP, and those that
// the next does not follow. If there are labels, it lists all. Testing for these one by one would be mostly wrong guesses.
func (p *prover) findNotable() {
	const toRBP, fromRSP = 0xe5, 0xec
	insts, all := p.Insts, oneIf(len(p.Labels) > 0)
	list, count := slices.Grow(p.notable[:0], len(insts))[:len(insts)], 0
	for i := range insts {
		inst := &insts[i]
		isLast := i+1 == len(insts) || insts[i+1].Addr != inst.End()
		list[count] = int32(i)
		count += int(all | oneIf(inst.Flow != Next) | oneIf(inst.RIPRelative()) | oneIf(inst.modrm == toRBP) | oneIf(inst.modrm == fromRSP) | oneIf(isLast))
	}
	p.notable = list[:count]
}

// findTables notes the instructions that refer to a table or a label. It reports whether any value needs to be followed.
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
	for _, position := range p.notable {
		i, inst := int(position), &p.Insts[position]
		if hasLabels {
			p.findStoredLabels(i)
		}
		if addr, ok := p.leaTarget(i); ok {
			if p.noteTable(i, tableKey{addr, tableBase}, 0) {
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

// inspectJump matches the patterns that the instructions just before jump i settle. It reports whether the jump still needs data flow.
func (p *prover) inspectJump(i int) bool {
	source := p.jumpSource(i)
	if d, ok := p.absoluteDispatch(i, source); ok && p.Absolute && p.noteTable(source, tableKey{d.Table.Addr, tableTarget}, d.Bound) {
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

// findStoredLabels notes whether instruction i refers to a variable that holds labels.
func (p *prover) findStoredLabels(i int) {
	inst, code := &p.Insts[i], p.Code(i)
	var addr vaddr.In
	switch {
	case inst.RIPRelative():
		addr = p.relativeTarget(i)
	case !p.Absolute:
		return
	case inst.DispSize >= 4:
		addr = p.absoluteDisp(i).Target
	case inst.ImmSize >= 4 && inst.Flow == Next:
		addr = p.absoluteImm(i).Target
	default:
		return
	}
	m, _ := inst.Memory(code)
	isWord := inst.Access() != NoAccess && m.Base == NoReg && m.Index == NoReg
	if !isWord || len(p.StoredLabels(addr, false)) > 0 {
		p.noteTable(i, tableKey{addr, labelArray}, 0)
	}
}

// noteTable reports whether the data at key.addr is a table of that kind, and if so records that instruction i refers to it.
func (p *prover) noteTable(i int, key tableKey, bound uint32) bool {
	id, known := p.tableAt[key]
	if !known {
		t := jumpTable{tableKey: key}
		switch key.kind {
		case tableBase:
			t.cases = p.Cases(arch.TableOfOffsets(key.addr), 0)
		case tableTarget:
			t.cases = p.Cases(arch.TableOfAddresses(key.addr), bound)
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
	p.tableOf[i], p.roles[i] = id, p.roles[i]|dispatches
	return true
}

func (p *prover) findBlocks() {
	for _, t := range p.tables {
		for _, i := range t.cases {
			p.roles[i] |= startsBlock
			if t.kind == tableBase || t.kind == tableTarget {
				p.roles[i] |= isBranchedTo
			}
		}
	}
	p.roles[0] |= startsBlock
	for _, position := range p.notable {
		i := int(position)
		if i+1 < len(p.Insts) && !p.follows(i+1) {
			p.roles[i+1] |= startsBlock
		}
		switch p.Insts[i].Flow {
		case Jump, CondJump:
			if target, _ := p.Find(p.BranchTarget(i)); target >= 0 {
				p.roles[target] |= startsBlock | isBranchedTo
			}
		case IndirectJump:
			p.roles[i] |= dispatches
		}
	}
	count := len(p.tables)
	for _, r := range p.roles {
		count += int(r & startsBlock)
	}
	p.blocks, p.blockOf = slices.Grow(p.blocks[:0], count), slices.Grow(p.blockOf[:0], len(p.Insts))[:len(p.Insts)]
	for i, r := range p.roles {
		if r&startsBlock != 0 {
			p.addBlock(i)
		}
		if r&dispatches != 0 {
			p.blocks[len(p.blocks)-1].dispatches = true
		}
	}
	p.firstHub = int32(len(p.blocks))
	for range p.tables {
		p.addBlock(-1)
	}
}

// addBlock reuses a block of an earlier function without clearing its values. They are large, and only those in state.followed are ever read.
func (p *prover) addBlock(first int) {
	if first >= 0 {
		p.blockOf[first] = int32(len(p.blocks))
	}
	p.blocks = p.blocks[:len(p.blocks)+1]
	b := &p.blocks[len(p.blocks)-1]
	b.first, b.dispatches = int32(first), false
}

func (p *prover) prove(local bool) {
	p.local, p.findings, p.spills, p.slots, p.merges = local, nil, false, map[slotKey]*slot{}, map[int]*value{}
	p.origins.reset()
	for id := range p.blocks {
		b := &p.blocks[id]
		b.reached, b.queued, b.visited, b.followed, b.computed = false, false, false, 0, 0
	}
	p.steps = maxPasses * len(p.Insts)
	p.solve()
	if p.steps < 0 {
		p.result.Computed = true
	}
	p.check()
}

// solve runs to the fixed point. It starts from the entry, and then from each block that no known edge leads to, such as a landing pad.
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
				p.visit(p.queue[n])
				if p.steps < 0 {
					p.queue, p.afterCalls = p.queue[:0], p.afterCalls[:0]
					return
				}
			}
			p.queue = p.queue[:0]
			for len(p.queue) == 0 && len(p.afterCalls) > 0 {
				next := p.afterCalls[len(p.afterCalls)-1]
				p.afterCalls = p.afterCalls[:len(p.afterCalls)-1]
				if !p.blocks[next].visited {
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
			p.propagate(p.blockOf[i], &b.state, id == p.firstHub)
		}
		return
	}
	// Without a table, a label or a jump, a block can only pass on or use the values in the registers that are followed.
	onlyFollowed := !b.dispatches && (p.local || p.findings != nil && len(p.Labels) == 0 && !p.spills)
	if onlyFollowed && b.followed == 0 {
		return
	}
	s := &p.state
	s.copyFrom(&b.state)
	if p.local {
		s.assumeComputed()
	}
	afterCall := false
	for i := int(b.first); !onlyFollowed || s.followed != 0; {
		inst := &p.Insts[i]
		if !onlyFollowed || inst.Flow != Next || inst.mayUse(s.followed, p.Code(i)) {
			p.step(i, s)
		}
		p.steps--
		switch inst.Flow {
		case Jump, CondJump:
			if p.findings != nil {
				break
			}
			if target, _ := p.Find(p.BranchTarget(i)); target >= 0 {
				p.propagate(p.blockOf[target], s, false)
			}
		case IndirectJump:
			p.jump(i, s)
		}
		afterCall = inst.Flow == Call || inst.Flow == IndirectCall || afterCall && inst.IsPadding()
		if i++; i == len(p.Insts) || p.roles[i]&startsBlock != 0 {
			if p.follows(i) {
				p.propagate(p.blockOf[i], s, afterCall && !p.local)
			}
			return
		}
	}
}

// propagate joins the state at the end of an edge into block id. An uncertain edge may never be taken,
// such as that from a call, which may not return.
func (p *prover) propagate(id int32, s *state, uncertain bool) {
	if p.findings != nil || p.local && s.followed == 0 {
		return
	}
	b := &p.blocks[id]
	if !b.reached || !b.visited && !uncertain {
		b.depth = s.depth
	}
	changed := b.join(s, !b.reached, uncertain, &p.origins)
	b.reached = true
	if !b.visited && uncertain {
		p.afterCalls = append(p.afterCalls, id)
	} else if changed || !b.visited {
		p.enqueue(id)
	}
}

// jump propagates the registers to the hub of each table that the indirect jump i may go through.
func (p *prover) jump(i int, s *state) {
	if p.roles[i]&isTailCall != 0 {
		return
	}
	v := p.operand(i, s)
	if v.has(tableTarget | label) {
		for id := range v.tables.all {
			p.propagate(p.firstHub+int32(id), s, false)
		}
	}
	if len(p.Labels) > 0 && (v.has(unknown|tooManyTables) || v.has(label) && v.tables == 0) {
		p.propagate(p.firstHub, s, true)
	}
	if p.findings != nil {
		p.checkJump(i, v)
	}
}

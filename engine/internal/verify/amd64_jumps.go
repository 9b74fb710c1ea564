package verify

import (
	"sort"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// labelFlow follows values through one function of the input, along its direct jumps.
// It reports only what happens on such a path, so it does not guess where an indirect jump leads.
type labelFlow struct {
	*checker
	*labelSet

	steps []step
	// tableHolders are the registers that hold a copied table's address anywhere in the function.
	tableHolders places
	hasFrame     bool
	slots        map[amd64.Memory]places
}

// places has a bit for each register, and above those for some stack slots.
type places uint64

const (
	stackSlots    places = 0xffffffff << 32
	arguments     places = 1<<amd64.RDI | 1<<amd64.RSI | 1<<amd64.RDX | 1<<amd64.RCX | 1<<amd64.R8 | 1<<amd64.R9
	keptByCallees        = stackSlots | 1<<amd64.RBX | 1<<amd64.RBP | 1<<amd64.R12 | 1<<amd64.R13 | 1<<amd64.R14 | 1<<amd64.R15
)

func bitOf(r amd64.Reg) places {
	if r == amd64.NoReg {
		return 0
	}
	return 1 << r
}

// trait is something that a value may be, on at least one path.
type trait uint8

const (
	isLabel trait = iota
	// followsCall is the address after a call as a constant, and wasReturnedTo the word that a call leaves below the stack pointer.
	followsCall
	wasReturnedTo
	pointsToLabel
	isCalculated
	isNoTable
	// isOpaque is a pointer from memory outside the stack.
	isOpaque
	// isMadeFromLabel is the result of a call that was given a label.
	isMadeFromLabel
	traitCount
)

type traits uint8

func (t traits) Has(one trait) bool { return t>>one&1 != 0 }

// holders says which places may hold a value with each trait.
type holders [traitCount]places

func (h *holders) get(from places) (t traits) {
	for one, set := range h {
		if set&from != 0 {
			t |= 1 << one
		}
	}
	return t
}

func (h *holders) set(to places, t traits) {
	for one := range h {
		h[one] &^= to
		if t.Has(trait(one)) {
			h[one] |= to
		}
	}
}

// step is an instruction, with what may be in the registers before it.
type step struct {
	amd64.Inst
	move
	addr vaddr.In
	// operand is the address that the memory operand names, and immediate the one that the immediate may be.
	operand, immediate vaddr.In
	before             holders
}

func (w amd64Worker) checkLabels(labels *labelSet) error {
	l := &labelFlow{checker: w.checker, labelSet: labels}
	l.decode()
	if len(l.steps) == 0 {
		return nil
	}
	l.findTableHolders()
	if entry, ok := l.find(l.function.home.Start); ok {
		l.steps[entry].before[isNoTable] = ^stackSlots
	}
	l.slots = map[amd64.Memory]places{}
	work := make([]int, len(l.steps))
	for i := range work {
		work[i] = len(work) - 1 - i
	}
	for len(work) > 0 {
		i := work[len(work)-1]
		work = work[:len(work)-1]
		s, after := &l.steps[i], l.steps[i].before
		if err := l.apply(i, &after); err != nil {
			return err
		}
		send := func(to int) {
			joined := after
			for one, set := range l.steps[to].before {
				joined[one] |= set
			}
			if joined != l.steps[to].before {
				l.steps[to].before, work = joined, append(work, to)
			}
		}
		if s.Flow == amd64.Jump || s.Flow == amd64.CondJump {
			if to, ok := l.find(vaddr.Add(s.addr, uint32(s.Len)+uint32(s.imm))); ok {
				send(to)
			}
		}
		if l.runsOn(i) {
			send(i + 1)
		}
	}
	return nil
}

func (l *labelFlow) decode() {
	for _, part := range l.function.parts {
		for addr, code := part.Start, l.in.At(part.Start); addr < part.End; {
			s := step{addr: addr}
			if !amd64.Decode(code, &s.Inst) {
				break
			}
			s.move = readMove(&s.Inst, code)
			s.operand, s.immediate = l.in.fromNumber(uint64(s.memory.Disp)), l.in.fromNumber(uint64(s.imm))
			if s.memory.RIP {
				s.operand = vaddr.Add(addr, uint32(s.Len)+uint32(s.memory.Disp))
			}
			if s.ImmSize == 4 {
				s.immediate = l.in.fromNumber(uint64(uint32(s.imm)))
			}
			l.hasFrame = l.hasFrame || s.action == copies && s.to == amd64.RBP && s.from == amd64.RSP
			l.steps = append(l.steps, s)
			addr, code = vaddr.Add(addr, uint32(s.Len)), code[s.Len:]
		}
	}
}

func (l *labelFlow) find(addr vaddr.In) (int, bool) {
	i := sort.Search(len(l.steps), func(i int) bool { return l.steps[i].addr >= addr })
	return i, i < len(l.steps) && l.steps[i].addr == addr
}

func (l *labelFlow) runsOn(i int) bool {
	s := &l.steps[i]
	return !stops(&s.Inst) && i+1 < len(l.steps) && l.steps[i+1].addr == vaddr.Add(s.addr, uint32(s.Len))
}

// findTableHolders finds the registers that may hold a copied table's address.
// It treats all stack slots as one, and ignores the order of instructions.
func (l *labelFlow) findTableHolders() {
	for before := ^places(0); before != l.tableHolders; {
		before = l.tableHolders
		for i := range l.steps {
			s := &l.steps[i]
			switch {
			case s.action == takesAddress && l.tables.isCopied[s.operand], s.action == pops && l.tableHolders&stackSlots != 0,
				(s.action == copies || s.action == mayCopy) && l.tableHolders&s.place(s.from) != 0:
				l.tableHolders |= s.place(s.to)
			case s.action == pushes && l.tableHolders&bitOf(s.from) != 0:
				l.tableHolders |= stackSlots
			}
		}
	}
}

// place returns a register's bit, or all slots for a memory operand that may be one.
func (s *step) place(r amd64.Reg) places {
	if r == amd64.NoReg && (s.memory.Base == amd64.RSP || s.memory.Base == amd64.RBP) {
		return stackSlots
	}
	return bitOf(r)
}

// slot reports whether the memory operand is a word of the frame, and returns its bit if it has one.
func (l *labelFlow) slot(m amd64.Memory, number bool) (places, bool) {
	if m.Index != amd64.NoReg || m.Base != amd64.RSP && (m.Base != amd64.RBP || !l.hasFrame) {
		return 0, false
	}
	if number && l.slots[m] == 0 && len(l.slots) < 32 {
		l.slots[m] = 1 << (32 + len(l.slots))
	}
	return l.slots[m], true
}

// constant returns the traits of an address or a number in an instruction.
func (l *labelFlow) constant(addr vaddr.In) traits {
	t := traits(1 << isNoTable)
	if l.words[addr] {
		t |= 1 << pointsToLabel
	}
	if l.labels[addr] {
		t |= 1 << isLabel
	} else if l.knowsPointers {
		return t
	}
	if i, ok := l.find(addr); ok && i > 0 && l.runsOn(i-1) && (l.steps[i-1].Flow == amd64.Call || l.steps[i-1].Flow == amd64.IndirectCall) {
		t |= 1 << followsCall
	}
	return t
}

// value returns the traits of a register, or with NoReg of the memory operand.
func (l *labelFlow) value(s *step, r amd64.Reg, h *holders) traits {
	if r != amd64.NoReg {
		return h.get(bitOf(r))
	}
	if slot, ok := l.slot(s.memory, false); ok {
		if slot == 0 && s.memory.Base == amd64.RSP && s.memory.Disp == -8 {
			return 1 << wasReturnedTo
		}
		return h.get(slot)
	}
	named := (s.memory.RIP || s.DispSize >= 4 && !l.in.IsPIC()) && l.words[s.operand]
	if named || h.get(bitOf(s.memory.Base)|bitOf(s.memory.Index)).Has(pointsToLabel) {
		return 1<<isLabel | 1<<isNoTable
	}
	return 1<<isOpaque | 1<<isNoTable
}

func (l *labelFlow) apply(i int, h *holders) error {
	s := &l.steps[i]
	var immediate traits
	if s.ImmSize >= 4 && !l.in.IsPIC() {
		immediate = l.constant(s.immediate)
	}
	result := traits(1 << isNoTable)
	switch s.action {
	case calls:
		given := h.get(arguments)
		for one := range h {
			h[one] &= keptByCallees
		}
		// The call may not return, and what follows it may have another use for a register.
		h[isLabel], h[followsCall], h[pointsToLabel] = 0, 0, 0
		if given.Has(isLabel) {
			h[isMadeFromLabel] |= bitOf(amd64.RAX)
		}
		return nil
	case jumps:
		return l.checkTarget(s, l.value(s, s.from, h))
	case copies:
		result = l.value(s, s.from, h)
	case mayCopy:
		result = l.value(s, s.from, h) | l.value(s, s.to, h)
	case pops:
		result = 0
	case takesAddress:
		result = l.constant(s.operand)
		if l.tables.isCopied[s.operand] {
			result = 0
		}
	case takesNumber:
		result |= immediate
	case compares:
		if both := immediate | l.operands(s, h); both.Has(followsCall) && both.Has(wasReturnedTo) {
			return l.fault(s.addr, "compares a return address with a label, which may no longer follow the call")
		}
	case mixes:
		// Hardened code sets bits only while the processor speculates, which does no harm to a label that has moved.
		if !l.operands(s, h).Has(isLabel) {
			result |= 1 << isCalculated
		}
	case adds:
		if (immediate | l.operands(s, h)).Has(isLabel) {
			return l.fault(s.addr, "does arithmetic on a label, whose distance from the others has changed")
		}
		if !l.addsToTable(i, h) {
			result |= 1 << isCalculated
		}
	}
	if s.writes&bitOf(amd64.RSP) != 0 {
		h.set(stackSlots, 0)
	}
	to := s.writes
	if s.Access() == amd64.Write {
		slot, _ := l.slot(s.memory, s.action != other)
		to |= slot
	}
	h.set(to, result)
	return nil
}

// operands returns the traits of all that a calculation or a comparison reads.
func (l *labelFlow) operands(s *step, h *holders) traits {
	t := h.get(bitOf(s.to) | bitOf(s.from))
	if s.Access() != amd64.NoAccess {
		t |= l.value(s, amd64.NoReg, h)
	}
	return t
}

// addsToTable reports whether instruction i may be the addition in a switch.
func (l *labelFlow) addsToTable(i int, h *holders) bool {
	s := &l.steps[i]
	if s.ImmSize > 0 {
		return false
	}
	for _, r := range []amd64.Reg{s.to, s.from} {
		if l.tableHolders&s.place(r) != 0 && !l.value(s, r, h).Has(isNoTable) {
			return true
		}
	}
	// An entry that is added to the address it was loaded through leads to the right place from any table.
	return l.isLoadedThrough(i, bitOf(s.to), bitOf(s.from)) || l.isLoadedThrough(i, bitOf(s.from), bitOf(s.to))
}

// isLoadedThrough reports whether, on the straight path to instruction i, entry is loaded through the value that base has there.
func (l *labelFlow) isLoadedThrough(i int, entry, base places) bool {
	const reach = 64
	for at := i - 1; at >= max(i-reach, 0) && l.runsOn(at); at-- {
		switch s := &l.steps[at]; {
		case s.writes&entry != 0:
			return s.action == loadsEntry && bitOf(s.memory.Base)&base != 0
		case s.writes&base != 0 && s.action == copies:
			base = bitOf(s.from)
		default:
			base &^= s.writes
		}
	}
	return false
}

func (l *labelFlow) checkTarget(s *step, target traits) error {
	// A function with fewer labels than this probably finds its other targets as distances from them.
	const fewest = 3
	switch {
	case len(l.labels) == 0:
	case target.Has(isCalculated):
		return l.fault(s.addr, "jumps to an address that it calculates, but its labels have moved")
	case target.Has(isMadeFromLabel):
		return l.fault(s.addr, "jumps to an address that a callee may count from one of its labels, which have moved")
	case target.Has(isOpaque) && len(l.labels) < fewest && len(l.words) == 0 && s.memory.Scale != 8:
		return l.fault(s.addr, "jumps to an address from memory that may count from one of its labels, which have moved")
	}
	return nil
}

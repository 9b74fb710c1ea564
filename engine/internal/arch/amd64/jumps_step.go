package amd64

// step is the transfer function: it applies instruction i to the state. An instruction that it does not recognize gives a computed value.
func (p *prover) step(i int, s *state) {
	inst, code := &p.Insts[i], p.Code(i)
	switch inst.Flow {
	case Call, IndirectCall:
		p.call(s)
		return
	case Jump, CondJump, IndirectJump, Return:
		return
	}
	written := inst.Writes(code)
	if written.Has(RSP) && p.moveStack(i, s) {
		return
	}
	if to, v, ok := p.produce(i, s); ok {
		s.set(to, v)
		return
	}
	if inst.isStore64() {
		p.store(i, s, s.get(inst.reg()))
		return
	}
	if p.findings != nil {
		p.checkOperands(i, s)
	}
	if inst.Access() == Write {
		// A mov of an immediate may store a label. Arithmetic on memory leaves a computed value there.
		if inst.is(mapOneByte, 0xc7) {
			p.store(i, s, p.constant(i))
		} else if _, calculates := inst.calculatesWith(code); calculates {
			p.store(i, s, value{facts: unknown | computed})
		}
	}
	s.followed, s.computed = s.followed&^written, s.computed|written
}

// call applies a call to the state. A caller-saved register may be overwritten, but may also keep its value:
// with -fipa-ra, GCC relies on the registers that it knows the callee to leave alone.
func (p *prover) call(s *state) {
	const results RegSet = 1<<RAX | 1<<RDX
	if p.local {
		s.followed &= calleeSaved
		s.assumeComputed()
		return
	}
	if len(p.Labels) == 0 {
		s.computed &^= results
	}
	for set := s.followed &^ calleeSaved; set != 0; set &= set - 1 {
		v := s.get(set.First())
		v.facts = v.facts&^certain | unknown
		if results.Has(set.First()) {
			v.facts &^= fromSwitch &^ tableBase
		}
		s.set(set.First(), v)
	}
	if len(p.Labels) > 0 {
		v := s.get(RAX)
		v.facts |= returned
		s.set(RAX, v)
	}
}

// produce matches an instruction that copies or loads a value, or is one step of a switch. It returns the destination and its new value.
func (p *prover) produce(i int, s *state) (to Reg, v value, ok bool) {
	inst, code := &p.Insts[i], p.Code(i)
	if to, from, ok := inst.move(); ok {
		return to, s.get(from), true
	}
	if to, ok := inst.loadedConstant(code); ok {
		return to, p.constant(i), true
	}
	if to, from, ok := inst.signExtension(); ok && s.get(from).has(unextendedEntry) {
		return to, s.get(from).as(tableEntry, unknown|computed), true
	}
	switch legacy, destination := inst.demoted(); {
	case inst.isLoad64():
		return inst.reg(), p.operand(i, s), true
	case inst.isLea() && inst.RIPRelative():
		return inst.reg(), p.constant(i), true
	case inst.operation().kind == kindCondMove && legacy.opcodeMap == map0F && inst.wide():
		return destination.Or(inst.reg()), p.merge(i, s.get(inst.reg()), p.operand(i, s)), true
	case inst.readsVector():
		return inst.rm(), value{facts: unknown}, true
	case inst.is(mapOneByte, 0x31) && inst.mod() == 3 && inst.reg() == inst.rm():
		return inst.reg(), value{facts: unknown}, true // a null pointer
	case inst.isLoad32():
		v, ok = p.loadEntry(i, s)
		return inst.reg(), v, ok
	}
	return p.addEntry(i, s)
}

// constant returns the value of the address or immediate in instruction i.
func (p *prover) constant(i int) value {
	if p.roles[i]&takesLabel != 0 {
		return value{facts: label | certain}
	}
	id := p.tableOf[i]
	if id == 0 {
		return value{facts: unknown}
	}
	v := value{facts: p.tables[id].kind | certain, tables: tableList(id)}
	if v.has(fromSwitch) {
		v.origin = p.origins.of(i)
	}
	return v
}

// merge returns a value that may be either of two that meet in instruction i.
func (p *prover) merge(i int, a, b value) value {
	if !a.has(ofInterest) && !b.has(ofInterest) {
		return value{facts: a.facts | b.facts}
	}
	if p.merges[i] == nil {
		p.merges[i] = new(value)
	}
	p.merges[i].join(a, &p.origins)
	p.merges[i].join(b, &p.origins)
	return p.merges[i].as(0, ^facts(0))
}

// loadEntry matches a 32-bit load from an element of a table of offsets.
func (p *prover) loadEntry(i int, s *state) (value, bool) {
	inst := &p.Insts[i]
	if s.followed == 0 {
		return value{}, false
	}
	m, _ := inst.Memory(p.Code(i))
	if m.Disp != 0 || m.Base == NoReg || m.Index == NoReg || m.Segment {
		return value{}, false
	}
	// Unoptimized code scales the index first, and puts the table second.
	base := s.get(m.Base)
	if m.Scale == 1 && s.get(m.Index).is(tableBase) {
		base = s.get(m.Index)
	}
	kind := unextendedEntry
	if inst.is(mapOneByte, 0x63) && inst.wide() {
		kind = tableEntry
	}
	return base.as(kind, unknown|computed), base.has(tableBase)
}

// addEntry matches the sum of a table's address and an entry of that very table.
func (p *prover) addEntry(i int, s *state) (to Reg, v value, ok bool) {
	if s.followed == 0 {
		return 0, value{}, false
	}
	inst := &p.Insts[i]
	to, a, b, ok := inst.sum(p.Code(i))
	var base, entry value
	switch legacy, destination := inst.demoted(); {
	case ok:
		if !s.get(b).has(tableEntry) || !s.get(a).has(tableBase) {
			a, b = b, a
		}
		base, entry = s.get(a), s.get(b)
	case inst.wide() && (legacy.is(mapOneByte, 0x03) || legacy.is(mapOneByte, 0x01) && destination != NoReg):
		to, base, entry = destination.Or(inst.reg()), p.operand(i, s), s.get(inst.reg())
	}
	switch {
	case !base.has(tableBase) || !entry.has(tableEntry) || p.local && base.has(computed):
		return 0, value{}, false
	case ok && p.wasLoadedThrough(i, b, a):
		// This holds whatever else the register may seem to hold, along paths that are never taken.
		return to, base.as(tableTarget, 0), true
	case base.is(tableBase) && entry.is(tableEntry) && base.tables == entry.tables:
		return to, p.merge(i, base, entry).as(tableTarget, 0), true
	}
	return 0, value{}, false
}

// wasLoadedThrough reports whether, earlier in the block of instruction i, entry was loaded from the table whose address base now holds.
func (p *prover) wasLoadedThrough(i int, entry, base Reg) bool {
	same := only(base)
	for stop := i - lookBack; i > stop && p.roles[i]&startsBlock == 0; {
		i--
		inst, code := &p.Insts[i], p.Code(i)
		written := inst.Writes(code)
		if inst.Flow == Call || inst.Flow == IndirectCall {
			return false
		}
		if written.Has(entry) {
			m, _ := inst.Memory(code)
			return inst.is(mapOneByte, 0x63) && inst.wide() && same.Has(m.Base) && m.Disp == 0
		}
		if to, from, ok := inst.move(); ok && same.Has(to) {
			same = only(from)
		} else {
			same &^= written
		}
	}
	return false
}

// operand returns the value of the register or the word in memory that instruction i reads.
func (p *prover) operand(i int, s *state) value {
	inst := &p.Insts[i]
	if inst.mod() == 3 {
		return s.get(inst.rm())
	}
	m, _ := inst.Memory(p.Code(i))
	if key, ok := p.slotAt(m, s); ok {
		return p.load(key)
	}
	if id := p.tableOf[i]; id != 0 && p.tables[id].kind == tableTarget {
		return p.constant(i)
	} else if id != 0 && inst.DispSize >= 4 {
		return value{facts: label | certain, tables: tableList(id)}
	}
	if p.findings != nil {
		p.checkAddress(m, s)
	}
	for _, r := range [...]Reg{m.Base, m.Index} {
		if v := s.get(r); v.has(labelArray) {
			return v.as(label, unknown)
		}
	}
	return value{facts: unknown}
}

// slotKey names a word of the stack frame by its distance from RBP, or from the stack pointer at the entry.
type slotKey struct{ base, offset int32 }

// slot is the join of all that the function stores in one word of its frame, regardless of order.
type slot struct {
	value
	// readers are the blocks to visit again when that changes.
	readers []int32
}

func (p *prover) slotAt(m Memory, s *state) (slotKey, bool) {
	if m.Base == RSP {
		return slotKey{int32(RSP), s.depth + int32(m.Disp)}, m.Index == NoReg
	}
	return slotKey{int32(RBP), int32(m.Disp)}, m.Base == RBP && p.framed && m.Index == NoReg
}

func (p *prover) slot(key slotKey) *slot {
	found := p.slots[key]
	if found == nil {
		found = new(slot)
		p.slots[key] = found
	}
	return found
}

func (p *prover) load(key slotKey) value {
	if p.local {
		return value{facts: unknown | computed}
	}
	from := p.slot(key)
	if n := len(from.readers); n == 0 || from.readers[n-1] != p.current {
		from.readers = append(from.readers, p.current)
	}
	if from.facts == 0 {
		return value{facts: unknown}
	}
	return from.as(0, ^facts(0))
}

// store puts a value in the memory operand of instruction i.
func (p *prover) store(i int, s *state, v value) {
	m, _ := p.Insts[i].Memory(p.Code(i))
	if key, ok := p.slotAt(m, s); ok {
		p.storeSlot(key, v)
	} else if p.findings != nil {
		p.checkAddress(m, s)
		p.checkUse(v, fromSwitch)
	}
}

func (p *prover) storeSlot(key slotKey, v value) {
	if p.local {
		p.result.Computed = p.result.Computed || v.has(ofInterest)
		return
	}
	// Compilers give one slot to several values in turn.
	v.facts &^= certain
	to := p.slot(key)
	p.spills = p.spills || v.has(ofInterest)
	if p.findings == nil && to.join(v, &p.origins) {
		for _, id := range to.readers {
			p.enqueue(id)
		}
		to.readers = to.readers[:0]
	}
}

// moveStack follows the stack pointer, and reports whether that is all there is to instruction i.
func (p *prover) moveStack(i int, s *state) bool {
	inst, code := &p.Insts[i], p.Code(i)
	size := int32(8)
	if inst.opcodeMap.isMap4() {
		size = 16 // push2, pop2
	}
	switch kind := inst.operation().kind; {
	case kind == kindPush:
		s.depth -= size
		if r, ok := inst.pushed(); ok {
			p.storeSlot(slotKey{int32(RSP), s.depth}, s.get(r))
		}
		return true
	case kind == kindPop:
		s.depth += size
		if r, ok := inst.popped(); ok {
			s.set(r, p.load(slotKey{int32(RSP), s.depth - size}))
			return true
		}
	case kind == kindAdd:
		s.depth += int32(inst.Imm(code))
	case kind == kindSub:
		s.depth -= int32(inst.Imm(code))
	case inst.isLea():
		if m, _ := inst.Memory(code); m.Base == RSP {
			s.depth += int32(m.Disp)
		}
	}
	return false
}

package arm64

import (
	"cmp"
	"iter"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// valueID is a position in tracker.values. 0 is a value of which nothing is known.
type valueID int32

// value is what an instruction has put in a register.
type value struct {
	addr vaddr.In
	// Values that meet at a join form a group. leader leads towards the one that stands for it, and is 0 in that one.
	leader valueID
	// next links the members of a group in a ring. It is 0 in a value that is alone.
	next valueID
	kind valueKind
	// isDerived says that no field of an instruction holds the address.
	isDerived bool
}

type valueKind uint8

const (
	unknown valueKind = iota
	page
	address
	// inLabels points somewhere into the variable at addr, which holds labels. label is the value of any label.
	inLabels
	label
	// switchTarget is where the dispatch at addr leads, and spent is what that has left in its other registers.
	switchTarget
	spent
)

// state is what is known at one place.
type state struct {
	// known are the registers that have an entry in regs. computed are those that hold the result of arithmetic on some path.
	known, computed arch.RegSet
	// replaced are those that hold what a dispatch has left on some path, which will differ in the new code.
	replaced arch.RegSet
	regs     [noReg]valueID
	// slots is never changed in place, so states may share it.
	slots []slot
}

// slot is a word of the stack frame that holds a known value.
type slot struct {
	base   Reg
	offset int32
	value  valueID
}

// maxSlots keeps the cost of a step constant.
const maxSlots = 64

func (s *state) get(r Reg) valueID {
	if s.known.Has(r) {
		return s.regs[r]
	}
	return 0
}

// set gives a register a value, which may be 0.
func (s *state) set(r Reg, v valueID, isComputed bool) {
	s.forget(only(r))
	if v != 0 && r < sp {
		s.regs[r], s.known = v, s.known|only(r)
	}
	if isComputed {
		s.computed |= only(r)
	}
}

// forget drops what is known of some registers, and of the slots that are found through them.
func (s *state) forget(regs arch.RegSet) {
	s.known, s.computed, s.replaced = s.known&^regs, s.computed&^regs, s.replaced&^regs
	if regs&(1<<sp|1<<fp) != 0 {
		s.dropSlots(func(old slot) bool { return regs.Has(old.base) })
	}
}

func (s *state) dropSlots(drop func(slot) bool) (changed bool) {
	if changed = slices.ContainsFunc(s.slots, drop); changed {
		s.slots = slices.DeleteFunc(slices.Clone(s.slots), drop)
	}
	return changed
}

func (s *state) slotAt(base Reg, offset int32) valueID {
	for _, known := range s.slots {
		if known.offset == offset && known.base == base {
			return known.value
		}
	}
	return 0
}

func (t *tracker) define(i int, kind valueKind, addr vaddr.In) valueID {
	t.values[i+1].kind, t.values[i+1].addr = kind, addr
	return valueID(i + 1)
}

func (t *tracker) leaderOf(v valueID) valueID {
	leader := v
	for t.values[leader].leader != 0 {
		leader = t.values[leader].leader
	}
	for v != leader {
		v, t.values[v].leader = t.values[v].leader, leader
	}
	return leader
}

// meet reports whether two values can stand for each other after a join, and if so puts them in one group.
func (t *tracker) meet(a, b valueID) bool {
	if a == b {
		return true
	}
	first, second := &t.values[a], &t.values[b]
	if first.kind != second.kind || first.addr != second.addr && first.kind < label {
		return false
	}
	if a, b = t.leaderOf(a), t.leaderOf(b); a != b {
		first, second = &t.values[min(a, b)], &t.values[max(a, b)]
		second.leader, first.next, second.next = min(a, b), cmp.Or(second.next, max(a, b)), cmp.Or(first.next, min(a, b))
		t.targetsMet = t.targetsMet || first.kind == switchTarget
	}
	return true
}

// group yields a value and all that it has met.
func (t *tracker) group(v valueID) iter.Seq[valueID] {
	return func(yield func(valueID) bool) {
		for member := v; yield(member); {
			if member = t.values[member].next; member == v || member == 0 {
				return
			}
		}
	}
}

// join leaves in s what holds in both states, and reports whether that has changed s.
func (t *tracker) join(s, other *state) bool {
	known, computed := s.known&other.known, s.computed|other.computed
	t.targetsMet = false
	for set := known; set != 0; set &= set - 1 {
		if r := set.First(); !t.meet(s.regs[r], other.regs[r]) {
			known &^= only(r)
		}
	}
	changed := known != s.known || computed != s.computed || other.replaced&^s.replaced != 0 || t.targetsMet
	s.known, s.computed, s.replaced = known, computed, s.replaced|other.replaced
	if len(s.slots) == 0 || len(other.slots) == len(s.slots) && &other.slots[0] == &s.slots[0] {
		return changed
	}
	return s.dropSlots(func(old slot) bool { return !t.meet(old.value, other.slotAt(old.base, old.offset)) }) || changed
}

// clobbered holds the registers that any call may change. A compiler that knows the callee keeps values in the other scratch registers too.
const clobbered arch.RegSet = 1<<0 | 1<<1 | 1<<ip0 | 1<<ip1 | 1<<lr

// step applies instruction i to a state.
func (t *tracker) step(i int, s *state) {
	word := t.words[i]
	if t.listing.Insts[i].Flow.IsCall() {
		s.forget(clobbered)
		s.computed, s.replaced = s.computed&calleeSaved, s.replaced&calleeSaved
		for set := s.known &^ calleeSaved; set != 0; set &= set - 1 {
			if t.values[s.regs[set.First()]].kind > address {
				s.forget(only(set.First()))
			}
		}
		return
	}
	switch addr, isSum := t.sum(word, s); {
	case word.loadsPage(t.addr(i)):
		s.set(word.rd(), t.define(i, page, t.target(i)), true)
	case word.isADR():
		s.set(word.rd(), t.define(i, address, t.target(i)), false)
	case isSum:
		t.values[i+1].isDerived = t.values[s.regs[word.rn()]].isDerived
		s.set(word.rd(), t.define(i, address, addr), false)
	case word.isMove() && word.is64():
		isReplaced := s.replaced.Has(word.rm())
		s.set(word.rd(), s.get(word.rm()), s.computed.Has(word.rm()))
		if isReplaced {
			s.replaced |= only(orZero(word.rd()))
		}
	case word.setsZero(): // a null pointer, which no jump follows
		s.set(word.rd(), 0, false)
	case word.isConditionalSelect() && word.is64():
		s.set(word.rd(), 0, s.computed&(only(word.rn())|only(word.rm())) != 0)
	case word.class() == loadOrStore:
		t.stepAccess(word, t.writes(i), s)
	case word.isPointerAuthentication(), word.isHint():
		s.known &^= t.writes(i)
	default:
		writes := t.writes(i)
		s.forget(writes)
		s.computed |= writes
	}
}

// writes returns the registers that instruction i changes. It is visited several times, and decoded once.
func (t *tracker) writes(i int) arch.RegSet {
	if t.unwritten[i] == 0 {
		_, writes := t.words[i].registers()
		t.unwritten[i] = ^writes
	}
	return ^t.unwritten[i]
}

// sum returns the address that an instruction makes by adding a constant to a known page or address.
func (t *tracker) sum(word Inst, s *state) (addr vaddr.In, ok bool) {
	if !word.is(0xbf800000, opAddImmediate) || !s.known.Has(word.rn()) {
		return 0, false
	}
	addend, _ := word.immediateSum()
	from := &t.values[s.regs[word.rn()]]
	return from.addr + vaddr.In(addend), from.kind == page || from.kind == address
}

// inFrame reports whether an access is to one place in the stack frame.
func (a *access) inFrame(s *state) bool {
	return (a.base == sp || a.base == fp && !s.known.Has(fp)) && a.index == noReg && !a.writesBack
}

func (t *tracker) stepAccess(word Inst, writes arch.RegSet, s *state) {
	var a access
	var loaded [2]valueID
	if base := word.rn(); (base == sp || base == fp) && (len(s.slots) > 0 || s.known != 0) {
		a.describe(word)
	}
	switch {
	case a.size == 0 || !a.inFrame(s):
	case !a.isLoad:
		t.spill(&a, s)
	case a.isWord():
		loaded = [2]valueID{s.slotAt(a.base, a.offset), s.slotAt(a.base, a.offset+8)}
	}
	s.forget(writes)
	for n, v := range loaded {
		if v != 0 && a.regs[n] != noReg {
			s.set(a.regs[n], v, t.values[v].kind == page || t.values[v].kind >= switchTarget)
		}
	}
}

// spill applies a store to the frame. Nothing else can change a slot that holds a spilled value, as its address is never taken.
func (t *tracker) spill(a *access, s *state) {
	end := a.offset + int32(a.size)*int32(a.count)
	s.dropSlots(func(old slot) bool { return old.base == a.base && a.offset < old.offset+8 && old.offset < end })
	for n, r := range a.regs {
		if v := s.get(r); v != 0 && a.isWord() && len(s.slots) < maxSlots {
			s.slots = append(slices.Clip(s.slots), slot{a.base, a.offset + 8*int32(n), v})
		}
	}
}

// isCopy reports whether the instruction only passes the registers that it reads on to other registers or to the frame.
func (i Inst) isCopy(s *state) bool {
	var a access
	return i.isMove() && i.is64() || i.class() == loadOrStore && a.describe(i) && !a.isLoad && a.isWord() && a.inFrame(s)
}

// leavesFrame reports whether the instructions just before i restore the return address, as those before a tail call do.
func (d *decoder) leavesFrame(i int) bool {
	restore := d.writer(i, lr)
	return restore >= 0 && (d.words[restore].isHint() || d.words[restore].rn() == sp && d.words[restore].class() == loadOrStore && d.writer(i, sp) >= 0)
}

package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// scanner finds the references of one range at a time. To pair the halves of addresses it follows the pages with a
// tracker. Nothing is known yet of switches or of calls that never return, so it guesses their edges.
type scanner struct {
	*decoder
	result arch.Scan
	// hub joins what is known at all indirect jumps that may stay in the function. It is -1 until one is reached.
	hub int32
	// uses is indexed as the tracker's values are, and filled in for the leader of each group of pages.
	uses []pageUses
	// halves pairs each reference that is a half with a page of its group.
	halves []half
	// tracked are the references that the tracker's last pass has found.
	tracked []arch.Reference
	// got is nil until it is needed.
	got *arch.GOT
}

// pageUses says what is done with a page.
type pageUses struct {
	// target is the only address that is made from it, if isUsed is set and isShared is not.
	target           vaddr.In
	isUsed, isShared bool
	// isOpen says that it was still in a register or a slot where control went elsewhere.
	isOpen bool
}

type half struct {
	reference int
	page      valueID
}

func (d *decoder) Scan(r vaddr.InRange, data []vaddr.InRange) *arch.Scan {
	s := &d.scanner
	s.decoder, s.result = d, arch.Scan{References: s.result.References[:0], Derived: s.result.Derived[:0], HasOddBranch: isVeneer(d.file, r)}
	d.Reset()
	s.result.Undecodable, s.result.Hasher = !d.appendCode(r, data), d.Hash(0, len(d.words))
	s.tracked, s.halves = s.tracked[:0], s.halves[:0]
	if hasAddresses := s.summarize(r); hasAddresses {
		s.hub, s.uses = -1, flat.Cleared(s.uses, len(d.words)+1)
		d.tracker.solve(d, s, nil)
		s.settleHalves()
	}
	s.listReferences(r)
	d.Reset()
	return &s.result
}

// summarize fills in the flags, and reports whether any instruction starts an address that others may add to.
func (s *scanner) summarize(r vaddr.InRange) (hasAddresses bool) {
	result, insts := &s.result, s.listing.Insts
	for _, i := range s.notable {
		switch inst := &insts[i]; inst.Flow {
		case arch.Next:
			hasAddresses = hasAddresses || s.startsAddress(int(i))
		case arch.Jump, arch.CondJump:
			result.Returns = result.Returns || !r.Has(inst.Target)
		case arch.Return:
			result.Returns = true
		case arch.IndirectJump:
			result.Returns, result.JumpsIndirectly = true, true
		case arch.OddBranch:
			result.Returns, result.HasOddBranch = true, true
		}
	}
	result.MayLoadReturnAddress = s.mayUseReturnAddress()
	if last := s.lastRunning(0, len(insts)); last >= 0 {
		result.FallsOff = insts[last].Flow == arch.Next || insts[last].Flow == arch.CondJump
	}
	return hasAddresses
}

func (s *scanner) startsAddress(i int) bool {
	if word := s.words[i]; word.loadsPage(s.addr(i)) || word.isADR() && !s.isCode(s.target(i)) {
		return true
	}
	_, ok := s.wholeAddress(i)
	return ok
}

// listReferences merges what the tracker has found with the references that instructions hold by themselves.
func (s *scanner) listReferences(r vaddr.InRange) {
	tracked, refs := s.tracked, s.result.References
	add := func(i int, target vaddr.In, field arch.Field, purpose arch.Purpose) {
		operand := arch.Operand{Site: s.addr(i), Target: target, Field: field}
		refs = append(refs, arch.Reference{Operand: operand, Purpose: purpose, Fixed: field != branchField})
	}
	for _, position := range s.notable {
		i := int(position)
		word, inst := s.words[i], &s.listing.Insts[i]
		for len(tracked) > 0 && tracked[0].Site < inst.Addr {
			refs, tracked = append(refs, tracked[0]), tracked[1:]
		}
		isTracked := len(tracked) > 0 && tracked[0].Site == inst.Addr
		switch {
		case word.isADR() && i > 0 && s.isDispatch(i-1):
			if isTracked {
				tracked = tracked[1:]
			}
		case isTracked:
			refs, tracked = append(refs, tracked[0]), tracked[1:]
		case inst.Flow == arch.Call:
			add(i, inst.Target, branchField, arch.ToCall)
		case inst.Flow == arch.Jump && !r.Has(inst.Target):
			add(i, inst.Target, branchField, arch.ToJump)
		case inst.Flow == arch.Jump, inst.Flow == arch.CondJump && r.Has(inst.Target):
		case inst.Flow != arch.Next:
			if _, isDirect := word.distance(); isDirect && !r.Has(s.target(i)) {
				add(i, s.target(i), nearbyField, arch.ToJump)
			}
		case word.loadsPage(inst.Addr): // in code that the tracker has not reached
			add(i, s.target(i), pageField, arch.ToHoldPage)
		case word.isADR() && !s.isDispatch(i):
			add(i, s.target(i), nearbyField, arch.ToHold)
		case word.isLiteralLoad():
			add(i, s.target(i), nearbyField, arch.ToRead)
		case word.isMoveKeep() && !s.file.IsPIC():
			if value, ok := s.wideConstant(i); ok && s.isCode(s.file.Address(uint64(value))) {
				add(i, s.file.Address(uint64(value)), arch.Abs32, arch.ToHold)
			}
		}
	}
	s.result.References = refs
}

// isDispatch reports whether a switch starts at i. Its origin is then no reference: it is proved with the jump, or the function stays.
func (s *scanner) isDispatch(i int) bool {
	if !s.result.JumpsIndirectly {
		return false
	}
	_, ok := s.dispatchAt(i)
	return ok
}

func (d *decoder) isCode(addr vaddr.In) bool {
	section := d.file.SectionAt(addr)
	return section != nil && section.IsCode()
}

func (s *scanner) returns(int) likelihood { return doubtfully }

func (*scanner) seesOnlyAddresses() bool { return true }

func (s *scanner) likelySource() int32 { return s.hub }

func (s *scanner) leave(st *state) {
	for set := st.known; set != 0; set &= set - 1 {
		s.usesOf(st.regs[set.First()]).isOpen = true
	}
	for _, slot := range st.slots {
		s.usesOf(slot.value).isOpen = true
	}
}

func (s *scanner) usesOf(v valueID) *pageUses { return &s.uses[s.tracker.leaderOf(v)] }

func (s *scanner) step(i int, st *state) bool {
	switch flow := s.listing.Insts[i].Flow; {
	case !s.tracker.isFinal:
		if flow == arch.IndirectJump && !s.leavesFrame(i) {
			if s.hub < 0 {
				s.hub = s.tracker.addHub(nil)
			}
			s.tracker.propagate(s.hub, st, surely)
		}
	case s.words[i].loadsPage(s.addr(i)):
		s.addHalf(i, valueID(i+1), s.target(i), pageField, arch.ToHoldPage)
		// If it was changed back into an adrp where it is, the erratum would be back too.
		s.usesOf(valueID(i + 1)).isShared = s.usesOf(valueID(i+1)).isShared || s.words[i].isADR()
	case st.known == 0 && len(st.slots) == 0:
	case s.tracker.concerns[i]&leaves != 0:
		s.leave(st)
		fallthrough
	default:
		s.noteUses(i, st)
	}
	return s.derive(i, st)
}

// noteUses records what instruction i does with the pages and addresses that it reads.
func (s *scanner) noteUses(i int, st *state) {
	word := s.words[i]
	reads, _ := word.registers()
	if reads &= st.known; reads == 0 || word.isCopy(st) {
		return
	}
	if base := word.rn(); reads.Has(base) && s.noteAddress(i, st) {
		if a := new(access); !a.describe(word) || a.isLoad || a.isVector || a.regs[0] != base && a.regs[1] != base {
			reads &^= only(base)
		}
	}
	for ; reads != 0; reads &= reads - 1 {
		s.usesOf(st.regs[reads.First()]).isShared = true
	}
}

// noteAddress adds a reference if instruction i adds a constant to a page or an address, or accesses memory at such a sum.
func (s *scanner) noteAddress(i int, st *state) bool {
	word, purpose := s.words[i], arch.ToHold
	v := st.regs[word.rn()]
	from := s.tracker.values[v]
	target, ok := s.tracker.sum(word, st)
	holdsWords := target != from.addr
	if a := new(access); a.describe(word) && a.index == noReg && a.base != noReg {
		target, ok, holdsWords, purpose = from.addr+vaddr.In(a.offset), true, a.size >= 8 && !a.writesBack, arch.ToWrite
		if a.isLoad {
			purpose = arch.ToRead
		}
	}
	switch {
	case !ok:
	case from.kind == page:
		uses, field := s.usesOf(v), pageOffsetField
		if !word.addsPageOffset() && !word.hasPageOffset() || target-from.addr >= pageSize || s.isVeneered(i) {
			uses.isShared, field = true, arch.Implied
		}
		uses.isShared = uses.isShared || uses.isUsed && uses.target != target
		uses.isUsed, uses.target = true, target
		s.addHalf(i, v, target, field, purpose)
	case holdsWords && from.isDerived:
		s.addDerived(i, target, arch.Implied, purpose)
	// GCC reaches many variables from the address of one. Those that may hold pointers matter for following code addresses.
	case holdsWords && !s.isCode(target) && !s.isCode(from.addr):
		operand := arch.Operand{Site: s.addr(i), Target: target, Field: arch.Implied}
		s.tracked = append(s.tracked, arch.Reference{Operand: operand, Purpose: purpose, Fixed: true})
	}
	return ok
}

func (s *scanner) addHalf(i int, page valueID, target vaddr.In, field arch.Field, purpose arch.Purpose) {
	s.halves = append(s.halves, half{len(s.tracked), page})
	s.tracked = append(s.tracked, arch.Reference{Operand: arch.Operand{Site: s.addr(i), Target: target, Field: field}, Purpose: purpose, IsHalf: true})
}

// settleHalves gives each page that serves one address that address, and fixes all halves of the others.
func (s *scanner) settleHalves() {
	for _, h := range s.halves {
		ref, uses := &s.tracked[h.reference], s.usesOf(h.page)
		ref.Fixed, ref.IsSealed = uses.isShared || !uses.isUsed, !uses.isOpen
		if !ref.Fixed {
			ref.Target = uses.target
		}
	}
}

package verify

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// compareWords shows that a run's instructions from an offset on do what the input's do, given that the halves of addresses fit.
// The run is old code, a copy, or an inlined instruction. It returns how many bytes of the next piece belong to the last.
func (w *arm64Worker) compareWords(r *run, from uint32) (taken uint32, err error) {
	size := uint32(len(r.before))
	before, after, inPlace := r.before, r.after, w.out.bytes(vaddr.Unmoved(r.old), size)
	if len(after) != len(before) || len(inPlace) != len(before) {
		return 0, w.faultOut(r.now, "has another size than its original at %#x", r.old)
	}
	at, isOld := from, r.moved == nil && same(r.old, r.now)
	for at < size {
		if at += countSimple(before[at:], after[at:], inPlace[at:]); at == size {
			break
		}
		if word := a64.At(before[at:]); isOld && word == a64.At(after[at:]) && word.IsDirectBranch() && !w.overwritten.Has(a64.Target(word, vaddr.Add(r.old, at))) {
			at += a64.Size
			continue
		}
		s := site{r, at, vaddr.Add(r.old, at), vaddr.Add(r.now, at), a64.At(before[at:]), a64.At(after[at:])}
		count, err := w.compareWord(&s)
		if err != nil {
			return 0, err
		}
		at += count * a64.Size
	}
	return at - size, nil
}

// countSimple returns the size of the simple instructions that all three start with.
func countSimple(before, after, inPlace []byte) uint32 {
	words := flat.Records[a64.Word](before)
	copies, others := flat.Records[a64.Word](after)[:len(words)], flat.Records[a64.Word](inPlace)[:len(words)]
	for i, word := range words {
		if !word.IsSimple() || (word^copies[i])|(word^others[i]) != 0 {
			return uint32(i) * a64.Size
		}
	}
	return uint32(len(words)) * a64.Size
}

// site is an instruction of a run.
type site struct {
	run           *run
	offset        uint32
	old           vaddr.In
	now           vaddr.Out
	before, after a64.Word
}

func (s *site) isCopy() bool { return !same(s.old, s.now) }

// hasRoom reports whether a replacement may be so many words long: to the end of moved code, and one word into added code after it.
func (s *site) hasRoom(words uint32) bool {
	next := s.run.next
	return s.offset+words*a64.Size == uint32(len(s.run.after))+a64.Size && next != nil && next.Kind == addrmap.Added && next.Size > 0
}

// rest returns the output's code from the instruction on.
func (s *site) rest() []byte { return s.run.after[s.offset:cap(s.run.after)] }

func (w *arm64Worker) differs(s *site) error {
	return w.faultOut(s.now, "has the word %#08x, but the input has %#08x at %#x", uint32(s.after), uint32(s.before), s.old)
}

// compareWord returns how many of the output's words it has checked.
func (w *arm64Worker) compareWord(s *site) (count uint32, err error) {
	original := s.run.before[s.offset:]
	switch flow := s.before.Flow(); {
	case !s.isCopy() && w.literals.Has(s.old):
		return 1, w.compareData(&run{old: s.old, before: original[:a64.Size], after: s.rest()[:a64.Size]})
	case w.isProfilerBound(s):
		return 1, nil
	case flow == a64.Odd && s.isCopy():
		return 0, w.faultOut(s.now, "is a copy of %#x, which is no instruction that can move", s.old)
	case flow == a64.Jump && s.isCopy() && s.after.Flow() != a64.Jump:
		return 1, w.compareWithVeneer(s)
	case flow != a64.Next && s.before.IsRelative():
		return 1, w.compareBranch(s)
	case !s.isCopy() && s.before.IsADR() && s.after.AddsOffset() && w.oldWord(s.old-a64.Size) == a64.Nop && w.isUnderForwardingJump(s.old-a64.Size):
		// This is what the jump has left of a relaxed pair. The copy has the whole pair, so nothing may lead here.
		if now := w.copyOf(s.old); same(s.old, now) || w.newWord(now) != s.after {
			return 0, w.differs(s)
		}
		return 1, nil
	case s.before == s.after || !s.after.IsADRP() || s.before.IsADRP():
	case s.before == a64.Nop && a64.After(original, 1).IsADR():
		return 2, w.compareWithRelaxedPair(s, a64.After(original, 1))
	case s.hasRoom(a64.DispatchLength + 1):
		if d, ok := a64.DispatchAt(original); ok {
			return a64.DispatchLength + 1, w.compareDispatch(s, d)
		}
	}
	switch {
	case a64.LoadsPage(s.before, s.old) && !w.isPlainADR(s.old):
		return 1, w.comparePage(s)
	case s.before.IsRelative():
		return w.compareNearAddress(s)
	case s.before.DiffersAtMostInOffset(s.after):
		return 1, w.compareOffset(s)
	case s.before != s.after && (s.isCopy() || !w.excused.Has(s.old)):
		return 0, w.differs(s)
	case s.run.moved != nil && s.before.Flow() == a64.IndirectJump:
		s.run.moved.jumpsIndirectly = true
	case s.isCopy() && s.before.MultipliesAndAdds():
		return 1, w.checkMultiplication(s)
	case s.before.OpensExclusive():
		return 1, w.checkExclusive(s)
	}
	return 1, nil
}

// isPlainADR reports whether an adr that looks like the load of a page is a switch's origin, or what a linker has left of a pair.
func (w *arm64Worker) isPlainADR(addr vaddr.In) bool {
	return w.oldWord(addr).IsADR() && (w.isDispatchOrigin(addr) || w.oldWord(addr-a64.Size) == a64.Nop && w.halfSites.Has(addr-a64.Size))
}

func (w *arm64Worker) isDispatchOrigin(addr vaddr.In) bool {
	first, isFirst := a64.DispatchAt(w.in.At(addr))
	second, isSecond := a64.DispatchAt(w.in.At(addr - a64.Size))
	return isFirst && first.LoadAt == 1 || isSecond && second.LoadAt == 0
}

func (w *arm64Worker) compareBranch(s *site) error {
	if s.before.WithoutDistance() != s.after.WithoutDistance() {
		return w.differs(s)
	}
	old, now := a64.Target(s.before, s.old), a64.Target(s.after, s.now)
	if s.before == s.after && s.isCopy() && s.before.Flow() == a64.Call && old == s.old+a64.Size && w.shareFunction(s.old, old) {
		return w.checkEmptyCall(s)
	}
	if same(old, now) && s.run.moved == nil && (!w.overwritten.Has(old) || w.shareFunction(s.old, old)) {
		return nil
	}
	return w.checkCopiedBranch(s.old, s.now, old, now, s.run.moved)
}

// checkEmptyCall shows that a call of the next instruction does nothing, wherever it stands.
func (w *arm64Worker) checkEmptyCall(s *site) error {
	const link, steps = 30, 64
	isRead := false
	w.explore(s.old+a64.Size, steps, func(_ vaddr.In, word a64.Word) bool {
		reads, writes := word.Registers()
		isRead = isRead || reads.Has(link)
		return !writes.Has(link) && !word.Flow().IsCall()
	})
	if isRead {
		return w.faultOut(s.now, "is a copy of %#x, by which the code learns its own address", s.old)
	}
	return nil
}

// veneerAt returns the instruction that the input's word at addr stands for, if that is a jump to the instruction and one back.
func (w *arm64Worker) veneerAt(addr vaddr.In, word a64.Word) (a64.Word, bool) {
	if word.Flow() != a64.Jump {
		return word, false
	}
	veneer := a64.Target(word, addr)
	code := w.in.At(veneer)
	moved, back := a64.At(code), a64.After(code, 1)
	if back.Flow() != a64.Jump || a64.Target(back, veneer+a64.Size) != addr+a64.Size || !moved.AccessesAtOffset() && !moved.MultipliesAndAdds() {
		return word, false
	}
	return moved, true
}

func (w *arm64Worker) compareWithVeneer(s *site) error {
	if moved, ok := w.veneerAt(s.old, s.before); !ok || moved != s.after {
		return w.differs(s)
	}
	if s.after.MultipliesAndAdds() {
		return w.checkMultiplication(s)
	}
	return nil
}

// current returns the word that stands for the input's at addr, with its address: the one in its place, unless a forwarding jump is there.
func (w *arm64Worker) current(addr vaddr.In) (a64.Word, vaddr.Out) {
	if w.overwritten.Has(addr+1) && w.isUnderForwardingJump(addr) {
		if now := w.copyOf(addr); !same(addr, now) {
			return w.newWord(now), now
		}
		return w.oldWord(addr), vaddr.Unmoved(addr)
	}
	return w.newWord(vaddr.Unmoved(addr)), vaddr.Unmoved(addr)
}

func (w *arm64Worker) isUnderForwardingJump(addr vaddr.In) bool {
	f := w.ownerAt(addr)
	return f != nil && f.forward.Has(addr)
}

// follow asks for the second stage for the function of an instruction.
func (w *arm64Worker) follow(addr vaddr.In) {
	if n := len(w.followed); n == 0 || !w.followed[n-1].Has(addr) {
		w.followed = append(w.followed, w.rangeAt(addr))
	}
}

func (w *arm64Worker) comparePage(s *site) error {
	old, now := a64.Target(s.before, s.old), a64.Target(s.after, s.now)
	// An adr that stays one can't have become the start of erratum 843419.
	if !s.after.IsADRP() && !s.after.IsADR() || s.after.Rd() != s.before.Rd() || (!s.isCopy() && s.before.IsADR() || old == a64.Nowhere) && (s.isCopy() || s.before != s.after) {
		return w.differs(s)
	}
	if s.isCopy() {
		if word, addr := w.current(s.old); a64.Target(word, addr) != now {
			return w.faultOut(s.now, "loads the page %#x, but the same instruction at %#x loads %#x", now, addr, a64.Target(word, addr))
		}
	} else if s.before.IsADRP() && !s.after.IsADRP() {
		return w.differs(s)
	}
	if !same(old, now) || w.watchedPages().Has(old) {
		w.follow(s.old)
	}
	return nil
}

func (w *arm64Worker) compareOffset(s *site) error {
	if word, addr := w.current(s.old); word != s.after {
		return w.faultOut(s.now, "has the word %#08x, but the same instruction at %#x is %#08x", uint32(s.after), addr, uint32(word))
	}
	if s.before != s.after {
		w.follow(s.old)
	}
	return nil
}

// compareWithRelaxedPair checks an adrp and an add in place of a NOP and an adr.
func (w *arm64Worker) compareWithRelaxedPair(s *site, adr a64.Word) error {
	r, now, ok := a64.CompletesPage(s.run.after[s.offset:], s.now)
	if !ok || r != adr.Rd() {
		return w.differs(s)
	}
	w.seams = append(w.seams, s.old+a64.Size)
	w.follow(s.old)
	return w.useAddress(s.old+a64.Size, s.now, adr, a64.Target(adr, s.old+a64.Size), now)
}

// compareNearAddress checks an adr or a literal load. In moved code, either may have become an adrp and one more instruction.
func (w *arm64Worker) compareNearAddress(s *site) (count uint32, err error) {
	old, now, count := a64.Target(s.before, s.old), a64.Target(s.after, s.now), uint32(1)
	if s.before.WithoutDistance() != s.after.WithoutDistance() {
		second := a64.After(s.rest(), 1)
		offset, _ := second.Offset()
		_, _, isSum := a64.CompletesPage(s.rest(), s.now)
		if r := s.before.Rd(); !s.hasRoom(2) || !s.after.IsADRP() || s.after.Rd() != r || r == a64.SP || s.before.IsADR() && !isSum || !s.before.IsADR() && !second.LoadsLike(s.before) {
			return 0, w.differs(s)
		}
		now, count = vaddr.Add(now, offset), 2
	}
	// The old table's entries count from this address, and lead to the old code.
	if s.before.IsADR() && same(old, now) && w.isDispatchOrigin(s.old) {
		return count, nil
	}
	if s.before.IsADR() && same(old, now) && w.onlyNamesCaller(s.old) {
		return count, nil
	}
	return count, w.useAddress(s.old, s.now, s.before, old, now)
}

// useAddress checks an address that the input's instruction at `at` completes: it takes it, or accesses it. site is where the output does.
func (w *arm64Worker) useAddress(at vaddr.In, site vaddr.Out, word a64.Word, old vaddr.In, now vaddr.Out) error {
	if isBound, err := w.checkBound(at, site, now); isBound {
		return err
	}
	if word.IsMemoryAccess() && !same(old, now) && now != w.data.address(old) {
		return w.faultOut(site, "accesses %s, but in the input %s", w.describeOut(now), w.describe(old))
	}
	w.watchLandmark(at, word, old)
	w.useValue(site, old, now)
	return nil
}

package verify

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// checkPieces has two forms cross the end of a piece. A copy may need one more word, which starts the added piece after it.
// A far call is added code, but for its last word, which starts the copy after it.
func (w *arm64Worker) checkPieces(f *function, pieces []addrmap.Piece, text []byte) (err error) {
	// taken is how many bytes of a piece have been checked with the one before.
	var taken uint32
	r := run{moved: f}
	for i := 0; i < len(pieces) && err == nil; i++ {
		p := &pieces[i]
		w.setRun(&r, pieces, i, text)
		if (uint32(p.New)|uint32(p.Old)|p.Size|p.OldSize)%a64.Size != 0 {
			return w.faultOut(p.New, "is not made of whole words")
		}
		switch p.Kind {
		case addrmap.Copy:
			taken, err = w.checkCopy(&r, taken)
		case addrmap.Added:
			taken, err = w.checkAdded(&r, taken)
		case addrmap.Branch:
			err = w.checkBranchPiece(&r)
		case addrmap.Inlined:
			err = w.checkReturnMark(f, p.OldEnd(), p.NewEnd())
		}
	}
	if err != nil || len(pieces) == 0 {
		return err
	}
	return w.checkPageEnds(pieces[0].New, text)
}

func (w *arm64Worker) checkCopy(r *run, from uint32) (taken uint32, err error) {
	if taken, err = w.compareWords(r, from); err != nil || len(r.before) == 0 {
		return 0, err
	}
	w.instructions += len(r.before) / a64.Size
	end, newEnd := vaddr.Add(r.old, uint32(len(r.before))), vaddr.Add(r.now, uint32(len(r.after))+taken)
	switch {
	case !w.goesOn(r):
		return taken, nil
	case taken > 0:
		return taken, w.checkBranch(r.now, end, newEnd, r.moved)
	}
	if err := w.checkReturnMark(r.moved, end, newEnd); err != nil {
		return 0, err
	}
	return 0, w.checkFallThrough(r, end)
}

// goesOn reports whether execution may go on after a copy's last instruction.
func (w *arm64Worker) goesOn(r *run) bool {
	// What comes straight after a return or a jump may only stop speculation.
	last := len(r.after) - a64.Size
	for last > 0 && (a64.At(r.after[last:]).StopsSpeculation() || a64.At(r.after[last:]).IsFiller()) {
		last -= a64.Size
	}
	if flow := a64.At(r.after[last:]).Flow(); flow.Stops() && flow != a64.Trap && a64.At(r.before[last:]).Flow() != a64.Call {
		return false
	}
	// A signal handler may resume after a trap, so execution goes on unless the function ends there.
	return a64.At(r.after[len(r.after)-a64.Size:]).Flow() != a64.Trap || !w.endsRange(vaddr.Add(r.old, uint32(len(r.before))))
}

// checkReturnMark shows that a `bti j` still comes straight after a call that ends at old, and now at now: longjmp returns by a jump.
// But the call may never return, and the mark be there for an exception, a switch or a label.
func (w *arm64Worker) checkReturnMark(f *function, old vaddr.In, now vaddr.Out) error {
	if !w.checksBranches || !w.oldWord(old).TakesJumps() || !w.oldWord(old-a64.Size).Flow().IsCall() || w.keepsMark(old, now) || w.rangeAt(old) != w.rangeAt(old-1) {
		return nil
	}
	if slices.ContainsFunc(w.callSites(old), func(s callSite) bool { return s.pad == w.in.virtual(old) }) {
		return nil
	}
	for _, part := range f.parts {
		for code := w.in.bytes(part.Start, part.Size()); len(code) >= a64.Size; code = code[a64.Size:] {
			// A tail call goes through x16 or x17.
			if word := a64.At(code); word.Flow() == a64.IndirectJump && word.Rn()&^1 != a64.IP0 {
				return nil
			}
		}
	}
	return w.faultOut(now-a64.Size, "is not followed by bti, as the call at %#x is", old-a64.Size)
}

// callSites returns those of the input's FDE that covers addr.
func (w *arm64Worker) callSites(addr vaddr.In) []callSite {
	e := w.oldFrameBefore(addr)
	if e == nil || e.lsda == 0 || !e.covers(w.in.virtual(addr)) {
		return nil
	}
	_, sites, _ := readExceptionTable(nil, w.in.cursorAt(e.lsda), e)
	return sites
}

func (w *arm64Worker) checkBranchPiece(r *run) error {
	old := w.decode(r.before)
	if err := w.checkJump(r, old, w.decodeAdded(r.after, r.now)); err != nil {
		return err
	}
	if far, ok := readFarBranch(r.after, r.now); ok {
		return w.checkFarBranch(r.now, far, vaddr.Add(r.old, old.distance))
	}
	return nil
}

// checkAdded allows only NOPs, traps, jumps, and the start of a far call. Whichever branch leads to them has checked where they go.
func (w *arm64Worker) checkAdded(r *run, from uint32) (taken uint32, err error) {
	for at := from; at < uint32(len(r.after)); {
		addr := vaddr.Add(r.now, at)
		far, isFar := readFarBranch(r.after[at:cap(r.after)], addr)
		if isFar && far.kind == directCall && at+far.size == uint32(len(r.after))+a64.Size {
			return a64.Size, w.checkFarCall(r, addr, far)
		}
		inst := w.decodeAdded(r.after[at:], addr)
		if at += inst.size; w.newWord(addr) == 0 {
			continue
		}
		if inst.kind != nop && inst.kind != directJump {
			return 0, w.faultOut(addr, "is added code, but neither padding nor a jump")
		}
		old := w.meaningOfAdded(r, addr)
		if err := w.checkBranch(addr, old, addr, r.moved); err != nil {
			return 0, err
		}
		if isFar {
			if err := w.checkFarBranch(addr, far, old); err != nil {
				return 0, err
			}
		}
	}
	return 0, nil
}

// meaningOfAdded returns where the added instruction at addr must lead. It has the unwind rules of the
// piece's Old address, so that is Old itself, or one of the ways on from a conditional jump there.
func (w *arm64Worker) meaningOfAdded(r *run, addr vaddr.Out) vaddr.In {
	if word := w.oldWord(r.old); word.Flow() == a64.CondJump {
		for _, way := range [...]vaddr.In{a64.Target(word, r.old), r.old + a64.Size} {
			if w.leadsAlike(way, addr, r.moved) {
				return way
			}
		}
	}
	return r.old
}

func (w *arm64Worker) checkFarCall(r *run, site vaddr.Out, far farBranch) error {
	call := w.oldWord(r.old)
	if p := r.next; p == nil || p.Kind != addrmap.Copy || p.Old != r.old || p.Size == 0 || call.Flow() != a64.Call {
		return w.faultOut(site, "stands for a call at %#x, where the input has none", r.old)
	}
	callee := a64.Target(call, r.old)
	if err := w.checkCopiedBranch(r.old, site, callee, far.target, r.moved); err != nil {
		return err
	}
	if w.useOfScratch(callee).survives && w.useOfScratch(r.old+a64.Size).isRead {
		return w.faultOut(site, "changes x16, which %s keeps for its caller", w.describe(callee))
	}
	return w.checkFarBranch(site, far, callee)
}

func (w *arm64Worker) compareInPlace(_ *codeRange, part vaddr.InRange) error {
	// Only data lies outside whole words.
	words := vaddr.Between(min(elffile.AlignUp(part.Start, a64.Size), part.End), part.End)
	words.End -= vaddr.In(words.Size() % a64.Size)
	for _, odd := range [...]vaddr.InRange{vaddr.Between(part.Start, words.Start), vaddr.Between(words.End, part.End)} {
		if odd.Size() == 0 {
			continue
		}
		if data := w.runInPlace(odd); w.compareData(&data) != nil {
			return w.compareData(&data)
		}
	}
	code := w.runInPlace(words)
	_, err := w.compareWords(&code, 0)
	return err
}

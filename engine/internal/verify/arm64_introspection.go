package verify

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// watchLandmark follows an address that the input's instruction at site completes.
func (w *arm64Worker) watchLandmark(site vaddr.In, word a64.Word, addr vaddr.In) {
	if !w.landmarks.Has(addr) || w.biased.Has(site) {
		return
	}
	how := accessed
	if !word.IsMemoryAccess() {
		how = w.followBriefly(site+a64.Size, 1<<word.Rd(), true)
	}
	if how != 0 {
		w.inspections = append(w.inspections, inspection{site, addr, how})
	}
}

// followBriefly follows a value straight on from addr, in registers and one slot of the frame, and into the first call.
func (w *arm64Worker) followBriefly(addr vaddr.In, holders a64.Set, mayCall bool) (how inspectionKind) {
	const instructions = 10
	var slot a64.Access
	for n := 0; n < instructions && (holders != 0 || slot.Count > 0); n, addr = n+1, addr+a64.Size {
		word := w.oldWord(addr)
		a, isAccess := word.Access()
		isOperand := holders.Has(word.Rn()) || holders.Has(word.Rm())
		switch {
		// A call through a pointer to a member may add that to a vtable's address, either way round.
		case isAccess && holders.Has(a.Base) && a.Offset >= 0 && !a.IsPrefetch && (!a.HasIndex || !a.MovesWords()):
			how |= accessed
		case isOperand && word.Compares() && w.oldWord(addr+a64.Size).TestsOrder():
			how |= ordered
		case word.Subtracts() && holders.Has(word.Rn()):
			how |= subtracted | ending
		case word.Subtracts() && isOperand:
			how |= subtracted
		}
		inFrame := isAccess && a.InFrame() && a.MovesWords() && a.Count == 1
		isPassedOn := word.IsMove() && holders.Has(word.Rm()) || inFrame && a.Loads && slot.Count > 0 && a.Base == slot.Base && a.Offset == slot.Offset
		_, writes := word.Registers()
		if inFrame && !a.Loads && holders.Has(word.Rd()) {
			slot = a
		} else if word.IsMemoryAccess() && !a.Loads || writes.Has(slot.Base) {
			slot = a64.Access{}
		}
		if holders &^= writes; isPassedOn {
			holders |= writes
		}
		switch flow := word.Flow(); {
		case flow == a64.Jump:
			addr = a64.Target(word, addr) - a64.Size
		case flow == a64.Call && mayCall:
			return how | w.followBriefly(a64.Target(word, addr), holders&a64.Arguments, false)
		case flow != a64.Next && flow != a64.CondJump:
			return how
		}
	}
	return how
}

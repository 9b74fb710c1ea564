package verify

import (
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// farBranch is a jump or a call that reaches the whole image, and changes x16 on its way:
//
//	adrp x16, target
//	add  x16, x16, :lo12:target
//	br   x16                      or blr x16; or ret x16, which in a call follows `adr x30, .+8`
type farBranch struct {
	target vaddr.Out
	size   uint32
	kind   instructionKind
	last   a64.Word
}

const farJump, farCall, farReturn, linkToSecondNext a64.Word = 0xd61f0200, 0xd63f0200, 0xd65f0200, 0x1000005e

func readFarBranch(code []byte, addr vaddr.Out) (farBranch, bool) {
	if !a64.At(code).IsADRP() {
		return farBranch{}, false
	}
	r, target, ok := a64.CompletesPage(code, addr)
	b := farBranch{target: target, size: 3 * a64.Size, kind: directJump, last: a64.After(code, 2)}
	switch b.last {
	case farJump, farReturn:
	case farCall:
		b.kind = directCall
	case linkToSecondNext:
		b.size, b.kind, b.last = 4*a64.Size, directCall, a64.After(code, 3)
		ok = ok && b.last == farReturn
	default:
		ok = false
	}
	return b, ok && r == a64.IP0
}

// checkFarBranch shows that the processor allows the branch at site, and that the input does not need x16 at old, which it stands for.
func (w *arm64Worker) checkFarBranch(site vaddr.Out, b farBranch, old vaddr.In) error {
	switch word := w.newWord(b.target); {
	case b.last == farReturn && w.checksReturns:
		return w.faultOut(site, "returns to where no call came from, which the guarded control stack forbids")
	case b.last != farReturn && w.checksBranches && w.out.isCode(b.target) && !word.TakesCalls() && (b.last == farCall || !word.TakesJumps()):
		return w.faultOut(site, "branches through a register to %s, which has no bti for that", w.describeOut(b.target))
	case w.useOfScratch(old).isRead:
		return w.faultOut(site, "changes x16, which the code at %s reads", w.describe(old))
	}
	return nil
}

// scratchUse says what code does with the value that x16 has at its start. It survives if a return comes before any write.
type scratchUse struct{ isRead, survives bool }

// useOfScratch looks only a little way. A compiler knows that a linker may change x16 between functions, so only assembly could need it there.
func (w *arm64Worker) useOfScratch(start vaddr.In) scratchUse {
	use, known := w.scratch[start]
	if known {
		return use
	}
	w.explore(start, 128, func(_ vaddr.In, word a64.Word) bool {
		reads, writes := word.Registers()
		use.isRead, use.survives = use.isRead || reads.Has(a64.IP0), use.survives || word.Flow() == a64.Return
		return !writes.Has(a64.IP0) && !word.Flow().IsCall()
	})
	if w.scratch == nil {
		w.scratch = map[vaddr.In]scratchUse{}
	}
	w.scratch[start] = use
	return use
}

// findForwardingJump looks after a landing pad, which must stay. One that signs the return address must give way
// to the jump or to `bti c`, as the new entry signs it.
func (w *arm64Worker) findForwardingJump(f *function) error {
	start, first := f.home.Start, w.oldWord(f.home.Start)
	if first.IsBTI() {
		start += a64.Size
	}
	site, now := vaddr.Unmoved(start), w.newWord(vaddr.Unmoved(start))
	if first.SignsReturnAddress() && (now == first || now == a64.CallPad) {
		site += a64.Size
	}
	j := w.decodeAdded(w.out.At(site), site)
	switch {
	case j.kind != directJump || start >= f.home.End || vaddr.Add(site, j.distance) != f.newEntry:
		return nil
	case first.SignsReturnAddress() && now == first:
		return w.fault(inInput(site), "follows the signing of the return address, and jumps to the new entry, which signs it again")
	case first.SignsReturnAddress() && now != a64.CallPad && w.checksBranches:
		return w.fault(start, "has a forwarding jump in place of its landing pad")
	}
	end := vaddr.Add(inInput(site), j.size)
	if end > f.home.End && (!w.oldWord(f.home.End-a64.Size).Flow().Stops() || !w.isPaddedUpTo(f.home.End, end)) {
		return w.fault(start, "has a forwarding jump that overwrites what follows the function")
	}
	f.forward = vaddr.Between(start, end)
	far, isFar := readFarBranch(w.out.At(site), site)
	if !isFar {
		f.forwardIsMarked = f.forward.Size() > a64.Size
		return nil
	}
	// The old body has no unwind rules any more.
	f.forwardIsLong, f.isRetired = true, true
	if strings.Contains(w.in.Symbols.Name(f.home.symbol), "tlsdesc") {
		return w.fault(start, "has a forwarding jump that changes x16, which the function of a TLS descriptor must keep")
	}
	return w.checkFarBranch(site, far, start)
}

func (w *arm64Worker) branchesInto(code, targets vaddr.InRange) bool {
	for addr := code.Start; addr < code.End; addr += a64.Size {
		if word := w.oldWord(addr); word.Flow() != a64.Next && word.IsRelative() && targets.Has(a64.Target(word, addr)) {
			return true
		}
	}
	return false
}

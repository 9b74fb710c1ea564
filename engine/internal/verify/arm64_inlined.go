package verify

import "github.com/postlink/postlink/engine/internal/verify/a64"

func (w *arm64Worker) compareInlined(r *run, asCall bool) (size uint32, err error) {
	const links = 1 << 21
	word := a64.At(r.before)
	switch register, addr, isPair := a64.CompletesPage(r.after[:cap(r.after)], r.now); {
	case !arm64RunsWithoutFrame(word):
	case word.IsADR() && (!a64.LoadsPage(word, r.old) || w.isPlainADR(r.old)) && isPair && register == word.Rd():
		return 2 * a64.Size, w.useAddress(r.old, r.now, word, a64.Target(word, r.old), addr)
	case !asCall:
		_, err = w.compareWords(r, 0)
		return a64.Size, err
	// Only a jump through x16 or x17 is sure to lead to a landing pad that also takes calls.
	case a64.At(r.after) == word|links && (!w.checksBranches || word.Rn()&^1 == a64.IP0):
		return a64.Size, nil
	}
	return 0, nil
}

// arm64RunsWithoutFrame reports whether an instruction may stand in an inlined copy. There, x30 is not the return address, and
// the caller's unwind rules hold. So it may touch neither x30 nor the stack pointer, nor write a register that a callee preserves.
func arm64RunsWithoutFrame(word a64.Word) bool {
	const (
		plainJump, barrier, readThreadPointer, checkSlot a64.Word = 0xd61f0000, 0xd50330bf, 0xd53bd040, 0xd503219f
		frame                                            a64.Set  = 1<<a64.LR | 1<<a64.SP
	)
	reads, writes := word.Registers()
	switch group := word >> 25 & 15; {
	case reads&frame != 0, writes&(frame|^a64.Scratch) != 0, word.IsExclusive(), group < 4: // SVE and SME have modes of their own
		return false
	case group>>1 == 0b101:
		return word&^(31<<5) == plainJump || word&^0xf00 == barrier || word&^31 == readThreadPointer || word == checkSlot
	}
	return word.Flow() == a64.Next
}

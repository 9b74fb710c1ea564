package verify

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// Some sequences of instructions are safe only where they are. The old code can't get a new one: only its distances and
// offsets change, but for a few words that become an adrp with an add after it, or a branch.

// checkPageEnds refuses the sequence of the Cortex-A53's erratum 843419 in the new code at start: an adrp in one of the last
// two words of a page, a load or store, perhaps one more instruction, and a load or store at an offset from the adrp's register.
func (w *arm64Worker) checkPageEnds(start vaddr.Out, text []byte) error {
	end := vaddr.Add(start, uint32(len(text)))
	for addr := max(start, start|(a64.PageSize-1)-2*a64.Size+1); addr < end; addr += a64.Size {
		if addr%a64.PageSize == 0 {
			addr += a64.PageSize - 2*a64.Size
		}
		if addr < end && startsErratum843419(text[addr-start:]) {
			return w.faultOut(addr, "starts a sequence that a Cortex-A53 gets wrong (erratum 843419)")
		}
	}
	return nil
}

func startsErratum843419(code []byte) bool {
	page := a64.At(code).Rd()
	keepsPage := func(word a64.Word) bool {
		_, writes := word.Registers()
		return word.Flow() == a64.Next && !writes.Has(page)
	}
	usesPage := func(word a64.Word) bool { return word.AccessesAtOffset() && word.Rn() == page }
	second, third := a64.After(code, 1), a64.After(code, 2)
	return a64.At(code).IsADRP() && second.IsMemoryAccess() && keepsPage(second) && (usesPage(third) || keepsPage(third) && usesPage(a64.After(code, 3)))
}

// checkMultiplication refuses the sequence of erratum 835769, unless the input has it too: a load or store, and straight after it
// a multiplication that adds to a 64-bit register. It is safe if the second has to wait for what the first loads.
func (w *arm64Worker) checkMultiplication(s *site) error {
	access := w.newWord(s.now - a64.Size)
	original, _ := w.veneerAt(s.old-a64.Size, w.oldWord(s.old-a64.Size))
	_, loaded := access.Registers()
	operands, _ := s.after.Registers()
	if a, _ := access.Access(); a.WritesBack {
		loaded &^= 1 << a.Base
	}
	if !access.IsMemoryAccess() || loaded&operands != 0 || s.before == s.after && original.IsMemoryAccess() || w.fragmentAt(s.now-a64.Size) != w.fragmentAt(s.now) {
		return nil
	}
	return w.faultOut(s.now, "ends a sequence that a Cortex-A53 gets wrong (erratum 835769)")
}

// checkExclusive shows that the stores which go with an exclusive load are as close to it as before, or as the architecture
// asks: only within 128 bytes is the loop around them sure to end. It is called for the old load too, as one of the two may have stayed.
func (w *arm64Worker) checkExclusive(s *site) (err error) {
	const limit, steps = 128, 24
	load := w.copyOf(s.old)
	if w.ownerAt(s.old) == nil {
		return nil
	}
	w.explore(s.old+a64.Size, steps, func(addr vaddr.In, word a64.Word) bool {
		if word.IsExclusive() && !word.OpensExclusive() {
			store := w.copyOf(addr)
			if span := max(load, store) - min(load, store); span >= limit && uint32(span) > uint32(max(addr, s.old)-min(addr, s.old)) {
				err = w.faultOut(load, "is an exclusive load whose store is now %d bytes away, at %#x", int(span), store)
			}
		}
		return !word.IsMemoryAccess() && !word.ClearsExclusive() && !word.Flow().IsCall()
	})
	return err
}

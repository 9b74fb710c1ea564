package verify

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// findGoJumpTables looks for a jump straight after the indexed load of its target.
func (w *arm64Worker) findGoJumpTables(function vaddr.InRange) (tables []vaddr.In) {
	f := w.newFlow(w.rangeAt(function.Start), &findings{})
	for _, jump := range f.jumps {
		load := max(jump-1, 0)
		if a, _ := f.Words[load].Access(); a.Loads && a.HasIndex && a.MovesWords() && a.Data[0] == f.Words[jump].Rn() {
			tables = append(tables, f.addressesIn([]a64.Value{{At: load, Reg: a.Base}}, a64.Sure)...)
		}
	}
	return tables
}

// onlyNamesCaller reports whether the adr at addr is for the frame record that Go code makes up around a call of
// Duff's device. Only profilers read that, so it may go on naming the old body.
func (w *arm64Worker) onlyNamesCaller(addr vaddr.In) bool {
	const storeRecord = 0xa93eeffd // stp x29, x27, [sp, #-24]
	f := w.ownerAt(addr)
	return f != nil && f.isGo && w.oldWord(addr).Rd() == 27 && w.oldWord(addr+a64.Size) == storeRecord
}

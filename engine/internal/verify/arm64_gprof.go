package verify

import "github.com/postlink/postlink/engine/internal/verify/a64"

// isProfilerBound reports whether a word of gprof's start-up code now passes the first page after the new code
// for the end of all code. It must have set a call's second argument, and done nothing else.
func (w *arm64Worker) isProfilerBound(s *site) bool {
	const second a64.Reg = 1
	if s.isCopy() || s.before == s.after || !s.after.IsADRP() || s.after.Rd() != second || len(w.claim.Fragments) == 0 {
		return false
	}
	if _, writes := s.before.Registers(); writes != 1<<second {
		return false
	}
	if _, hasOffset := s.before.Offset(); !hasOffset && !s.before.IsADR() {
		return false
	}
	end := w.claim.Fragments[len(w.claim.Fragments)-1].End()
	if a64.Target(s.after, s.now) != (end+a64.PageSize-1)&^(a64.PageSize-1) {
		return false
	}
	start := w.onlySymbol("__gmon_start__")
	for addr := s.old + a64.Size; start != nil && w.in.virtual(addr)-start.Value < start.Size; addr += a64.Size {
		word := w.oldWord(addr)
		if reads, writes := word.Registers(); word.Flow() != a64.Next || (reads | writes).Has(second) {
			return word.Flow() == a64.Call
		}
	}
	return false
}

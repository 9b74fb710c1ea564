package verify

import "github.com/postlink/postlink/engine/internal/base/vaddr"

// checkTypeHashes shows that no forwarding jump has overwritten the hash that -fsanitize=kcfi
// puts straight before an entry, as the operand of a mov in a function of its own.
func (w amd64Worker) checkTypeHashes() error {
	const moveToEAX, moveSize = 0xb8, 5
	for i := range w.functions {
		f := &w.functions[i]
		move := f.home.End - moveSize
		if f.forward.End <= move+1 || f.home.Size() < moveSize || w.in.At(move)[0] != moveToEAX {
			continue
		}
		if w.isPadding(w.in.bytes(f.home.Start, vaddr.Distance(f.home.Start, move))) {
			return w.fault(move, "is the type hash of the next function, and a forwarding jump has overwritten it")
		}
	}
	return nil
}

// leavesTypeHash is false, as nothing tells data from code here.
func (amd64Worker) leavesTypeHash(*function) bool { return false }

package verify

import "github.com/postlink/postlink/engine/internal/base/vaddr"

// checkTypeHashes shows that no forwarding jump has overwritten the hash that -fsanitize=kcfi
// puts straight before an entry, as the operand of a mov in a function of its own.
func (c *checker) checkTypeHashes() error {
	const moveToEAX, moveSize = 0xb8, 5
	for i := range c.functions {
		f := &c.functions[i]
		move := f.home.End - moveSize
		if f.forward.End <= move+1 || f.home.Size() < moveSize || c.in.At(move)[0] != moveToEAX {
			continue
		}
		if isPadding(c.in.bytes(f.home.Start, vaddr.Distance(f.home.Start, move))) {
			return c.fault(move, "is the type hash of the next function, and a forwarding jump has overwritten it")
		}
	}
	return nil
}

package verify

// checkTypeHashes shows that no forwarding jump has overwritten the hash that -fsanitize=kcfi
// puts straight before an entry, as the operand of a mov in a function of its own.
func (c *checker) checkTypeHashes() error {
	const moveToEAX, moveSize = 0xb8, 5
	for i := range c.functions {
		f := &c.functions[i]
		move := f.home.end - moveSize
		if f.forward.end <= move+1 || f.home.size() < moveSize || c.in.At(move)[0] != moveToEAX {
			continue
		}
		if isPadding(bytesAt(c.in, f.home.start, move-f.home.start)) {
			return c.fault(move, "is the type hash of the next function, and a forwarding jump has overwritten it")
		}
	}
	return nil
}

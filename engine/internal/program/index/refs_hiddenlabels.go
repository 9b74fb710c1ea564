package index

// findHiddenLabels marks the functions that may have labels (`&&label` in C) which no relocation shows. C lets a
// label's address appear only in its own function's code and in initialized data, so those are searched for numbers
// that lead into the function.
func (b *builder) findHiddenLabels() {
	if b.KnowsPointers() {
		return
	}
	// ownerInside returns the function that a word leads into, past its entry.
	ownerInside := func(word []byte) FuncID {
		addr := b.addressEndingIn(word)
		if !b.directory.covers(addr) {
			return None
		}
		if owner := b.Owner(b.RangeAt(addr)); owner != None && b.Funcs[owner].Addr != addr {
			return owner
		}
		return None
	}
	for id := range FuncID(len(b.Funcs)) {
		f, owner := &b.Funcs[id], b.Owner(id)
		for code := b.Code(f); b.Funcs[owner].Has(JumpsIndirectly) && len(code) >= 4; code = code[1:] {
			if ownerInside(code) == owner {
				b.mark(owner, HiddenLabels)
			}
		}
	}
	tables := b.Tables
	for _, s := range b.File.Loaded {
		for at := -s.Start() % 4; !s.IsCode() && int(at)+4 <= len(s.Data); at += 4 {
			site := s.Start() + at
			for len(tables) > 0 && tables[0].Range(tables[0].Entries).End <= site {
				tables = tables[1:]
			}
			if len(tables) == 0 || site < tables[0].Addr {
				b.mark(ownerInside(s.Data[at:]), HiddenLabels)
			}
		}
	}
}

package verify

import (
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// checkSymbols shows that the function symbols in the new code, if there are any left, each cover one fragment.
func (c *checker) checkSymbols() error {
	return eachOf(c, c.out.Symbols.List, func(_ *worker, first int, part []elffile.Symbol) error {
		for i := range part {
			sym := &part[i]
			isNew := sym.Value >= c.out.virtual(c.oldEnd) || sym.Value-c.out.virtual(c.inset.Start) < uint64(c.inset.Size())
			if sym.IsFunction() && isNew && sym.InSection() && c.ownerOfFragment(sym) == nil {
				return fmt.Errorf("the symbol %.200q at %#x does not match the new code", c.out.Symbols.Name(uint32(first+i)), sym.Value)
			}
		}
		return nil
	})
}

// ownerOfFragment returns the function of the fragment that a symbol of the output covers, or nil.
// The symbol of any but the first fragment may start at a trap before it.
func (c *checker) ownerOfFragment(sym *elffile.Symbol) *function {
	if c.out.Home(sym) == nil {
		return nil
	}
	start, size := c.out.Address(sym.Value), sym.Size
	at := c.fragmentAt(start)
	if at < 0 {
		start, size = vaddr.Add(start, c.conventions.shortest), size-uint64(c.conventions.shortest)
		if at = c.fragmentAt(start); at < 0 || c.owners[at].newEntry == start {
			return nil
		}
	}
	if fragment := &c.claim.Fragments[at]; fragment.Start != start || uint64(fragment.Size) != size {
		return nil
	}
	return c.owners[at]
}

package verify

import "fmt"

// checkSymbols shows that the function symbols in the new code, if there are any left, each cover one fragment.
func (c *checker) checkSymbols() error {
	for i := range c.out.Symbols.List {
		sym := &c.out.Symbols.List[i]
		if !sym.IsFunction() || sym.Value < c.out.virtual(c.oldEnd) || !sym.InSection() {
			continue
		}
		at := c.fragmentAt(c.out.Address(sym.Value))
		if at < 0 || c.out.Home(sym) == nil || c.out.virtual(c.claim.Fragments[at].Start) != sym.Value || uint64(c.claim.Fragments[at].Size) != sym.Size {
			return fmt.Errorf("the symbol %.200q at %#x does not match the new code", c.out.Symbols.Name(uint32(i)), sym.Value)
		}
	}
	return nil
}

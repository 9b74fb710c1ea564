package verify

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// checkGoEntry shows that a mock can overwrite the start of a Go function, through the address that u gives the program.
func (c *checker) checkGoEntry(f *function, u use) error {
	const room = 32 // Go's linker aligns each function so
	if same(u.old, u.now) {
		return c.checkGoRestarts(f)
	}
	if i := c.fragmentAt(f.newEntry) + 1; i < len(c.claim.Fragments) && c.owners[i] != f && vaddr.Distance(f.newEntry, c.claim.Fragments[i].Start) < room {
		return c.faultOut(u.site, "has the address of %s, but a patch of its entry would damage the next function", c.nameOf(f.home))
	}
	return nil
}

// checkGoRestarts shows that a function which keeps its address starts again there, once its stack has grown.
func (c *checker) checkGoRestarts(f *function) error {
	for _, fragment := range f.fragments {
		for _, p := range fragment.Pieces {
			if p.Kind != addrmap.Branch {
				continue
			}
			if old := c.machine.decode(c.in.bytes(p.Old, p.OldSize)); old.kind != directJump || vaddr.Add(p.Old, old.distance) != f.home.Start {
				continue
			}
			if now := c.machine.decodeAdded(c.out.bytes(p.New, p.Size), p.New); !same(f.home.Start, vaddr.Add(p.New, now.distance)) {
				return c.faultOut(p.New, "starts %s again, but not at the address that the program has", c.nameOf(f.home))
			}
		}
	}
	return nil
}

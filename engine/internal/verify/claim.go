package verify

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// function is a function that the address map claims has moved.
type function struct {
	// home is the range that starts with its old entry.
	home *codeRange
	// parts are all the ranges that it has code from, in address order.
	parts []vaddr.InRange
	// newEntry is the start of its first fragment.
	newEntry  vaddr.Out
	fragments []*addrmap.Fragment
	// forward is the bytes at the old entry that a jump to the new one has overwritten. It is empty if there is no such jump.
	forward vaddr.InRange
	// forwardIsLong says that the jump is several instructions. Those after the first have an FDE of their own, and the old body has none.
	forwardIsLong bool
	// forwardIsMarked says that it is a landing pad and a near jump, in place of the signing of the return address.
	forwardIsMarked bool
	// isRetired says that the old body must never run again.
	isRetired bool
	// copies are the copied pieces in the order of their old addresses, once copyOf has needed them.
	copies     []addrmap.Piece
	listCopies sync.Once
	// jumpsIndirectly is known once the moved code has been checked.
	jumpsIndirectly bool
	// isGo says that Go's tables show where the function's address is kept.
	isGo bool
}

// readClaim groups the fragments by function, and shows that all pieces lead from old functions to new code.
func (c *checker) readClaim() error {
	fragments := c.claim.Fragments
	// With this capacity, pointers to functions stay valid.
	c.functions, c.byEntry = make([]function, 0, len(fragments)), make(map[vaddr.In]*function, len(fragments))
	c.owners = make([]*function, 0, len(fragments))
	starts, homes, areSimple := make([]vaddr.Out, len(fragments)), make([]*codeRange, len(fragments)), make([]bool, len(fragments))
	c.pool.Each(len(fragments), func(_, i int) {
		starts[i], homes[i] = fragments[i].Start, c.rangeAt(fragments[i].Function)
		areSimple[i] = homes[i] != nil && c.isSimple(&fragments[i], homes[i].InRange)
	})
	c.fragmentStarts = newDirectory(starts)
	c.serial().explained = slices.Grow(c.serial().explained, len(fragments)+len(c.claim.Tables))
	for i := range fragments {
		fragment := &fragments[i]
		f := c.byEntry[fragment.Function]
		if f == nil {
			home := homes[i]
			if home == nil || home.symbol == 0 || home.Start != fragment.Function {
				return c.errorf("the address map has a function at %#x, where the input has none", fragment.Function)
			}
			c.functions = append(c.functions, function{home: home, newEntry: fragment.Start})
			f = &c.functions[len(c.functions)-1]
			c.byEntry[fragment.Function] = f
		}
		f.fragments, c.owners = append(f.fragments, fragment), append(c.owners, f)
		if areSimple[i] && (f.home.owner == nil || f.home.owner == f) {
			f.own(f.home)
			c.serial().explain(fragment.Start, fragment.End())
		} else if err := c.claimFragment(f, fragment); err != nil {
			return fmt.Errorf("the address map is wrong about %s: %w", c.nameOf(f.home), err)
		}
	}
	c.indexFunctions()
	return nil
}

// indexFunctions watches the old code of each, and makes the table of their entries.
func (c *checker) indexFunctions() {
	c.pool.Each(len(c.functions), func(_, i int) {
		parts := c.functions[i].parts
		slices.SortFunc(parts, func(a, b vaddr.InRange) int { return cmp.Compare(a.Start, b.Start) })
		for _, part := range parts {
			c.watched.add(part.Start, part.Size())
		}
	})
	c.entries = newEntryTable(c.functions)
	for i := range c.workers {
		c.workers[i].calledAnew = make([]bool, len(c.entries))
	}
}

// hasOrigin reports whether a piece replaces code of the input.
func hasOrigin(p *addrmap.Piece) bool {
	return p.Kind != addrmap.Added && p.Kind != addrmap.InlinedCold
}

// isSimple reports whether claimFragment would have nothing to do but to take the home for its function, as with most fragments.
func (c *checker) isSimple(fragment *addrmap.Fragment, home vaddr.InRange) bool {
	hasCode := false
	for i := range fragment.Pieces {
		if p := &fragment.Pieces[i]; hasOrigin(p) {
			if !home.Has(p.Old) || p.OldSize == 0 || p.OldEnd() > home.End {
				return false
			}
			hasCode = true
		}
	}
	return hasCode && fragment.Pieces[0].New == fragment.Start && fragment.Size > 0 && c.isNewCode(fragmentRange(fragment))
}

func (f *function) own(r *codeRange) {
	if r.owner == nil {
		r.owner, f.parts = f, append(f.parts, r.InRange)
	}
}

func (c *checker) claimFragment(f *function, fragment *addrmap.Fragment) error {
	whole := vaddr.Between(fragment.Pieces[0].New, vaddr.Add(fragment.Start, fragment.Size))
	if fragment.Size == 0 || !c.isNewCode(whole) {
		return c.errorf("%#x to %#x is not new code", whole.Start, whole.End)
	}
	c.serial().explain(whole.Start, whole.End)
	prefix, pieces := splitPrefix(fragment)
	if prefix != nil && (len(f.fragments) > 1 || prefix.Kind != addrmap.Copy ||
		prefix.NewEnd() != fragment.Start || vaddr.Add(prefix.Old, prefix.Size) != fragment.Function) {
		return c.errorf("the bytes at %#x did not stand before its entry", prefix.New)
	}
	r := f.home
	for i := range pieces {
		p := &pieces[i]
		if !hasOrigin(p) {
			continue
		}
		if !r.Has(p.Old) {
			r = c.rangeAt(p.Old)
		}
		if r == nil || r.symbol == 0 || p.OldSize == 0 || vaddr.Add(p.Old, p.OldSize) > r.End || r.owner != nil && r.owner != f {
			return c.errorf("%#x to %#x is not its code", p.Old, vaddr.Add(p.Old, p.OldSize))
		}
		f.own(r)
	}
	if f.home.owner != f {
		return errors.New("its first instructions have not moved")
	}
	return nil
}

// splitPrefix takes off the piece that lies before a function's entry, such as a type hash, if there is one.
func splitPrefix(fragment *addrmap.Fragment) (prefix *addrmap.Piece, code []addrmap.Piece) {
	if first := &fragment.Pieces[0]; first.New < fragment.Start {
		return first, fragment.Pieces[1:]
	}
	return nil, fragment.Pieces
}

func fragmentRange(fragment *addrmap.Fragment) vaddr.OutRange {
	return vaddr.Between(fragment.Start, vaddr.Add(fragment.Start, fragment.Size))
}

// fragmentAt returns the position of the fragment that holds the output's addr, or -1.
func (c *checker) fragmentAt(addr vaddr.Out) int {
	fragments := c.claim.Fragments
	i := c.fragmentStarts.countUpTo(addr) - 1
	if i < 0 || !fragmentRange(&fragments[i]).Has(addr) {
		return -1
	}
	return i
}

// pieceAt returns the piece that holds addr, which must lie in the fragment.
func pieceAt(fragment *addrmap.Fragment, addr vaddr.Out) *addrmap.Piece {
	// This runs for every jump, so it is a binary search with no branch to mispredict.
	// The shift gives all ones if addr lies below the middle piece.
	pieces, first := fragment.Pieces, 0
	for n := len(pieces); n > 1; n -= n / 2 {
		first += n / 2 &^ int((int64(addr)-int64(pieces[first+n/2].New))>>63)
	}
	return &pieces[first]
}

// copyOf returns where the input's byte at addr was copied to, or else addr.
func (c *checker) copyOf(addr vaddr.In) vaddr.Out {
	// A function's prefix lies in the range before its own, so the next range's owner may have copied addr too.
	near := c.rangesFrom(addr)
	for _, r := range near[:min(len(near), 2)] {
		if r.owner == nil {
			continue
		}
		copies := r.owner.copiedPieces()
		if i := sort.Search(len(copies), func(i int) bool { return copies[i].Old > addr }) - 1; i >= 0 && vaddr.Sized(copies[i].Old, copies[i].Size).Has(addr) {
			return vaddr.At(copies[i].New, vaddr.OffsetFrom(copies[i].Old, addr))
		}
	}
	return vaddr.Unmoved(addr)
}

func (f *function) copiedPieces() []addrmap.Piece {
	f.listCopies.Do(func() {
		for _, fragment := range f.fragments {
			for _, p := range fragment.Pieces {
				if p.Kind == addrmap.Copy {
					f.copies = append(f.copies, p)
				}
			}
		}
		slices.SortFunc(f.copies, func(a, b addrmap.Piece) int { return cmp.Compare(a.Old, b.Old) })
	})
	return f.copies
}

package verify

import (
	"bytes"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// checkMovedCode shows that each new function does what its original does.
func (c *checker) checkMovedCode() error {
	if old, now := c.in.Address(c.in.Header.Entry), c.out.Address(c.out.Header.Entry); !c.leadsAlike(old, now, nil) {
		return c.faultOut(now, "is the entry point, but that of the input is %s", c.describe(old))
	}
	return c.each(len(c.functions), func(w *worker, i int) error {
		f := &c.functions[i]
		for _, fragment := range f.fragments {
			if err := w.checkFragment(f, fragment); err != nil {
				return err
			}
		}
		if err := w.checkInlinedCalls(f); err != nil {
			return err
		}
		if err := c.checkBranch(f.newEntry, f.home.Start, f.newEntry, f); err != nil {
			return err
		}
		return w.checkUnwinding(f)
	})
}

func (w *worker) checkFragment(f *function, fragment *addrmap.Fragment) error {
	prefix, pieces := splitPrefix(fragment)
	if prefix != nil && !bytes.Equal(w.in.bytes(prefix.Old, prefix.Size), w.out.bytes(prefix.New, prefix.Size)) {
		return w.faultOut(fragment.Start, "lacks the bytes that stood before its entry")
	}
	return w.machine.checkPieces(f, pieces, w.out.bytes(fragment.Start, fragment.Size))
}

// setRun makes r the run of piece i of those that make up text.
func (c *checker) setRun(r *run, pieces []addrmap.Piece, i int, text []byte) {
	p := &pieces[i]
	r.old, r.now, r.before, r.after, r.next = p.Old, p.New, c.in.bytes(p.Old, p.OldSize), text[p.New-pieces[0].New:][:p.Size], nil
	if i+1 < len(pieces) {
		r.next = &pieces[i+1]
	}
}

// endsRange reports whether only padding follows the input's instruction that ends at addr.
func (c *checker) endsRange(addr vaddr.In) bool {
	return c.machine.isPadding(c.in.bytes(addr, vaddr.Distance(addr, c.rangeAt(addr-1).End)))
}

// checkFallThrough shows that running off the end of a piece does what going to old did.
func (w *worker) checkFallThrough(r *run, old vaddr.In) error {
	if p := r.next; p != nil && p.Old == old && p.OldSize > 0 && p.Size > 0 {
		return nil
	}
	return w.checkBranch(r.now, old, vaddr.Add(r.now, uint32(len(r.after))), r.moved)
}

// checkJump checks a jump that was encoded anew, and may have been inverted or dropped. old and now are the two decoded.
func (w *worker) checkJump(r *run, old, now instruction) error {
	w.instructions++
	if !old.isDirectJump() || int(old.size) != len(r.before) {
		return w.faultOut(r.now, "stands for a jump at %#x, where the input has none", r.old)
	}
	taken, next := vaddr.Add(r.old, old.distance), vaddr.Add(r.old, old.size)
	if len(r.after) == 0 && old.kind == directJump {
		return w.checkFallThrough(r, taken)
	}
	if int(now.size) != len(r.after) || now.kind != old.kind || !now.isPlain {
		return w.faultOut(r.now, "is not the kind of jump that the input has at %#x", r.old)
	}
	if old.kind == conditionalJump {
		if now.condition == old.condition^1 {
			taken, next = next, taken
		} else if now.condition != old.condition {
			return w.faultOut(r.now, "tests another condition than the input at %#x", r.old)
		}
		if err := w.checkFallThrough(r, next); err != nil {
			return err
		}
	}
	return w.checkBranch(r.now, taken, vaddr.Add(r.now, now.distance), r.moved)
}

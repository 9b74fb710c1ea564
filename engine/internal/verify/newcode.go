package verify

import (
	"bytes"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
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
	text := w.out.At(fragment.Start)
	for i := range pieces {
		p := &pieces[i]
		r := run{old: p.Old, now: p.New, before: w.in.bytes(p.Old, p.OldSize), after: text[p.New-fragment.Start:][:p.Size], moved: f}
		if i+1 < len(pieces) {
			r.next = &pieces[i+1]
		}
		var err error
		switch p.Kind {
		case addrmap.Copy:
			err = w.checkCopy(&r)
		case addrmap.Branch:
			err = w.checkJump(&r)
		case addrmap.Added:
			err = w.checkAdded(&r, i > 0 && pieces[i-1].Kind == addrmap.Branch && pieces[i-1].Old == p.Old)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) checkCopy(r *run) error {
	goesOn, err := w.compareRun(r)
	if goesOn {
		return w.checkFallThrough(r, vaddr.Add(r.old, uint32(len(r.before))))
	}
	return err
}

// endsRange reports whether only padding follows the input's instruction that ends at addr.
func (c *checker) endsRange(addr vaddr.In) bool {
	return isPadding(c.in.bytes(addr, vaddr.Distance(addr, c.rangeAt(addr-1).End)))
}

// checkFallThrough shows that running off the end of a piece does what going to old did.
func (w *worker) checkFallThrough(r *run, old vaddr.In) error {
	if p := r.next; p != nil && p.Old == old && p.OldSize > 0 && p.Size > 0 {
		return nil
	}
	return w.checkBranch(r.now, old, vaddr.Add(r.now, uint32(len(r.after))), r.moved)
}

// jump is a direct jump, conditional or not.
type jump[P vaddr.Place] struct {
	amd64.Inst
	taken, next P
}

// decodeJump reads the jump that code, at addr, starts with.
func decodeJump[P vaddr.Place](code []byte, addr P) (j jump[P], ok bool) {
	if !amd64.Decode(code[:cap(code)], &j.Inst) || int(j.Len) > len(code) || j.Flow != amd64.Jump && j.Flow != amd64.CondJump {
		return j, false
	}
	j.next = addr + P(j.Len)
	j.taken = branchTarget(addr, &j.Inst, code)
	return j, true
}

// checkJump checks a jump that was encoded anew, and may have been inverted or dropped.
func (w *worker) checkJump(r *run) error {
	w.instructions++
	old, ok := decodeJump(r.before, r.old)
	if !ok || int(old.Len) != len(r.before) {
		return w.faultOut(r.now, "stands for a jump at %#x, where the input has none", r.old)
	}
	if len(r.after) == 0 && old.Flow == amd64.Jump {
		return w.checkFallThrough(r, old.taken)
	}
	now, ok := decodeJump(r.after, r.now)
	if !ok || int(now.Len) != len(r.after) || now.Flow != old.Flow || !now.IsPlainJump() {
		return w.faultOut(r.now, "is not the kind of jump that the input has at %#x", r.old)
	}
	if old.Flow == amd64.CondJump {
		if now.Cond() == old.Cond()^1 { // the lowest bit negates a condition
			old.taken, old.next = old.next, old.taken
		} else if now.Cond() != old.Cond() {
			return w.faultOut(r.now, "tests another condition than the input at %#x", r.old)
		}
		if err := w.checkFallThrough(r, old.next); err != nil {
			return err
		}
	}
	return w.checkBranch(r.now, old.taken, now.taken, r.moved)
}

// checkAdded allows only NOPs, traps and plain jumps. Whichever branch leads to them has checked where they go.
// This shows that they lead to the piece's Old address, whose unwind rules they are given.
func (w *worker) checkAdded(r *run, endsItsOrigin bool) error {
	var inst amd64.Inst
	for at := 0; at < len(r.after); at += int(inst.Len) {
		code, addr := r.after[at:], vaddr.Add(r.now, uint32(at))
		if j, ok := decodeJump(code, addr); ok && j.Flow == amd64.Jump && j.IsPlainJump() {
			inst = j.Inst
		} else if !amd64.Decode(code, &inst) || !inst.IsPadding() {
			return w.faultOut(addr, "is added code, but neither padding nor a jump")
		}
		if code[0] != amd64.TrapByte && (at > 0 || !endsItsOrigin) {
			if err := w.checkBranch(addr, r.old, addr, r.moved); err != nil {
				return err
			}
		}
	}
	return nil
}

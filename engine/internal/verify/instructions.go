package verify

import (
	"bytes"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

// run is a run of the input's instructions with its counterpart in the output.
type run struct {
	old, now      uint32
	before, after []byte
	// mover is nil for code that is in its old place.
	mover *function
	// next is the piece that follows moved code in its fragment, or nil.
	next *addrmap.Piece
}

// compareRun shows that the instructions are the same but for their address
// fields, and checks those. It reports whether execution may go on after the last.
func (w *worker) compareRun(r *run) (goesOn bool, err error) {
	var inst amd64.Inst
	w.expected = append(w.expected[:0], r.before...)
	// The decoder is quickest with bytes to spare.
	code, size, fixed := r.before[:cap(r.before)], uint32(len(r.before)), !w.in.IsPIC()
	stopped := false
	for at := uint32(0); at < size; {
		if !amd64.Decode(code[at:], &inst) || uint32(inst.Len) > size-at {
			if r.mover != nil {
				return false, w.fault(r.now+at, "is a copy of %#x, which is no whole instruction", r.old+at)
			}
			at++
			continue
		}
		switch {
		case inst.Flow != amd64.Next && inst.IsDirectBranch():
			err = w.checkDirectBranch(r, at, &inst)
		case inst.RIPRelative() || fixed && inst.DispSize|inst.ImmSize >= 4:
			err = w.checkOperands(r, at, &inst)
		}
		if err != nil {
			return false, err
		}
		if r.mover != nil {
			w.instructions++
			r.mover.jumpsIndirectly = r.mover.jumpsIndirectly || inst.Flow == amd64.IndirectJump
			// A trap straight after a return or a jump only stops speculation.
			stopped = stops(&inst) || stopped && code[at] == amd64.TrapByte
			// A signal handler may step over any other.
			if inst.Flow == amd64.Trap {
				stopped = w.endsRange(r.old + at + uint32(inst.Len))
			}
		}
		at += uint32(inst.Len)
	}
	if !bytes.Equal(w.expected, r.after) {
		at := firstDifference(w.expected, r.after)
		return false, w.fault(r.now+at, "has the byte %#02x, but the input has %#02x at %#x", r.after[at], r.before[at], r.old+at)
	}
	return !stopped, nil
}

func firstDifference(a, b []byte) (at uint32) {
	for a[at] == b[at] {
		at++
	}
	return at
}

func (w *worker) checkDirectBranch(r *run, at uint32, inst *amd64.Inst) error {
	end := at + uint32(inst.Len)
	old, now := r.old+end+uint32(inst.Imm(r.before[at:])), r.now+end+uint32(inst.Imm(r.after[at:]))
	if old == now && r.mover == nil && (!w.overwritten.has(now) || w.shareFunction(r.old+at, now)) {
		return nil
	}
	copy(w.expected[at+uint32(inst.ImmOff):end], r.after[at+uint32(inst.ImmOff):])
	// That a new entry stands for the old one is checked with its function.
	if slot := w.entries.find(old); old != now && now != 0 && w.entries[slot].now == now {
		w.calledAnew[slot] = true
		return nil
	}
	return w.checkBranch(r.now+at, old, now, r.mover)
}

// checkOperands handles the fields that may hold an address. Addresses are
// below 2 GiB, so the upper half of a 64-bit field is compared as plain bytes.
func (w *worker) checkOperands(r *run, at uint32, inst *amd64.Inst) error {
	end := at + uint32(inst.Len)
	field := func(offset uint8) (site, old, now uint32) {
		site = at + uint32(offset)
		copy(w.expected[site:site+4], r.after[site:])
		return r.old + site, binary.LittleEndian.Uint32(r.before[site:]), binary.LittleEndian.Uint32(r.after[site:])
	}
	if inst.DispSize >= 4 {
		site, old, now := field(inst.DispOff)
		if inst.RIPRelative() {
			old, now = old+r.old+end, now+r.now+end
		}
		if inst.RIPRelative() {
			w.watchLandmark(r.old+at, inst.DispOff, old, inst)
		}
		if old != now || w.watched.has(old) {
			if err := w.checkMemoryOperand(r, at, inst, site, old, now); err != nil {
				return err
			}
		}
	}
	if inst.ImmSize >= 4 && !w.in.IsPIC() {
		site, old, now := field(inst.ImmOff)
		if w.absolute.has(site) || !w.knowsPointers {
			w.watchLandmark(r.old+at, inst.ImmOff, old, inst)
		}
		return w.checkNumber(r.now+at, w.absolute.has(site), old, now)
	}
	return nil
}

func (w *worker) checkMemoryOperand(r *run, at uint32, inst *amd64.Inst, site, old, now uint32) error {
	if r.mover != nil && w.useTable(r.mover, inst, r.before[at:], old, now) {
		return nil
	}
	// A distance is added to an anchor, which therefore keeps its value and leads nowhere.
	if inst.RIPRelative() && inst.Access() == amd64.NoAccess && w.shareFunction(r.old+at, old) && w.isAnchor(old) {
		if old != now {
			return w.fault(r.now+at, "counts from %#x, but in the input from %#x", now, old)
		}
		return nil
	}
	if old != now && now != w.data.address(old) && inst.Access() != amd64.NoAccess {
		return w.fault(r.now+at, "accesses %s, but in the input %s", w.describe(now), w.describe(old))
	}
	return w.checkNumber(r.now+at, inst.RIPRelative() || w.absolute.has(site), old, now)
}

// shareFunction reports whether both addresses lie in one moved function.
func (w *worker) shareFunction(a, b uint32) bool {
	owner := w.ownerAt(b)
	return owner != nil && owner == w.ownerAt(a)
}

// checkNumber lets a field change only if it is known to be an address.
func (w *worker) checkNumber(site uint32, isAddress bool, old, now uint32) error {
	switch {
	case isAddress:
		w.useValue(site, old, now)
	case old != now:
		return w.fault(site, "has the number %#x, but the input has %#x, with no relocation", now, old)
	default:
		w.mention(old)
	}
	return nil
}

package verify

import (
	"bytes"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// compareRun shows that the instructions are the same but for their address fields, and checks those.
// It reports whether execution may go on after the last. With a sweep that covers the run, it need not decode the plain ones.
func (w amd64Worker) compareRun(r *run, swept *sweep) (goesOn bool, err error) {
	var inst amd64.Inst
	w.expected = append(w.expected[:0], r.before...)
	// The decoder is quickest with bytes to spare.
	code, size := r.before[:cap(r.before)], uint32(len(r.before))
	stopped := false
	for at := uint32(0); at < size; {
		if swept != nil && swept.states[vaddr.Distance(swept.Start, r.old)+at].isStart() {
			if at, stopped, err = w.passSimple(r, swept, at, stopped); err != nil {
				return false, err
			} else if at == size {
				break
			}
		}
		if !amd64.Decode(code[at:], &inst) || uint32(inst.Len) > size-at {
			if r.moved != nil {
				return false, w.faultOut(vaddr.Add(r.now, at), "is a copy of %#x, which is no whole instruction", vaddr.Add(r.old, at))
			}
			at++
			continue
		}
		switch end := at + uint32(inst.Len); {
		case inst.Flow != amd64.Next && inst.IsDirectBranch():
			copy(w.expected[at+uint32(inst.ImmOff):end], r.after[at+uint32(inst.ImmOff):])
			err = w.checkDirectBranch(r, at, branchTarget(vaddr.Add(r.old, at), &inst, r.before[at:]), branchTarget(vaddr.Add(r.now, at), &inst, r.after[at:]))
		case hasOperandToCheck(&inst, !w.in.IsPIC()):
			err = w.checkOperands(r, at, &inst)
		}
		if err != nil {
			return false, err
		}
		if r.moved != nil {
			w.instructions++
			r.moved.jumpsIndirectly = r.moved.jumpsIndirectly || inst.Flow == amd64.IndirectJump
			// A trap straight after a return or a jump only stops speculation.
			stopped = stops(&inst) || stopped && code[at] == amd64.TrapByte
			// A signal handler may resume after any other trap, so execution goes on unless the function ends there.
			if inst.Flow == amd64.Trap {
				stopped = w.endsRange(vaddr.Add(r.old, at+uint32(inst.Len)))
			}
		}
		at += uint32(inst.Len)
	}
	if !bytes.Equal(w.expected, r.after) {
		at := firstDifference(w.expected, r.after)
		return false, w.faultOut(vaddr.Add(r.now, at), "has the byte %#02x, but the input has %#02x at %#x", r.after[at], r.before[at], vaddr.Add(r.old, at))
	}
	return !stopped, nil
}

func hasOperandToCheck(inst *amd64.Inst, isFixed bool) bool {
	return inst.RIPRelative() || isFixed && inst.DispSize|inst.ImmSize >= 4
}

// isJumpOpcode reports whether an instruction that starts with b is a direct jump with no condition.
func isJumpOpcode(b byte) bool { return b&^2 == 0xe9 }

// passSimple is the part of compareRun that needs no decoder. From an offset on, it goes over plain instructions, and checks
// the direct branches among them. It returns the offset of the first other instruction, or the run's size, and what stopped is then.
func (w amd64Worker) passSimple(r *run, s *sweep, from uint32, stopped bool) (uint32, bool, error) {
	first, size := vaddr.Distance(s.Start, r.old), uint32(len(r.before))
	mark := s.nextMark(first + from)
	for ; mark-first < size && s.states[mark].isBeforeDistance(); mark = s.nextMark(mark) {
		fieldSize := uint32(s.states[mark] - atMarkedStart)
		end := mark - first + fieldSize
		if end < 4 || end > size {
			break
		}
		// The distance is the upper part of the last four bytes.
		before, after, unused := binary.LittleEndian.Uint32(r.before[end-4:end]), binary.LittleEndian.Uint32(r.after[end-4:end]), (32-8*fieldSize)%32
		old := vaddr.Add(r.old, end+uint32(int32(before)>>unused))
		if before == after && r.moved == nil && !w.overwritten.Has(old) {
			continue
		}
		// Only the distance may change. This is quicker than a call of copy.
		expected := w.expected[end-4 : end]
		binary.LittleEndian.PutUint32(expected, after>>unused<<unused|binary.LittleEndian.Uint32(expected)&(1<<unused-1))
		now := vaddr.Add(r.now, end+uint32(int32(after)>>unused))
		if called := w.calledAnewAt(old, now); called != nil && *called {
			continue
		}
		if err := w.checkDirectBranch(r, s.startBefore(mark)-first, old, now); err != nil {
			return 0, false, err
		}
	}
	// That is the marked instruction, or one that crosses the run's end, or the one after the run.
	next := s.startBefore(min(mark, first+size+1))
	if r.moved != nil && next > first+from {
		w.instructions += s.countStarts(first+from, next)
		stopped = isJumpOpcode(r.before[s.startBefore(next)-first])
	}
	return next - first, stopped, nil
}

func firstDifference(a, b []byte) (at uint32) {
	for a[at] == b[at] {
		at++
	}
	return at
}

// checkDirectBranch checks the branch at an offset in the run, which led to old and leads to now.
func (w amd64Worker) checkDirectBranch(r *run, at uint32, old vaddr.In, now vaddr.Out) error {
	if same(old, now) && r.moved == nil && (!w.overwritten.Has(old) || w.shareFunction(vaddr.Add(r.old, at), old)) {
		return nil
	}
	return w.checkCopiedBranch(vaddr.Add(r.old, at), vaddr.Add(r.now, at), old, now, r.moved)
}

// checkOperands checks the fields that may hold an address. It accepts a change to one by copying it to w.expected.
func (w amd64Worker) checkOperands(r *run, at uint32, inst *amd64.Inst) error {
	if inst.DispSize >= 4 {
		var (
			field = at + uint32(inst.DispOff)
			old   vaddr.In
			now   vaddr.Out
			ok    = true
		)
		if inst.RIPRelative() {
			copy(w.expected[field:field+4], r.after[field:])
			end := at + uint32(inst.Len)
			old, now = vaddr.Add(r.old, end+binary.LittleEndian.Uint32(r.before[field:])), vaddr.Add(r.now, end+binary.LittleEndian.Uint32(r.after[field:]))
			w.watchLandmark(vaddr.Add(r.old, at), inst.DispOff, old, inst)
		} else {
			old, now, ok = w.readAbsolute(r, field, uint32(inst.DispSize))
		}
		if isBound, err := w.checkBound(vaddr.Add(r.old, field), vaddr.Add(r.now, at), now); err != nil {
			return err
		} else if ok && !isBound && (!same(old, now) || w.watched.Has(old)) {
			if err := w.checkMemoryOperand(r, at, inst, vaddr.Add(r.old, field), old, now); err != nil {
				return err
			}
		}
	}
	if inst.ImmSize < 4 || w.in.IsPIC() {
		return nil
	}
	field := at + uint32(inst.ImmOff)
	old, now, ok := w.readAbsolute(r, field, uint32(inst.ImmSize))
	if isBound, err := w.checkBound(vaddr.Add(r.old, field), vaddr.Add(r.now, at), now); isBound || !ok {
		return err
	}
	isAddress := w.absolute.Has(vaddr.Add(r.old, field))
	if isAddress || !w.knowsPointers {
		w.watchLandmark(vaddr.Add(r.old, at), inst.ImmOff, old, inst)
	}
	return w.checkNumber(vaddr.Add(r.now, at), isAddress, old, now)
}

// readAbsolute reads a field of 4 or 8 bytes as an address before and after, and leaves it to the caller to judge the change.
// It reports false if the field is no address, or has changed by more than the results could show. Its bytes must then be the same.
func (w amd64Worker) readAbsolute(r *run, field, size uint32) (old vaddr.In, now vaddr.Out, ok bool) {
	before, after, base := readField(r.before[field:], size), readField(r.after[field:], size), uint64(w.in.Base)
	old, inRange := w.in.fromPointer(before)
	switch {
	case !inRange && base != 0 && !w.absolute.Has(vaddr.Add(r.old, field)):
		return 0, 0, false
	case (before-base)>>32 != (after-base)>>32:
		return 0, 0, false
	// The processor may extend the sign of a 4-byte field, so an address can't cross 2 GiB in one.
	case size == 4 && base != 0 && (before^after)>>31 != 0:
		return 0, 0, false
	}
	copy(w.expected[field:field+size], r.after[field:])
	return old, w.out.Address(after), true
}

func (w amd64Worker) checkMemoryOperand(r *run, at uint32, inst *amd64.Inst, site, old vaddr.In, now vaddr.Out) error {
	if r.moved != nil && w.useTable(r.moved, inst, r.before[at:], old, now) {
		return nil
	}
	// The large code model adds a constant to this address to find the GOT, so it must keep its old value.
	if inst.RIPRelative() && inst.Access() == amd64.NoAccess && w.shareFunction(vaddr.Add(r.old, at), old) && w.isAnchor(old) {
		if !same(old, now) {
			return w.faultOut(vaddr.Add(r.now, at), "counts from %#x, but in the input from %#x", now, old)
		}
		return nil
	}
	if !same(old, now) && now != w.data.address(old) && inst.Access() != amd64.NoAccess {
		return w.faultOut(vaddr.Add(r.now, at), "accesses %s, but in the input %s", w.describeOut(now), w.describe(old))
	}
	return w.checkNumber(vaddr.Add(r.now, at), inst.RIPRelative() || w.absolute.Has(site), old, now)
}

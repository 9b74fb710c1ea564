package verify

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// inlining is the proof of one inlined call. It walks the callee and its copy in step. The
// copy runs with no return address on the stack, so none of its instructions may depend on one.
// It may hand over to the rest of the real callee, but only by a call, which pushes one.
type inlining struct {
	*worker
	caller *function
	piece  *addrmap.Piece
	// isTail says that the piece stands for a jump, so that the stack is as it was.
	isTail bool
	// isMarked says that the mark of a branch target follows the call, for a callee that comes back by an indirect jump.
	isMarked bool
	// seen holds the callee's instruction for each of the copy's that has been reached.
	seen map[vaddr.Out]vaddr.In
	// covered counts the bytes of those.
	covered uint32
}

// checkInlinedCalls shows that the function's inlined pieces do what the calls did, and hold nothing else.
func (w *worker) checkInlinedCalls(f *function) error {
	var size, covered uint32
	for _, fragment := range f.fragments {
		for i := range fragment.Pieces {
			p := &fragment.Pieces[i]
			if p.Kind == addrmap.Inlined || p.Kind == addrmap.InlinedCold {
				size += p.Size
			}
			if p.Kind != addrmap.Inlined {
				continue
			}
			in := inlining{worker: w, caller: f, piece: p, seen: map[vaddr.Out]vaddr.In{}}
			if err := in.check(); err != nil {
				return err
			}
			covered += in.covered
		}
	}
	if covered != size {
		return w.faultOut(f.newEntry, "has inlined code that nothing leads to")
	}
	return nil
}

func (in *inlining) check() error {
	p := in.piece
	call := in.machine.decode(in.in.At(p.Old))
	if call.kind != directCall && call.kind != directJump || call.size != p.OldSize || p.Size == 0 {
		return in.faultOut(p.New, "stands for a call at %#x, where the input has none", p.Old)
	}
	in.isTail = call.kind == directJump
	if !in.isTail {
		in.isMarked = in.machine.decode(in.in.At(p.OldEnd())).kind == branchMark
		if err := in.checkBranch(p.New, p.OldEnd(), p.NewEnd(), in.caller); err != nil {
			return err
		}
	}
	callee := vaddr.Add(p.Old, call.distance)
	in.inlinedCallees = append(in.inlinedCallees, callee)
	return in.walk(callee, p.New)
}

// These take the place of the callee's address once it has returned, or is in an endless loop of NOPs and jumps.
const returned, spinning = ^vaddr.In(0), ^vaddr.In(1)

// walk follows the copy from now, and the callee from old.
func (in *inlining) walk(old vaddr.In, now vaddr.Out) error {
	for {
		if now == in.piece.NewEnd() && !in.isTail {
			if _, inst, _ := in.next(old); old != returned && inst.kind != plainReturn {
				return in.faultOut(now, "follows an inlined call that has not returned, at %s", in.describe(old))
			}
			return nil
		}
		if other, known := in.seen[now]; known {
			if in.skip(old) != in.skip(other) {
				return in.faultOut(now, "stands for both %s and %s", in.describe(old), in.describe(other))
			}
			return nil
		}
		code := in.copyAt(now)
		inst := in.machine.decode(code)
		if inst.kind == undecodable {
			return in.faultOut(now, "is reached from the inlined call at %#x, but is no instruction of it", in.piece.Old)
		}
		in.seen[now], in.covered = old, in.covered+inst.size
		var err error
		old, now, err = in.step(old, now, inst, code[:inst.size])
		if err != nil || inst.kind == indirectJump {
			return err
		}
	}
}

// step checks one instruction of the copy, and returns where both sides go on.
func (in *inlining) step(old vaddr.In, now vaddr.Out, inst instruction, code []byte) (oldNext vaddr.In, next vaddr.Out, err error) {
	next, target := vaddr.Add(now, inst.size), vaddr.Add(now, inst.distance)
	switch {
	case in.isMarked && inst.isCall() && next != in.piece.NewEnd():
		return 0, 0, in.faultOut(now, "is not followed by %s, as the call at %#x is", in.conventions.mark, in.piece.Old)
	case inst.kind == nop:
		return old, next, nil
	case inst.kind == directJump && inst.isPlain && (!in.spins(now) || in.skip(old) == spinning):
		return old, target, nil
	case inst.kind == directCall && inst.isPlain && !in.isTail && old != returned:
		return returned, next, in.checkCall(old, now, target)
	}
	at, original, before := in.next(old)
	if before == nil {
		return 0, 0, in.differs(now, old)
	}
	if err := in.checkUncaught(at, now); err != nil {
		return 0, 0, err
	}
	oldNext, asCall := vaddr.Add(at, original.size), original.kind == indirectJump && !in.isTail
	switch {
	case original.kind == conditionalJump && inst.kind == conditionalJump && inst.isPlain && inst.condition|1 == original.condition|1:
		taken := vaddr.Add(at, original.distance)
		if inst.condition != original.condition {
			taken, oldNext = oldNext, taken
		}
		return oldNext, next, in.walk(taken, target)
	case original.kind == oddBranch || original.size != inst.size:
		return 0, 0, in.differs(now, at)
	case asCall:
		oldNext = returned
	}
	size, err := in.machine.compareInlined(&run{old: at, now: now, before: before, after: code}, asCall)
	if size == 0 || size > inst.size && int(size) > len(in.copyAt(now)) {
		return 0, 0, in.differs(now, at)
	}
	in.covered += size - inst.size
	return oldNext, vaddr.Add(now, size), err
}

func (in *inlining) differs(now vaddr.Out, old vaddr.In) error {
	return in.faultOut(now, "does not do what the inlined function does at %s", in.describe(old))
}

// spins reports whether the copy runs only NOPs and plain jumps from now on, for ever.
func (in *inlining) spins(now vaddr.Out) bool {
	for range maxJumps {
		switch inst := in.machine.decode(in.copyAt(now)); inst.kind {
		case directJump:
			now = vaddr.Add(now, inst.distance)
		case nop:
			now = vaddr.Add(now, inst.size)
		default:
			return false
		}
	}
	return true
}

// checkCall shows that calling target does what the rest of the callee did from old.
func (in *inlining) checkCall(old vaddr.In, now, target vaddr.Out) error {
	for at, left := old, maxJumps; left > 0; left-- {
		if in.leadsAlike(at, target, nil) {
			return nil
		}
		var passed bool
		if at, passed = in.pass(at); !passed {
			break
		}
	}
	return in.faultOut(now, "calls %s, but the inlined function goes on at %s", in.describeOut(target), in.describe(old))
}

// checkUncaught refuses a callee with an exception table. A signal handler may throw at any instruction, and the copy can't catch that.
func (in *inlining) checkUncaught(old vaddr.In, now vaddr.Out) error {
	if e := in.oldFrameBefore(old); e != nil && e.covers(in.in.virtual(old)) && e.lsda != 0 {
		return in.faultOut(now, "is inlined from %s, which has an exception table", in.describe(old))
	}
	return nil
}

// copyAt returns the bytes from now to the end of its piece, if that is part of this call.
func (in *inlining) copyAt(now vaddr.Out) []byte {
	p := in.piece
	if !vaddr.Sized(p.New, p.Size).Has(now) {
		i := in.fragmentAt(now)
		if i < 0 || in.owners[i] != in.caller {
			return nil
		}
		if p = pieceAt(&in.claim.Fragments[i], now); p.Kind != addrmap.InlinedCold || p.Old != in.piece.Old {
			return nil
		}
	}
	return in.out.bytes(now, vaddr.Distance(now, p.NewEnd()))
}

// pass steps over the input's instruction at old, if that has no effect but to lead elsewhere.
func (in *inlining) pass(old vaddr.In) (next vaddr.In, passed bool) {
	switch inst := in.machine.decode(in.in.At(old)); inst.kind {
	case directJump:
		return vaddr.Add(old, inst.distance), true
	case nop, branchMark:
		return vaddr.Add(old, inst.size), true
	}
	return old, false
}

// skip returns the address of the callee's first instruction from old on that has an effect, or spinning.
func (in *inlining) skip(old vaddr.In) vaddr.In {
	// Brent's method finds a loop: mark is the address at the last step whose number was a power of two.
	var mark vaddr.In
	for steps := 1; steps <= maxJumps; steps++ {
		if steps&(steps-1) == 0 {
			mark = old
		}
		var passed bool
		if old, passed = in.pass(old); !passed {
			break
		} else if old == mark {
			return spinning
		}
	}
	return old
}

// next decodes the instruction that skip finds. Its code is nil if there is none.
func (in *inlining) next(old vaddr.In) (at vaddr.In, inst instruction, code []byte) {
	at = in.skip(old)
	code = in.in.At(at)
	if inst = in.machine.decode(code); at >= spinning || !in.in.isCode(at) || inst.kind == undecodable {
		return at, instruction{}, nil
	}
	return at, inst, code[:inst.size]
}

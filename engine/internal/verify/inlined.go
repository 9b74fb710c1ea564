package verify

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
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
	// isMarked says that an endbr64 follows the call, for a callee that comes back by an indirect jump.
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
	var call amd64.Inst
	p, code := in.piece, in.in.At(in.piece.Old)
	if !amd64.Decode(code, &call) || call.Flow != amd64.Call && call.Flow != amd64.Jump || uint32(call.Len) != p.OldSize || p.Size == 0 {
		return in.faultOut(p.New, "stands for a call at %#x, where the input has none", p.Old)
	}
	in.isTail = call.Flow == amd64.Jump
	if !in.isTail {
		var after amd64.Inst
		in.isMarked = amd64.Decode(code[call.Len:], &after) && after.IsEndBranch()
		if err := in.checkBranch(p.New, vaddr.Add(p.Old, p.OldSize), vaddr.Add(p.New, p.Size), in.caller); err != nil {
			return err
		}
	}
	callee := branchTarget(p.Old, &call, code)
	in.inlinedCallees = append(in.inlinedCallees, callee)
	return in.walk(callee, p.New)
}

// These take the place of the callee's address once it has returned, or is in an endless loop of NOPs and jumps.
const returned, spinning = ^vaddr.In(0), ^vaddr.In(1)

// walk follows the copy from now, and the callee from old.
func (in *inlining) walk(old vaddr.In, now vaddr.Out) error {
	for {
		if now == vaddr.Add(in.piece.New, in.piece.Size) && !in.isTail {
			if _, inst, code := in.next(old); old != returned && (inst.Flow != amd64.Return || !isPlainReturn(code)) {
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
		var inst amd64.Inst
		code := in.copyAt(now)
		if !amd64.Decode(code, &inst) {
			return in.faultOut(now, "is reached from the inlined call at %#x, but is no instruction of it", in.piece.Old)
		}
		code, in.seen[now], in.covered = code[:inst.Len], old, in.covered+uint32(inst.Len)
		var err error
		old, now, err = in.step(old, now, &inst, code)
		if err != nil || inst.Flow == amd64.IndirectJump {
			return err
		}
	}
}

// step checks one instruction of the copy, and returns where both sides go on.
func (in *inlining) step(old vaddr.In, now vaddr.Out, inst *amd64.Inst, code []byte) (oldNext vaddr.In, next vaddr.Out, err error) {
	next = vaddr.Add(now, uint32(inst.Len))
	j, isJump := decodeJump(code, now)
	switch {
	case in.isMarked && (inst.Flow == amd64.Call || inst.Flow == amd64.IndirectCall) && next != vaddr.Add(in.piece.New, in.piece.Size):
		return 0, 0, in.faultOut(now, "is not followed by endbr64, as the call at %#x is", in.piece.Old)
	case inst.IsNop():
		return old, next, nil
	case isJump && j.Flow == amd64.Jump && j.IsPlainJump() && (!in.spins(now) || in.skip(old) == spinning):
		return old, j.taken, nil
	case inst.Flow == amd64.Call && inst.Len == amd64.CallSize && !in.isTail && old != returned:
		return returned, next, in.checkCall(old, now, vaddr.Add(next, uint32(inst.Imm(code))))
	}
	at, original, before := in.next(old)
	if before == nil {
		return 0, 0, in.differs(now, old)
	}
	if err := in.checkUncaught(at, now); err != nil {
		return 0, 0, err
	}
	oldNext = vaddr.Add(at, uint32(original.Len))
	switch {
	case original.Flow == amd64.CondJump && isJump && j.Flow == amd64.CondJump && j.IsPlainJump() && j.Cond()|1 == original.Cond()|1:
		taken := branchTarget(at, &original, before)
		if j.Cond() != original.Cond() {
			taken, oldNext = oldNext, taken
		}
		return oldNext, next, in.walk(taken, j.taken)
	case !runsWithoutFrame(before) || original.Flow == amd64.OddBranch || original.Len != inst.Len:
		return 0, 0, in.differs(now, at)
	case original.Flow == amd64.IndirectJump && !in.isTail:
		before, oldNext = callThroughSameOperand(before), returned
	}
	_, err = in.compareRun(&run{old: at, now: now, before: before, after: code})
	return oldNext, next, err
}

func (in *inlining) differs(now vaddr.Out, old vaddr.In) error {
	return in.faultOut(now, "does not do what the inlined function does at %s", in.describe(old))
}

// spins reports whether the copy runs only NOPs and plain jumps from now on, for ever.
func (in *inlining) spins(now vaddr.Out) bool {
	var inst amd64.Inst
	for range maxJumps {
		code := in.copyAt(now)
		if !amd64.Decode(code, &inst) || inst.Flow != amd64.Jump && !inst.IsNop() {
			return false
		}
		if inst.Flow == amd64.Jump {
			now = branchTarget(now, &inst, code)
		} else {
			now = vaddr.Add(now, uint32(inst.Len))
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
	var inst amd64.Inst
	switch code := in.in.At(old); {
	case !amd64.Decode(code, &inst):
	case inst.Flow == amd64.Jump:
		return branchTarget(old, &inst, code), true
	case inst.IsNop() || inst.IsEndBranch():
		return vaddr.Add(old, uint32(inst.Len)), true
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
func (in *inlining) next(old vaddr.In) (at vaddr.In, inst amd64.Inst, code []byte) {
	at = in.skip(old)
	code = in.in.At(at)
	if at >= spinning || !in.in.isCode(at) || !amd64.Decode(code, &inst) {
		return at, amd64.Inst{}, nil
	}
	return at, inst, code[:inst.Len]
}

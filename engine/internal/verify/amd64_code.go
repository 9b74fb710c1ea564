package verify

import (
	"bytes"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

func (w amd64Worker) checkPieces(f *function, pieces []addrmap.Piece, text []byte) (err error) {
	if !w.swept.covers(f.home.InRange) {
		w.swept.run(f.home.Start, w.in.At(f.home.Start), int(f.home.Size()))
	}
	w.swept.touched += touch(text) + touch(flat.Bytes(pieces))
	r := run{moved: f}
	for i := 0; i < len(pieces) && err == nil; i++ {
		switch w.setRun(&r, pieces, i, text); pieces[i].Kind {
		case addrmap.Copy:
			err = w.checkCopy(&r)
		case addrmap.Branch:
			err = w.checkJump(&r, w.decode(r.before), w.decode(r.after))
		case addrmap.Added:
			err = w.checkAdded(&r, i > 0 && pieces[i-1].Kind == addrmap.Branch && pieces[i-1].Old == r.old)
		}
	}
	return err
}

func (w amd64Worker) checkCopy(r *run) error {
	swept := w.swept
	if !swept.covers(vaddr.Sized(r.old, uint32(len(r.before)))) {
		swept = nil
	}
	goesOn, err := w.compareRun(r, swept)
	if goesOn {
		return w.checkFallThrough(r, vaddr.Add(r.old, uint32(len(r.before))))
	}
	return err
}

// checkAdded allows only NOPs, traps and plain jumps. Whichever branch leads to them has checked where they go.
// This shows that they lead to the piece's Old address, whose unwind rules they are given.
func (w amd64Worker) checkAdded(r *run, endsItsOrigin bool) error {
	var inst amd64.Inst
	for at := 0; at < len(r.after); at += int(inst.Len) {
		code, addr := r.after[at:], vaddr.Add(r.now, uint32(at))
		if !amd64.Decode(code[:cap(code)], &inst) || int(inst.Len) > len(code) || !inst.IsPadding() && (inst.Flow != amd64.Jump || !inst.IsPlainJump()) {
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

func (w amd64Worker) compareInlined(r *run, asCall bool) (size uint32, err error) {
	if !runsWithoutFrame(r.before) {
		return 0, nil
	}
	if asCall {
		r.before = callThroughSameOperand(r.before)
	}
	_, err = w.compareRun(r, nil)
	return uint32(len(r.after)), err
}

func (w amd64Worker) compareInPlace(r *codeRange, part vaddr.InRange) error {
	if bound := w.findProfilerBound(r); bound.Size() > 0 && part.Has(bound.Start) {
		before := w.runInPlace(vaddr.Between(part.Start, bound.Start))
		if _, err := w.compareRun(&before, nil); err != nil {
			return err
		}
		part.Start = bound.End
	}
	rest := w.runInPlace(part)
	// Traps fill the gaps between functions, and refer to nothing.
	if !slices.ContainsFunc(rest.before, func(b byte) bool { return b != amd64.TrapByte }) && bytes.Equal(rest.before, rest.after) {
		return nil
	}
	if !w.swept.covers(part) {
		// The worker's next ranges are likely to follow this one.
		w.swept.run(part.Start, w.in.At(part.Start), max(len(rest.before), 8*blockSize))
		w.swept.touched += touch(w.out.bytes(rest.now, w.swept.Size()))
	}
	_, err := w.compareRun(&rest, w.swept)
	return err
}

func (w amd64Worker) findForwardingJump(f *function) error {
	start := f.home.Start
	if first := w.decode(w.in.At(start)); first.kind == branchMark {
		start = vaddr.Add(start, first.size)
	}
	j := w.decode(w.out.At(vaddr.Unmoved(start)))
	if j.kind != directJump || j.size != amd64.NearJumpSize || vaddr.Add(vaddr.Unmoved(start), j.distance) != f.newEntry || start >= f.home.End {
		return nil
	}
	return w.measureForwardingJump(f, start)
}

// measureForwardingJump shows that the jump takes whole instructions, or padding that nothing runs into.
func (w amd64Worker) measureForwardingJump(f *function, start vaddr.In) error {
	var inst amd64.Inst
	end, jumpEnd := start, start+amd64.NearJumpSize
	for ; end < min(jumpEnd, f.home.End); end = vaddr.Add(end, uint32(inst.Len)) {
		if !amd64.Decode(w.in.bytes(end, vaddr.Distance(end, f.home.End)), &inst) {
			return w.fault(end, "is under a forwarding jump, and no instruction")
		}
	}
	if end < jumpEnd {
		if !stops(&inst) || !w.isPaddedUpTo(end, jumpEnd) {
			return w.fault(start, "has a forwarding jump that overwrites what follows the function")
		}
		end = jumpEnd
	}
	for i, b := range w.out.bytes(vaddr.Unmoved(jumpEnd), vaddr.Distance(jumpEnd, end)) {
		if b != amd64.TrapByte {
			return w.fault(vaddr.Add(jumpEnd, uint32(i)), "is the rest of an instruction under a forwarding jump, and no trap")
		}
	}
	f.forward = vaddr.Between(start, end)
	return nil
}

func (w amd64Worker) branchesInto(code, targets vaddr.InRange) bool {
	var inst amd64.Inst
	text := w.in.At(code.Start)
	for at := uint32(0); at < code.Size() && amd64.Decode(text[at:], &inst); at += uint32(inst.Len) {
		if inst.Flow != amd64.Next && inst.IsDirectBranch() && targets.Has(branchTarget(vaddr.Add(code.Start, at), &inst, text[at:])) {
			return true
		}
	}
	return false
}

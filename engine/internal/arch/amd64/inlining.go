package amd64

import "github.com/postlink/postlink/engine/internal/base/vaddr"

// Frameless is a run of instructions that need no stack frame, and so work the same when copied into a caller.
type Frameless struct {
	// Start is after any mark of a branch target, which a copy does not need.
	Start, End vaddr.In
	// last is the return or indirect jump at End, if there is one.
	last Inst
}

// Returns reports whether a plain return follows the run.
func (f *Frameless) Returns() bool { return f.last.IsPlainReturn() }

// ExitSize returns the size of the return or indirect jump that follows the run, or 0.
func (f *Frameless) ExitSize() uint32 { return uint32(f.last.Len) }

// ScanFrameless reads limit bytes of the code at addr, or up to a return or an indirect jump.
// It reports false if any instruction needs a frame.
func ScanFrameless(code []byte, addr vaddr.In, limit uint32) (run Frameless, ok bool) {
	run = Frameless{Start: addr, End: addr}
	for inst := (Inst{}); vaddr.Distance(addr, run.End) < limit; run.End += vaddr.In(inst.Len) {
		rest := code[run.End-addr:]
		switch {
		case !Decode(rest, &inst):
			return run, false
		case run.End == addr && inst.IsEndBranch():
			run.Start += vaddr.In(inst.Len)
		case !inst.IsPlainReturn() && !inst.NeedsNoFrame(rest):
			return run, false
		case inst.Flow != Next:
			run.last = inst
			return run, true
		}
	}
	return run, true
}

// ScanPLTEntry reads the PLT entry at addr. It returns the instructions before the entry's jump, and the jump's operand,
// which is the GOT slot. It reports false for an entry of a shape that can't be copied.
func ScanPLTEntry(code []byte, addr vaddr.In) (run Frameless, slot Operand, ok bool) {
	const entrySize = 16
	run, ok = ScanFrameless(code, addr, entrySize)
	if !ok || run.last.Flow != IndirectJump || !run.last.RIPRelative() {
		return run, slot, false
	}
	// mold's entries first load their number into a register. Other linkers' start with the jump.
	if run.Start < run.End {
		var load Inst
		Decode(code[run.Start-addr:], &load)
		if load.DispSize != 0 || run.Start+vaddr.In(load.Len) != run.End {
			return run, slot, false
		}
	}
	return run, run.last.RelativeOperand(code[run.End-addr:], run.End), true
}

// StartsWithBranchMark reports whether code starts with the instruction that marks the target of an indirect branch.
func StartsWithBranchMark(code []byte) bool {
	var inst Inst
	return Decode(code, &inst) && inst.IsEndBranch()
}

// InstructionAround returns the start of the instruction that holds addr, given the code from an earlier instruction's start on.
func InstructionAround(code []byte, start, addr vaddr.In) vaddr.In {
	var inst Inst
	for ; Decode(code, &inst) && start+vaddr.In(inst.Len) <= addr; code = code[inst.Len:] {
		start += vaddr.In(inst.Len)
	}
	return start
}

// FusedSize returns the size of the last instruction of code that is no NOP. The processor may fuse it with a conditional jump that follows.
func FusedSize(code []byte) (size uint8) {
	var inst Inst
	for ; len(code) > 0 && Decode(code, &inst); code = code[inst.Len:] {
		if !inst.IsNop() {
			size = inst.Len
		}
	}
	return size
}

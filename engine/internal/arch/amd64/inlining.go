package amd64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// ScanFrameless reads limit bytes of the code at addr, or up to a return or an indirect jump.
// It reports false if any instruction needs a frame.
func (isa) ScanFrameless(code []byte, addr vaddr.In, limit uint32) (run arch.Frameless, ok bool) {
	run = arch.Frameless{Start: addr, End: addr}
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
			run.ExitSize, run.Returns = uint32(inst.Len), inst.Flow == Return
			return run, true
		}
	}
	return run, true
}

func (a isa) ScanPLTEntry(code []byte, addr vaddr.In) (run arch.Frameless, slot []arch.Operand, ok bool) {
	const entrySize = 16
	var jump Inst
	run, ok = a.ScanFrameless(code, addr, entrySize)
	if !ok || !Decode(code[run.End-addr:], &jump) || run.ExitSize == 0 || jump.Flow != IndirectJump || !jump.RIPRelative() {
		return run, nil, false
	}
	// mold's entries first load their number into a register. Other linkers' start with the jump.
	if run.Start < run.End {
		var load Inst
		Decode(code[run.Start-addr:], &load)
		if load.DispSize != 0 || run.Start+vaddr.In(load.Len) != run.End {
			return run, slot, false
		}
	}
	return run, []arch.Operand{jump.RelativeOperand(code[run.End-addr:], run.End)}, true
}

// FusedSize returns the size of the last instruction of code that is no NOP. The processor may fuse it with a conditional jump that follows.
func (isa) FusedSize(code []byte) (size uint8) {
	var inst Inst
	for ; len(code) > 0 && Decode(code, &inst); code = code[inst.Len:] {
		if !inst.IsNop() {
			size = inst.Len
		}
	}
	return size
}

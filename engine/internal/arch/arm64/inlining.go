package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// calleeSaved holds the registers that the ABI has a callee preserve.
const calleeSaved arch.RegSet = 0x7ff<<19 | 1<<sp

// needsNoFrame reports whether an instruction that runs on does the same in the caller, where the link register was
// not set, and changes no register that the caller's unwind information may describe. It errs towards false.
func (i Inst) needsNoFrame() bool {
	const frame = 1<<fp | 1<<lr | 1<<sp
	switch reads, writes := i.registers(); {
	case reads&frame != 0, writes&(frame|calleeSaved) != 0, i.isExclusive():
		return false
	case i.class() == branchOrSystem:
		return i == nop || i.is(0xfffff0ff, 0xd50330bf) || i.is(0xffffffe0, 0xd53bd040) // dmb, and reading the thread pointer
	}
	// SVE and SME have calling conventions and modes of their own.
	return i.class() != scalable && i.class() != reserved
}

func (isa) ScanFrameless(code []byte, addr vaddr.In, limit uint32) (run arch.Frameless, ok bool) {
	run = arch.Frameless{Start: addr, End: addr}
	for ; vaddr.Distance(addr, run.End) < limit; run.End += instSize {
		word := instAt(code[run.End-addr:])
		switch flow, known := word.flow(); {
		case run.End == addr && word.isBTI():
			run.Start += instSize
		case word == ret, word.is(0xfffffc1f, 0xd61f0000) && word.rn() != lr:
			run.ExitSize, run.Returns = instSize, word == ret
			run.NeedsJumpMark = word != ret && word.rn() != ip0 && word.rn() != ip1
			return run, true
		case !known, flow != arch.Next, !word.needsNoFrame():
			return run, false
		case run.End == run.Start && word.isWideMultiplyAdd(): // it might come to follow a load: see errata.go
			return run, false
		}
	}
	return run, true
}

// ScanPLTEntry matches the entries of all linkers:
//
//	bti  c                       with BTI
//	adrp x16, slot
//	ldr  x17, [x16, :lo12:slot]
//	add  x16, x16, :lo12:slot    unless the slot is never bound lazily
//	autia1716                    if slots are signed
//	br   x17
func (isa) ScanPLTEntry(code []byte, addr vaddr.In) (run arch.Frameless, fields []arch.Operand, ok bool) {
	const load, add, jump, offset = 0xf9400211, 0x91000210, 0xd61f0220, 0xfff << 10
	run = arch.Frameless{End: addr, ExitSize: instSize}
	take := func(matches bool) bool {
		if matches {
			run.End, code = run.End+instSize, code[instSize:]
		}
		return matches
	}
	take(instAt(code).isBTI())
	run.Start = run.End
	page := instAt(code)
	if !take(page.isADRP() && page.rd() == ip0) || instAt(code)&^offset != load {
		return run, nil, false
	}
	slot := vaddr.Add(page.target(run.Start), instAt(code).bits(10, 12)*8)
	take(true)
	fields = []arch.Operand{{Site: run.Start, Target: slot, Field: pageField}}
	take(instAt(code)&^offset == add)
	take(instAt(code) == autIA1716)
	return run, fields, instAt(code) == jump
}

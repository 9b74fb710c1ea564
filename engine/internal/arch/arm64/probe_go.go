package arm64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
)

// A profiling signal may arrive at any instruction, and Go's runtime then finds the caller by the function's table of frame
// sizes, or in the link register if there is no frame. So these probes leave the stack pointer alone, and the link register too
// unless a call follows. The word under the stack pointer holds a frame pointer (cmd/compile/abi-internal.md). The words under
// that are free, since signals have a stack of their own and a probe is never preempted.

const (
	// goOnly is x19 to x25 and x27, which no Go function keeps for its caller.
	goOnly arch.Live = 1<<26 - 1<<19 | 1<<goTemporary
	// goPassed is the arguments and results, with those of Duff's devices and of the write barrier.
	goPassed arch.Live = 1<<16 - 1 | 1<<20 | 1<<21 | 1<<25
	// goRecorderChanges is what that routine in runtime.asm does not keep.
	goRecorderChanges arch.RegSet = 1<<ip1 | 1<<23 - 1<<19 | 1<<lr

	goTemporary Reg = 27
)

// The instructions of these probes, without their registers.
const (
	storeBelow, loadBelow         Inst = 0xf81f03e0, 0xf85f03e0 // stur _, [sp, #-16]; ldur _, [sp, #-16]
	storePairBelow, loadPairBelow Inst = 0xa93e03e0, 0xa97e03e0 // stp _, _, [sp, #-32]; ldp _, _, [sp, #-32]
	goStackForTicker              Inst = 0xd10043e0             // sub _, sp, #16, which the ticker takes for the probe's stack pointer
	takeFifthWordOn               Inst = 0x100000a0             // adr _, .+20
	jumpThrough                   Inst = 0xd61f0000
)

// countInCrowdedGo counts where at most one register is free. The second word under the stack pointer is always part of the
// stack, as that is aligned to 16 bytes, but the third may not be. So with no free register, the pass is not counted.
func (p *probe) countInCrowdedGo(live arch.Live) {
	if borrowable&^live == 0 {
		p.add(nop)
		return
	}
	free, saved := arch.RegSet(borrowable&^live).First(), arch.RegSet(borrowable&live).First()
	p.add(storeBelow | Inst(saved))
	p.count(free, saved, nop)
	p.add(loadBelow|Inst(saved), nop)
}

// recordGoCall handles only plain calls, at which all the recorder's registers are free but for the target's.
func (p *probe) recordGoCall(branch Inst) bool {
	target := branch.rn()
	if branch != callThroughLink&^(31<<5)|Inst(target)<<5 {
		return false
	}
	p.add(move.withRegisters(goTemporary, 0, target))
	p.address(ip1, arch.LinkSite)
	p.call(arch.LinkGoRecorder)
	if goRecorderChanges.Has(target) {
		p.add(move.withRegisters(target, 0, goTemporary))
	}
	return true
}

// tickInGo gives the ticker the way back and the word in b. That returns through goTemporary, whose value it leaves in the former's place.
func (p *probe) tickInGo(a, b Reg) {
	p.add(takeFifthWordOn|Inst(a), pair(storePairBelow, a, b))
	p.address(a, arch.LinkGoTicker)
	p.add(jumpThrough.withRegisters(0, a, 0), pair(loadPairBelow, goTemporary, b))
}

// HasLargeFrame looks for the prologue of a frame of more than 240 bytes, which works the stack pointer out in another register.
func (prober) HasLargeFrame(d arch.Decoder) bool {
	return slices.ContainsFunc(d.(*decoder).words, func(word Inst) bool {
		return word.is(0xff800000, opAddImmediate) && word.rd() == sp && word.rn() != sp
	})
}

package arm64

import (
	"math/bits"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// prober is the arch.Prober. Its probes leave the flags alone, and what can be live is the registers that they may borrow.
//
// An address is always an adrp with an add straight after it, and no probe ends with a load or store unless a branch
// follows. So neither of the sequences in errata.go can start or end in one.
type prober struct{}

func probing() arch.Probing {
	return arch.Probing{
		Prober: prober{}, All: borrowable, Scratch: 1<<ip0 | 1<<ip1, GoOnly: goOnly, GoPassed: goPassed,
		CountsInBytes: true, LinkField: pairField,
		RuntimeCode: runtimeCode, ProgramStart: runtimeProgramStart, LibraryStart: runtimeLibraryStart, RuntimeFrames: runtimeFrames,
	}
}

// The instructions of probes, without their registers.
const (
	pushPair, popPair     Inst = 0xa9bf03e0, 0xa8c103e0 // stp _, _, [sp, #-16]!; ldp _, _, [sp], #16
	pushTwoPairs          Inst = 0xa9be03e0             // stp _, _, [sp, #-32]!
	popTwoPairs           Inst = 0xf84207e0             // ldr _, [sp], #32
	loadByte, storeByte   Inst = 0x39400000, 0x39000000
	loadHalf, storeHalf   Inst = 0xb9400000, 0xb9000000 // of a word
	storeWord             Inst = 0xf9000000
	loadExclusive         Inst = 0xc85f7c00
	tryStoreExclusive     Inst = 0xc81f7c00 // stxr wzr
	move                  Inst = 0xaa0003e0
	callThroughLink       Inst = 0xd63f03c0
	stripLink             Inst = 0xd50320ff // xpaclri
	btiC                  Inst = 0xd503245f
	keepSecondByte        Inst = 0x92781c00 // and _, _, #0xff00
	setToOne              Inst = 0xd2800020
	threadBits            Inst = 0xd34e6c00 // ubfx _, _, #14, #14
	addLine               Inst = opAddRegister | 6<<10
	takeStep, restoreStep Inst = 0x51420000, 0x11420000 // sub and add of STEP in runtime.asm, in 32 bits
)

func pair(op Inst, first, second Reg) Inst { return op | Inst(first) | Inst(second)<<10 }

func addImmediate(d, n Reg, value Inst) Inst {
	return opAddImmediate.withRegisters(d, n, 0) | value<<10
}

// probe is code being appended, with the links of the part from start on.
type probe struct {
	arch.ProbeCode
	start int
}

func (p *probe) add(insts ...Inst) { p.Code = appendInsts(p.Code, insts...) }

// addLinked adds an adrp, and the instruction that completes the address in its base register.
func (p *probe) addLinked(second Inst, to arch.LinkKind) {
	p.Links = append(p.Links, arch.Link{Offset: uint8(len(p.Code) - p.start), To: to})
	p.add(opADRP|Inst(second.rn()), second)
}

func (p *probe) address(r Reg, of arch.LinkKind) { p.addLinked(addImmediate(r, r, 0), of) }

// call reaches the runtime wherever it lies. The link register must have been saved.
func (p *probe) call(routine arch.LinkKind) {
	p.address(lr, routine)
	p.add(callThroughLink)
}

// count adds one to the counter's lowest byte. From 128 on it tries to carry that much into the other bytes, which
// changes no count: if it fails, the next pass tries again. The carry ends with one more instruction, which sees the whole word in value.
func (p *probe) count(address, value Reg, afterCarry Inst) {
	const carryLength = 4
	p.address(address, arch.LinkCounter)
	p.add(
		loadByte.withRegisters(value, address, 0), addImmediate(value, value, 1), storeByte.withRegisters(value, address, 0),
		condJump(ifBitIsClear(value, 7), (carryLength+1)*instSize),
		loadExclusive.withRegisters(value, address, 0), addImmediate(value, value, 128), tryStoreExclusive.withRegisters(value, address, 0),
		afterCarry)
}

func ifZero(r Reg) arch.Cond { return onZero | 1<<11 | arch.Cond(r)<<1 }

func ifBitIsClear(r Reg, bit arch.Cond) arch.Cond { return onBit | bit<<6 | arch.Cond(r)<<1 }

// borrow returns the highest two registers that are not live.
func borrow(live arch.Live) (a, b Reg) {
	free := uint32(borrowable &^ live)
	a = Reg(bits.Len32(free) - 1)
	return a, Reg(bits.Len32(free&^(1<<a)) - 1)
}

func (prober) FitsGate(live arch.Live) bool { return bits.OnesCount32(uint32(borrowable&^live)) >= 2 }

func (r prober) CountingSaves(live arch.Live) bool { return !r.FitsGate(live) }

func (r prober) AppendCount(out arch.ProbeCode, s arch.ProbeStyle, live arch.Live) arch.ProbeCode {
	p := probe{out, len(out.Code)}
	switch {
	case r.CountingSaves(live) && s == arch.GoProbes:
		p.countInCrowdedGo(live)
	case r.CountingSaves(live):
		p.add(pair(pushPair, ip0, ip1))
		p.count(ip0, ip1, nop)
		p.add(pair(popPair, ip0, ip1), nop)
	default:
		address, value := borrow(live)
		p.count(address, value, nop)
	}
	return p.ProbeCode
}

// AppendRecordTarget is always careful. The recorder finds the target and the site on the stack, after the link register.
func (prober) AppendRecordTarget(out arch.ProbeCode, s arch.ProbeStyle, d arch.Decoder, i int, _ bool) (arch.ProbeCode, bool) {
	p, branch := probe{out, len(out.Code)}, d.(*decoder).words[i]
	if s == arch.GoProbes {
		ok := p.recordGoCall(branch)
		return p.ProbeCode, ok
	}
	p.add(pair(pushTwoPairs, lr, branch.rn()))
	if checksSignature := branch.bit(11); checksSignature {
		p.add(move.withRegisters(lr, 0, branch.rn()), stripLink, storeWord.withRegisters(lr, sp, 0)|1<<10)
	}
	p.address(lr, arch.LinkSite)
	p.add(storeWord.withRegisters(lr, sp, 0) | 2<<10)
	p.call(arch.LinkRecorder)
	p.add(popTwoPairs | Inst(lr))
	return p.ProbeCode, true
}

// AppendGate passes a value from part to part in its second register. A thread's wait is a word in a private table, and its
// stack picks the word: the thread pointer may not be set up. Threads that pick the same word only take their turns together.
func (prober) AppendGate(out arch.ProbeCode, s arch.ProbeStyle, part arch.GatePart, at arch.GatePlace) (arch.ProbeCode, arch.Cond) {
	p := probe{out, len(out.Code)}
	a, b := borrow(at.Live)
	cond := ifZero(b).Invert()
	switch part {
	case arch.GateTest:
		p.addLinked(loadByte.withRegisters(b, b, 0), arch.LinkMode)
	case arch.GateCount:
		// The runtime is called at every 256th carry.
		p.count(a, b, keepSecondByte.withRegisters(b, b, 0))
		cond = ifZero(b)
	case arch.GateWait:
		stack := addImmediate(b, sp, 0)
		if s == arch.GoProbes {
			stack = goStackForTicker | Inst(b)
		}
		p.add(stack, threadBits.withRegisters(b, b, 0))
		p.address(a, arch.LinkWaits)
		p.add(addLine.withRegisters(a, a, b), loadHalf.withRegisters(b, a, 0), takeStep.withRegisters(b, b, 0), storeHalf.withRegisters(b, a, 0))
		cond = ifBitIsClear(b, 31).Invert()
	case arch.GateTurn:
		p.add(restoreStep.withRegisters(b, b, 0))
	case arch.GateAsk:
		p.add(setToOne | Inst(b))
	case arch.GateTick:
		p.address(a, arch.LinkCounter)
		p.add(opAddRegister.withRegisters(b, a, b))
		if s == arch.GoProbes {
			p.tickInGo(a, b)
			break
		}
		p.add(pair(pushPair, lr, b))
		p.call(arch.LinkTicker)
		p.add(pair(popPair, lr, b))
	}
	return p.ProbeCode, cond
}

// AppendMark can't copy a mark that signs, as the block will sign again.
func (prober) AppendMark(out []byte, d arch.Decoder, i int) []byte {
	if mark := d.(*decoder).words[i]; mark.isBTI() {
		return appendInsts(out, mark)
	}
	return appendInsts(out, btiC)
}

func (prober) AppendStackSteps(steps []arch.StackStep, code []byte, offset vaddr.Offset) []arch.StackStep {
	const registers, link, scratch = 31 | 31<<10, string(rune(lr)), string(rune(ip0)) + string(rune(ip1))
	for word := range instsOf(code) {
		offset += instSize
		step := arch.StackStep{Offset: offset}
		switch op := word &^ registers; {
		case word == pair(pushPair, ip0, ip1):
			step.Depth, step.Saved = 16, scratch
		case op == pushPair:
			step.Depth, step.Saved = 16, link
		case op == pushTwoPairs:
			step.Depth, step.Saved = 32, link
		case op == popPair, word == popTwoPairs|Inst(lr):
		default:
			continue
		}
		steps = append(steps, step)
	}
	return steps
}

package amd64

import (
	"bytes"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Most indirect calls have one target, so their probe compares with the site's first slot and calls the recorder only if that differs.
// It needs no more than a call does anyway: the flags, and the stack below the stack pointer.
//
//	   push %rax
//	   mov TARGET, %rax
//	   sub base(%rip), %rax
//	   cmp site+8(%rip), %rax
//	   jne 1f
//	   incq site(%rip)
//	   pop %rax
//	2: ...
//
//	1: call recorder         which follows the jump and the incq to the site
//	   pop %rax
//	   jmp 2b
//
// A jump writes no stack, so the red zone may be in use: it may hold the target, or belong to a frame that the jump
// resumes. There the probe steps over it first, and back at 2.
const (
	pushRAX, popRAX = "\x50", "\x58"
	// The traps give a detour's unwind rules a place to start from, and that of a jump a place to end.
	detourStart, jumpDetourEnd = "\xcc" + probeCall, "\xcc"
	detourEntry                = 1
)

// DetourOf returns the seldom run part of a probe that has an arch.LinkDetour.
func DetourOf(code []byte) arch.Detour {
	var p probe
	p.addLinked(detourStart, arch.LinkRecorder)
	p.addLinked(popRAX+"\xe9", arch.LinkBack)
	code, isJump := bytes.CutSuffix(code, []byte(probeUnskipRedZone))
	if isJump {
		p.add(jumpDetourEnd)
	}
	return arch.Detour{ProbeCode: arch.ProbeCode{Code: p.code, Links: p.links}, Entry: detourEntry, Back: vaddr.Offset(len(code))}
}

// recordQuickly adds that probe, if the branch is a plain one whose target does not depend on the stack pointer.
func (p *probe) recordQuickly(inst *Inst, code []byte) bool {
	m, isPlain := inst.Memory(code)
	if inst.mod() == 3 {
		m.Base, isPlain = inst.rm(), true
	}
	if !isPlain || m.Base == RSP || inst.prefixes&^prefixIgnored != 0 || inst.rex&(rexB4|rexX4|rexR4) != 0 || inst.digit() != 2 && inst.digit() != 4 {
		return false
	}
	// What follows ModRM is a SIB byte, if any, and the displacement.
	rest := int(inst.DispSize)
	if inst.mod() != 3 && inst.modrm&7 == 4 {
		rest++
	}
	var skip, unskip string
	if inst.Flow == IndirectJump {
		skip, unskip = probeSkipRedZone, probeUnskipRedZone
	}
	p.add(skip + pushRAX)
	load := string([]byte{0x40 | rexW | inst.rex&(rexB|rexX), 0x8b, inst.modrm &^ (7 << 3)})
	switch {
	case m.RIP:
		p.addLinked(load, arch.LinkOriginal)
	case inst.mod() != 3 || m.Base != RAX:
		p.add(load + string(code[int(inst.Len)-rest:inst.Len]))
	}
	p.addLinked("\x48\x2b\x05", arch.LinkBase)
	p.addLinked("\x48\x3b\x05", arch.LinkFirstTarget)
	p.addLinked("\x0f\x85", arch.LinkDetour)
	p.addLinked(probeIncrement, arch.LinkSite)
	p.add(popRAX + unskip)
	return true
}

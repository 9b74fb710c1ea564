package amd64

import "github.com/postlink/postlink/engine/internal/arch"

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
const (
	pushRAX, popRAX = "\x50", "\x58"
	// The trap gives the detour's unwind rules a place to start from.
	detourStart = "\xcc" + probeCall
)

// DetourEntry is where in its detour a probe's arch.LinkDetour leads.
const DetourEntry = 1

// AppendDetour appends the seldom run part of a probe that has a arch.LinkDetour. It may lie anywhere in the same fragment.
func AppendDetour(code []byte, links []arch.Link) ([]byte, []arch.Link) {
	p := probe{code, links, len(code)}
	p.addLinked(detourStart, arch.LinkRecorder)
	p.addLinked(popRAX+"\xe9", arch.LinkBack)
	return p.code, p.links
}

// recordQuickly adds that probe, if the branch is a plain one whose target does not depend on the stack pointer.
func (p *probe) recordQuickly(inst *Inst, bytes []byte) bool {
	m, isPlain := inst.Memory(bytes)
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
	p.add(pushRAX)
	load := string([]byte{0x40 | rexW | inst.rex&(rexB|rexX), 0x8b, inst.modrm &^ (7 << 3)})
	switch {
	case m.RIP:
		p.addLinked(load, arch.LinkOriginal)
	case inst.mod() != 3 || m.Base != RAX:
		p.add(load + string(bytes[int(inst.Len)-rest:inst.Len]))
	}
	p.addLinked("\x48\x2b\x05", arch.LinkBase)
	p.addLinked("\x48\x3b\x05", arch.LinkFirstTarget)
	p.addLinked("\x0f\x85", arch.LinkDetour)
	p.addLinked(probeIncrement, arch.LinkSite)
	p.add(popRAX)
	return true
}

// switchesStacks reports whether an instruction loads the stack pointer from anywhere but the frame pointer.
// A jump may then resume a frame whose red zone is in use.
func (l *Listing) switchesStacks() bool {
	for i := range l.Insts {
		inst := &l.Insts[i]
		if !inst.Writes(l.Code(i)).Has(RSP) {
			continue
		}
		m, _ := inst.Memory(l.Code(i))
		switch kind := inst.operation().kind; {
		case kind == kindMove && (inst.mod() != 3 || inst.reg() != RBP && inst.rm() != RBP),
			kind == kindAddress && m.Base != RBP && m.Base != RSP,
			kind == kindExchange, kind == kindPop && inst.base(inst.opcode) == RSP:
			return true
		}
	}
	return false
}

package amd64

import "github.com/postlink/postlink/engine/internal/arch"

// Go code has no red zone, and a goroutine's stack may have no room to spare, so these probes push nothing. They use the registers
// that Go's ABI leaves free: %xmm15, which must be zero again afterwards, and at a call %r12, %r13, %r15 and the flags
// (cmd/compile/abi-internal.md).
const (
	goSaveFlags    = "\x66\x4c\x0f\x6e\xf8\x9f\x0f\x90\xc0"             // movq %rax, %xmm15; lahf; seto %al
	goRestoreFlags = "\x04\x7f\x9e\x66\x4c\x0f\x7e\xf8\x45\x0f\x57\xff" // add $127, %al; sahf; movq %xmm15, %rax; xorps %xmm15, %xmm15
	goLoadSite     = "\x4c\x8d\x2d"                                     // lea rel32(%rip), %r13
)

// recordGoCall handles only calls through a register, the only indirect calls that Go's compiler makes.
func (p *probe) recordGoCall(inst *Inst) bool {
	if inst.Flow != IndirectCall || inst.mod() != 3 || inst.prefixes != 0 || inst.rm() >= R16 {
		return false
	}
	target := inst.rm()
	p.move(target, R12)
	p.addLinked(goLoadSite, arch.LinkSite)
	p.addLinked(probeCall, arch.LinkGoRecorder)
	if target == R13 || target == R15 {
		p.move(R12, target)
	}
	return true
}

func (p *probe) move(from, to Reg) {
	p.code = append(p.code, byte(0x40|rexW|from>>3*rexR|to>>3*rexB), 0x89, byte(0xc0|from&7<<3|to&7))
}

// hasLargeFrame reports whether an instruction may move the stack pointer by more than 128 bytes.
func (l *Listing) hasLargeFrame() bool {
	for i := range l.Insts {
		if inst := &l.Insts[i]; inst.Flow == Next && (inst.ImmSize > 1 || inst.DispSize > 1) && inst.Writes(l.Code(i)).Has(RSP) {
			return true
		}
	}
	return false
}

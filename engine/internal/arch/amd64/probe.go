package amd64

import (
	"encoding/binary"
	"math"

	"github.com/postlink/postlink/engine/internal/arch"
)

// redZone is the stack below %rsp that a leaf function may use (psABI 3.2.2).
const redZone = 128

// Probes move %rsp with lea, and keep the flags in %ax: popf is many times slower.
const (
	probeSkipRedZone   = "\x48\x8d\x64\x24\x80"             // lea -128(%rsp), %rsp
	probeUnskipRedZone = "\x48\x8d\xa4\x24\x80\x00\x00\x00" // lea 128(%rsp), %rsp
	probeSaveFlags     = "\x50\x9f\x0f\x90\xc0"             // push %rax; lahf; seto %al
	probeRestoreFlags  = "\x04\x7f\x9e\x58"                 // add $127, %al; sahf; pop %rax
	probeIncrement     = "\x48\xff\x05"                     // incq rel32(%rip)
	probeLoadWord      = "\x51\x48\x8d\x0d"                 // push %rcx; lea rel32(%rip), %rcx
	probeCall          = "\xe8"                             // call rel32
)

// probe is code being appended, with the links of the part from start on.
type probe struct {
	code  []byte
	links []arch.Link
	start int
}

func (p *probe) add(code string) { p.code = append(p.code, code...) }

func (p *probe) addLinked(code string, to arch.LinkKind) { p.addLinkedImmediate(code, to, "") }

func (p *probe) addLinkedImmediate(code string, to arch.LinkKind, immediate string) {
	p.add(code)
	p.links = append(p.links, arch.Link{Offset: uint8(len(p.code) - p.start), Trailing: uint8(len(immediate)), To: to})
	p.add("\x00\x00\x00\x00")
	p.add(immediate)
}

// ProbeStyle has the methods that write probes.
type ProbeStyle arch.ProbeStyle

// The styles.
const (
	NativeProbes = ProbeStyle(arch.NativeProbes)
	GoProbes     = ProbeStyle(arch.GoProbes)
)

// AppendCount appends code that adds one to a counter. That is one instruction, so neither a signal nor a
// switch of threads can split it, but another processor can. It changes no register and no stack in use, and with saveFlags no flag either.
func (s ProbeStyle) AppendCount(code []byte, links []arch.Link, saveFlags bool) ([]byte, []arch.Link) {
	var save, restore string
	if saveFlags && s == GoProbes {
		save, restore = goSaveFlags, goRestoreFlags
	} else if saveFlags {
		save, restore = probeSkipRedZone+probeSaveFlags, probeRestoreFlags+probeUnskipRedZone
	}
	p := probe{code, links, len(code)}
	p.add(save)
	p.addLinked(probeIncrement, arch.LinkCounter)
	p.add(restore)
	return p.code, p.links
}

// AppendRecordTarget appends code that stands before the indirect call or jump
// inst, which bytes starts with, and counts its target in a site. It changes no
// register, and if careful no flag. Only a call that is not careful loses the red zone. For a far, absolute or 16-bit branch, or one
// through %rsp itself, it appends nothing and returns false.
func (s ProbeStyle) AppendRecordTarget(code []byte, links []arch.Link, inst *Inst, bytes []byte, careful bool) ([]byte, []arch.Link, bool) {
	p := probe{code, links, len(code)}
	if s == GoProbes {
		recorded := p.recordGoCall(inst)
		return p.code, p.links, recorded
	}
	if !careful && p.recordQuickly(inst, bytes) {
		return p.code, p.links, true
	}
	p.add(probeSkipRedZone)
	if !p.pushTarget(bytes[:inst.Len]) {
		return code, links, false
	}
	p.addLinked(probeLoadWord, arch.LinkSite)
	p.addLinked(probeCall, arch.LinkCarefulRecorder) // which undoes all of the above as it returns
	return p.code, p.links, true
}

// pushTarget turns a near indirect branch (FF /2 or FF /4) into the push of
// the same operand (FF /6), for a stack pointer that has skipped the red zone.
func (p *probe) pushTarget(branch []byte) bool {
	var rex byte
	var extension []byte // the REX or REX2 prefix
	narrow := false
	for ; len(branch) > 0 && branch[0] != 0xff; branch = branch[1:] {
		prefix := branch[0]
		if prefix&0xf0 == 0x40 {
			rex, extension = prefix, branch[:1]
			continue
		}
		if prefix == rex2Prefix {
			rex, extension, branch = branch[1], branch[:2], branch[1:]
			continue
		}
		switch prefix {
		case 0x64, 0x65, 0x67: // fs, gs and addr32 are part of the operand
			p.code = append(p.code, prefix)
		case 0x66:
			narrow = true
		case 0x26, 0x2e, 0x36, 0x3e, 0xf2, 0xf3: // padding, notrack and bnd
		default:
			return false
		}
	}
	if len(branch) < 2 || narrow && rex&rexW == 0 {
		return false
	}
	mod, operation, rm, rest := branch[1]>>6, branch[1]>>3&7, branch[1]&7, branch[2:]
	if operation != 2 && operation != 4 {
		return false
	}
	p.code = append(p.code, extension...)
	const push = 6 << 3
	switch {
	case mod == 0 && rm == 5:
		p.addLinked(string([]byte{0xff, push | rm}), arch.LinkOriginal)
	case mod == 3 && rm == 4 && rex&(rexB|rexB4) == 0:
		return false
	case mod != 3 && rm == 4 && rest[0]&7 == 4 && rex&(rexB|rexB4) == 0: // based on %rsp
		displacement := int64(redZone)
		switch mod {
		case 1:
			displacement += int64(int8(rest[1]))
		case 2:
			displacement += int64(int32(binary.LittleEndian.Uint32(rest[1:])))
		}
		if displacement > math.MaxInt32 {
			return false
		}
		p.code = binary.LittleEndian.AppendUint32(append(p.code, 0xff, 2<<6|push|rm, rest[0]), uint32(displacement))
	default:
		p.code = append(append(p.code, 0xff, mod<<6|push|rm), rest...)
	}
	return true
}

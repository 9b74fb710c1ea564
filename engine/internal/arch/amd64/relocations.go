package amd64

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// The types from here on came with APX, in threes, and debug/elf lacks them. They are GOTPCRELX,
// GOTTPOFF and GOTPC32_TLSDESC for an instruction that has four, five or six bytes before its field.
const relocCode4GOTPCRELX = 43

var relocKinds = [...]arch.RelocKind{
	elf.R_X86_64_NONE:          arch.RelocNone,
	elf.R_X86_64_64:            arch.RelocAbsolute,
	elf.R_X86_64_32:            arch.RelocAbsolute,
	elf.R_X86_64_32S:           arch.RelocAbsolute,
	elf.R_X86_64_PC32:          arch.RelocPCRelative,
	elf.R_X86_64_PLT32:         arch.RelocPCRelative,
	elf.R_X86_64_GOTPCREL:      arch.RelocThroughGOT,
	elf.R_X86_64_GOTPCRELX:     arch.RelocThroughGOT,
	elf.R_X86_64_REX_GOTPCRELX: arch.RelocThroughGOT,
	elf.R_X86_64_GOTOFF64:      arch.RelocFromGOT,
	elf.R_X86_64_PLTOFF64:      arch.RelocFromGOT,
	elf.R_X86_64_GOTPC64:       arch.RelocToGOT,
	elf.R_X86_64_RELATIVE:      arch.RelocRelative,
	elf.R_X86_64_IRELATIVE:     arch.RelocIRelative,
	elf.R_X86_64_GLOB_DAT:      arch.RelocSymbolic,
	elf.R_X86_64_JMP_SLOT:      arch.RelocSymbolic,
	elf.R_X86_64_COPY:          arch.RelocCopy,

	elf.R_X86_64_SIZE32:          arch.RelocNoAddress,
	elf.R_X86_64_SIZE64:          arch.RelocNoAddress,
	elf.R_X86_64_GOT32:           arch.RelocNoAddress,
	elf.R_X86_64_GOT64:           arch.RelocNoAddress,
	elf.R_X86_64_GOTPLT64:        arch.RelocNoAddress,
	elf.R_X86_64_GOTPC32:         arch.RelocNoAddress, // a RIP-relative lea of the GOT, which decoding finds
	elf.R_X86_64_TLSGD:           arch.RelocNoAddress,
	elf.R_X86_64_TLSLD:           arch.RelocNoAddress,
	elf.R_X86_64_DTPOFF32:        arch.RelocNoAddress,
	elf.R_X86_64_DTPOFF64:        arch.RelocNoAddress,
	elf.R_X86_64_DTPMOD64:        arch.RelocNoAddress,
	elf.R_X86_64_GOTTPOFF:        arch.RelocNoAddress,
	elf.R_X86_64_TPOFF32:         arch.RelocNoAddress,
	elf.R_X86_64_TPOFF64:         arch.RelocNoAddress,
	elf.R_X86_64_GOTPC32_TLSDESC: arch.RelocNoAddress,
	elf.R_X86_64_TLSDESC_CALL:    arch.RelocNoAddress,

	relocCode4GOTPCRELX: arch.RelocThroughGOT, arch.RelocNoAddress, arch.RelocNoAddress,
	arch.RelocThroughGOT, arch.RelocNoAddress, arch.RelocNoAddress,
	arch.RelocThroughGOT, arch.RelocNoAddress, arch.RelocNoAddress,
}

// KindOf classifies a static or dynamic relocation.
func (isa) KindOf(r *elffile.Relocation) arch.RelocKind {
	if r.Type < uint32(len(relocKinds)) {
		return relocKinds[r.Type]
	}
	return arch.RelocUnknown
}

// AbsoluteField returns the field of a RelocAbsolute.
func (isa) AbsoluteField(r *elffile.Relocation) arch.Field {
	if elf.R_X86_64(r.Type) == elf.R_X86_64_64 {
		return arch.Abs64
	}
	return arch.Abs32
}

// OperandOffset returns how far from its symbol a RelocPCRelative in code points, if its field ends the instruction.
// That is not the addend: `call f` has -4, since the processor counts from the field's end.
func (isa) OperandOffset(r *elffile.Relocation) int64 { return r.Addend + 4 }

// RelativeRelocation returns a RelocRelative that makes the pointer at one virtual address hold another.
func (isa) RelativeRelocation(place, target uint64) elffile.Relocation {
	return elffile.Relocation{Addr: place, Type: uint32(elf.R_X86_64_RELATIVE), Addend: int64(target)}
}

// PointerRelocation returns a static relocation that only says that there is a pointer at a virtual address.
func (isa) PointerRelocation(place uint64) elffile.Relocation {
	return elffile.Relocation{Addr: place, Type: uint32(elf.R_X86_64_64)}
}

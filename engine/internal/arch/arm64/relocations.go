package arm64

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// The types are those of "ELF for the Arm 64-bit Architecture". debug/elf lacks these.
const (
	relocPLT32, relocGOTPCRelative32 = 314, 315
	// relocWithdrawnNone once stood for none.
	relocWithdrawnNone = 256
	// The static types for thread-local storage lie between these.
	relocFirstTLS, relocLastTLS = 512, 573
)

func (isa) KindOf(r *elffile.Relocation) arch.RelocKind {
	switch kind := elf.R_AARCH64(r.Type); kind {
	case elf.R_AARCH64_CALL26, elf.R_AARCH64_JUMP26, elf.R_AARCH64_CONDBR19, elf.R_AARCH64_TSTBR14, elf.R_AARCH64_ADR_PREL_LO21, elf.R_AARCH64_LD_PREL_LO19:
		return arch.RelocPCRelative
	case elf.R_AARCH64_ADR_PREL_PG_HI21, elf.R_AARCH64_ADR_PREL_PG_HI21_NC:
		return arch.RelocPage
	case elf.R_AARCH64_ADD_ABS_LO12_NC, elf.R_AARCH64_LDST8_ABS_LO12_NC, elf.R_AARCH64_LDST16_ABS_LO12_NC,
		elf.R_AARCH64_LDST32_ABS_LO12_NC, elf.R_AARCH64_LDST64_ABS_LO12_NC, elf.R_AARCH64_LDST128_ABS_LO12_NC:
		return arch.RelocPageOffset
	case elf.R_AARCH64_ADR_GOT_PAGE, elf.R_AARCH64_LD64_GOT_LO12_NC:
		return arch.RelocPageThroughGOT
	case elf.R_AARCH64_LD64_GOTPAGE_LO15, elf.R_AARCH64_GOT_LD_PREL19, relocGOTPCRelative32:
		return arch.RelocNoAddress
	case elf.R_AARCH64_NONE, relocWithdrawnNone:
		return arch.RelocNone
	case elf.R_AARCH64_ABS64, elf.R_AARCH64_ABS32:
		return arch.RelocAbsolute
	case elf.R_AARCH64_PREL32, relocPLT32:
		return arch.RelocRelativeWord
	case elf.R_AARCH64_RELATIVE:
		return arch.RelocRelative
	case elf.R_AARCH64_IRELATIVE:
		return arch.RelocIRelative
	case elf.R_AARCH64_GLOB_DAT, elf.R_AARCH64_JUMP_SLOT:
		return arch.RelocSymbolic
	case elf.R_AARCH64_COPY:
		return arch.RelocCopy
	default:
		if elf.R_AARCH64_MOVW_UABS_G0 <= kind && kind <= elf.R_AARCH64_MOVW_SABS_G2 {
			return arch.RelocAbsolutePart
		}
		if relocFirstTLS <= kind && kind <= relocLastTLS || elf.R_AARCH64_TLS_DTPMOD64 <= kind && kind <= elf.R_AARCH64_TLSDESC {
			return arch.RelocNoAddress
		}
	}
	return arch.RelocUnknown
}

func (isa) AbsoluteField(r *elffile.Relocation) arch.Field {
	if elf.R_AARCH64(r.Type) == elf.R_AARCH64_ABS64 {
		return arch.Abs64
	}
	return arch.Abs32
}

func (isa) OperandOffset(r *elffile.Relocation) int64 { return r.Addend }

func (isa) RelativeRelocation(place, target uint64) elffile.Relocation {
	return elffile.Relocation{Addr: place, Type: uint32(elf.R_AARCH64_RELATIVE), Addend: int64(target)}
}

func (isa) PointerRelocation(place uint64) elffile.Relocation {
	return elffile.Relocation{Addr: place, Type: uint32(elf.R_AARCH64_ABS64)}
}

package amd64

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// RelocKind is what a relocation means to a rewrite. Many of the psABI's types share one kind.
type RelocKind uint8

// The kinds of relocation. S is the symbol's address, A the addend, and P the place of the field.
const (
	// RelocUnknown is any other type. Its field may depend on where it is.
	RelocUnknown RelocKind = iota
	// RelocNone stands for a relocation that the linker dropped. Even its place means nothing.
	RelocNone
	// RelocNoAddress gives no address that could move: a size, a thread-local offset, or a place in the GOT.
	RelocNoAddress
	// RelocAbsolute is S + A, in a field that AbsoluteField describes.
	RelocAbsolute
	// RelocPCRelative is S + A - P.
	RelocPCRelative
	// RelocThroughGOT leads to the GOT slot that holds S. The linker may have relaxed the instruction to name S itself.
	RelocThroughGOT
	// RelocFromGOT is the distance from the GOT to S + A, in eight bytes.
	RelocFromGOT
	// RelocToGOT is the distance from P - A to the GOT, in eight bytes. See IsAnchor.
	RelocToGOT
	// RelocRelative has the loader store the run-time address of A.
	RelocRelative
	// RelocIRelative has the loader store what the ifunc resolver at A returns.
	RelocIRelative
	// RelocSymbolic has the loader fill a GOT slot with S.
	RelocSymbolic
	// RelocCopy has the loader copy a library's variable into the program.
	RelocCopy
)

// The types from here on came with APX, in threes, and debug/elf lacks them. They are GOTPCRELX,
// GOTTPOFF and GOTPC32_TLSDESC for an instruction that has four, five or six bytes before its field.
const relocCode4GOTPCRELX = 43

var relocKinds = [...]RelocKind{
	elf.R_X86_64_NONE:          RelocNone,
	elf.R_X86_64_64:            RelocAbsolute,
	elf.R_X86_64_32:            RelocAbsolute,
	elf.R_X86_64_32S:           RelocAbsolute,
	elf.R_X86_64_PC32:          RelocPCRelative,
	elf.R_X86_64_PLT32:         RelocPCRelative,
	elf.R_X86_64_GOTPCREL:      RelocThroughGOT,
	elf.R_X86_64_GOTPCRELX:     RelocThroughGOT,
	elf.R_X86_64_REX_GOTPCRELX: RelocThroughGOT,
	elf.R_X86_64_GOTOFF64:      RelocFromGOT,
	elf.R_X86_64_PLTOFF64:      RelocFromGOT,
	elf.R_X86_64_GOTPC64:       RelocToGOT,
	elf.R_X86_64_RELATIVE:      RelocRelative,
	elf.R_X86_64_IRELATIVE:     RelocIRelative,
	elf.R_X86_64_GLOB_DAT:      RelocSymbolic,
	elf.R_X86_64_JMP_SLOT:      RelocSymbolic,
	elf.R_X86_64_COPY:          RelocCopy,

	elf.R_X86_64_SIZE32:          RelocNoAddress,
	elf.R_X86_64_SIZE64:          RelocNoAddress,
	elf.R_X86_64_GOT32:           RelocNoAddress,
	elf.R_X86_64_GOT64:           RelocNoAddress,
	elf.R_X86_64_GOTPLT64:        RelocNoAddress,
	elf.R_X86_64_GOTPC32:         RelocNoAddress, // a RIP-relative lea of the GOT, which decoding finds
	elf.R_X86_64_TLSGD:           RelocNoAddress,
	elf.R_X86_64_TLSLD:           RelocNoAddress,
	elf.R_X86_64_DTPOFF32:        RelocNoAddress,
	elf.R_X86_64_DTPOFF64:        RelocNoAddress,
	elf.R_X86_64_DTPMOD64:        RelocNoAddress,
	elf.R_X86_64_GOTTPOFF:        RelocNoAddress,
	elf.R_X86_64_TPOFF32:         RelocNoAddress,
	elf.R_X86_64_TPOFF64:         RelocNoAddress,
	elf.R_X86_64_GOTPC32_TLSDESC: RelocNoAddress,
	elf.R_X86_64_TLSDESC_CALL:    RelocNoAddress,

	relocCode4GOTPCRELX: RelocThroughGOT, RelocNoAddress, RelocNoAddress,
	RelocThroughGOT, RelocNoAddress, RelocNoAddress,
	RelocThroughGOT, RelocNoAddress, RelocNoAddress,
}

// KindOf classifies a static or dynamic relocation.
func KindOf(r *elffile.Relocation) RelocKind {
	if r.Type < uint32(len(relocKinds)) {
		return relocKinds[r.Type]
	}
	return RelocUnknown
}

// AbsoluteField returns the field of a RelocAbsolute.
func AbsoluteField(r *elffile.Relocation) Field {
	if elf.R_X86_64(r.Type) == elf.R_X86_64_64 {
		return Abs64
	}
	return Abs32
}

// IsSymbolPointer reports whether the relocation puts a symbol's address in a pointer of the program's own, as opposed to a GOT slot.
func IsSymbolPointer(r *elffile.Relocation) bool { return elf.R_X86_64(r.Type) == elf.R_X86_64_64 }

// OperandOffset returns how far from its symbol a RelocPCRelative in code points, if its field ends the instruction.
// That is not the addend: `call f` has -4, since the processor counts from the field's end.
func OperandOffset(r *elffile.Relocation) int64 { return r.Addend + 4 }

// RelativeRelocation returns a RelocRelative that makes the pointer at one virtual address hold another.
func RelativeRelocation(place, target uint64) elffile.Relocation {
	return elffile.Relocation{Addr: place, Type: uint32(elf.R_X86_64_RELATIVE), Addend: int64(target)}
}

// PointerRelocation returns a static relocation that only says that there is a pointer at a virtual address.
func PointerRelocation(place uint64) elffile.Relocation {
	return elffile.Relocation{Addr: place, Type: uint32(elf.R_X86_64_64)}
}

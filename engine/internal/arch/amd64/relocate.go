package amd64

import (
	"debug/elf"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Relocate applies an object file's relocation to its section, which lies at start, if the field is a relative one.
// A GOT slot is taken to lie at its symbol. If relax is set, it rewrites a use of the GOT as linkers do for
// a symbol that can't be preempted (x86-64 psABI, "Optimize GOTPCRELX Relocations"), and reports whether it did.
func Relocate(section []byte, start uint64, r *elffile.Relocation, symbol uint64, relax bool) (relaxed bool) {
	const size = 4
	kind, at := x86.KindOf(r), r.Addr
	if kind != arch.RelocPCRelative && kind != arch.RelocThroughGOT || len(section) < size || at > uint64(len(section)-size) {
		return false
	}
	if kind := elf.R_X86_64(r.Type); relax && at >= 2 && x86.OperandOffset(r) == 0 && (kind == elf.R_X86_64_GOTPCRELX || kind == elf.R_X86_64_REX_GOTPCRELX) {
		relaxed = true
		switch inst := section[at-2:]; {
		case inst[0] == 0x8b: // mov
			inst[0] = LeaOpcode
		case inst[0] == 0xff && inst[1] == 0x15: // call, which gets a prefix to keep its size
			inst[0], inst[1] = 0x67, 0xe8
		case inst[0] == 0xff && inst[1] == 0x25: // jmp, which a nop then follows
			inst[0], inst[1+size], at = 0xe9, 0x90, at-1
		default:
			relaxed = false
		}
	}
	binary.LittleEndian.PutUint32(section[at:], uint32(symbol+uint64(r.Addend)-(start+at)))
	return relaxed
}

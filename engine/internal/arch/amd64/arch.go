package amd64

import (
	"sync"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// isa has the methods that need no state, and x86 is its one value.
type isa uint8

const x86 isa = 0

// Arch returns x86-64 as the stages see it.
var Arch = sync.OnceValue(func() *arch.Arch {
	return &arch.Arch{
		Traits: arch.Traits{
			DwarfStackPointer: DwarfStackPointer, DwarfReturnAddress: DwarfReturnAddress,
			InstAlign:     1,
			ShortJumpSize: ShortJumpSize, NearJumpSize: NearJumpSize, NearCondJumpSize: NearCondJumpSize, CallSize: CallSize,
			HasNearCondJump: true,
			BranchField:     arch.Rel32, BranchReach: vaddr.Limit,
			// That is an endbr64, the jump, and the traps that fill up the last instruction.
			ForwardingBytes: 24,
			// In the JCC erratum of Intel's Skylake family, a jump that crosses or ends at a multiple of 32,
			// counting the compare that is fused with it, keeps its block out of the micro-op cache.
			JumpWindow: 32,
			// A relative field counts from the end of its instruction, which is up to eight bytes
			// after the field's start: `movl $1, x(%rip)` has the relocation x-8.
			OperandWindow:    9,
			InlinedBytePrice: 1,
			TrapByte:         TrapByte,
		},
		Relocations: x86, Patterns: x86, Follower: x86, Encoder: x86, Probes: probing(),
		NewDecoder: func(file *elffile.File) arch.Decoder { return &Listing{file: file} },
	}
})

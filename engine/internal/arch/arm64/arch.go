package arm64

import (
	"sync"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// isa has the methods that need no state.
type isa struct{}

// Arch returns AArch64 as the stages see it.
var Arch = sync.OnceValue(func() *arch.Arch {
	return &arch.Arch{
		Traits: arch.Traits{
			InstAlign:     instSize,
			ShortJumpSize: instSize, NearJumpSize: instSize, NearCondJumpSize: 2 * instSize, CallSize: instSize,
			BranchField: branchField, BranchReach: 128 << 20, FarJumpSize: farJumpSize,
			ForwardingBytes:   instSize + farJumpSize,
			OperandWindow:     1,
			DwarfStackPointer: byte(sp), DwarfReturnAddress: byte(lr),
			// That is the limit of GCC's section anchors and of LLVM's merged globals.
			AnchorReach: pageSize,
			// With no run times to go by, inlining may add few cache lines, and alignment none.
			InlinedBytePrice: 400, PacksLines: true,
			// A word of zeros is undefined for good.
			TrapByte: 0,
		},
		Relocations: isa{}, Patterns: isa{}, Follower: isa{}, Encoder: isa{}, Far: isa{}, Probes: probing(),
		NewDecoder: func(file *elffile.File) arch.Decoder { return &decoder{file: file} },
	}
})

// Package machines picks the instruction set for a file.
package machines

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/arch/arm64"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Of returns the instruction set of a file that elffile has accepted.
func Of(file *elffile.File) *arch.Arch {
	if elf.Machine(file.Header.Machine) == elf.EM_AARCH64 {
		return arm64.Arch()
	}
	return amd64.Arch()
}

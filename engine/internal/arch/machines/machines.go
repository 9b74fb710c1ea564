// Package machines picks the instruction set for a file.
package machines

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Of returns the instruction set of a file that elffile has accepted.
func Of(*elffile.File) *arch.Arch {
	return amd64.Arch()
}

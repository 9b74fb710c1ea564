package index

import (
	"math/bits"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

// Hasher sums up instructions. Profiles store the sums: changing them needs a new profile.HashVersion.
type Hasher struct {
	shapes        *amd64.ShapeTable
	strict, loose uint64
}

// NewHasher returns the sum of no instructions.
func NewHasher() Hasher { return Hasher{shapes: amd64.Shapes()} }

const multiplier = 0x9e3779b97f4a7c15

// Add takes in one instruction, and reports whether it counted: padding and plain jumps don't.
func (h *Hasher) Add(inst *amd64.Inst) bool {
	shape, kind := h.shapes.Of(inst)
	if shape == 0 || shape == amd64.TrapShape {
		return false
	}
	h.strict = bits.RotateLeft64((h.strict^uint64(shape))*multiplier, 29)
	loose := uint64(kind) * multiplier
	h.loose += loose ^ loose>>29
	return true
}

// Sums returns the hash of the opcodes in order, and that of the kinds of operation in any order.
func (h *Hasher) Sums() (strict, loose uint64) { return mix(h.strict), h.loose }

func mix(h uint64) uint64 {
	h = (h ^ h>>32) * multiplier
	return h ^ h>>29
}

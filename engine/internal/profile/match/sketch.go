package match

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/profile"
)

// Levels of similarity. Unrelated functions rarely reach `related`.
const (
	related = 0.3
	alike   = 0.5
)

// sketch is a function's blocks without their order. Each is looseHash<<32 | weight, and they are sorted,
// so that one pass over two sketches finds the blocks that they share.
type sketch []uint64

func sketchOf(blocks []profile.Block) sketch {
	// A long block is the likeliest to be edited, so it must not outweigh all the others.
	const heaviest = 32
	s := make(sketch, len(blocks))
	for i, block := range blocks {
		s[i] = uint64(block.LooseHash)<<32 | uint64(min(block.Size, heaviest))
	}
	slices.Sort(s)
	return s
}

// similarity returns the share of two functions' code that is in blocks which both have.
func similarity(a, b sketch) float32 {
	var shared, total uint64
	for _, block := range slices.Concat(a, b) {
		total += uint64(uint32(block))
	}
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0]>>32 < b[0]>>32:
			a = a[1:]
		case a[0]>>32 > b[0]>>32:
			b = b[1:]
		default:
			shared += uint64(uint32(a[0]) + uint32(b[0]))
			a, b = a[1:], b[1:]
		}
	}
	return float32(shared) / float32(max(total, 1))
}

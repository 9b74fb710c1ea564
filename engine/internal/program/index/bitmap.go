package index

import (
	"math/bits"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// bitmap is a set of addresses from one range.
type bitmap struct {
	start vaddr.In
	words []uint64
}

func (m *bitmap) has(addr vaddr.In) bool {
	i := addr - m.start
	return int(i/64) < len(m.words) && m.words[i/64]>>(i%64)&1 != 0
}

func (m *bitmap) add(addr vaddr.In) {
	if i := addr - m.start; int(i/64) < len(m.words) {
		m.words[i/64] |= 1 << (i % 64)
	}
}

// next returns the first address in the set from addr on. If none is below end, it returns end or more.
func (m *bitmap) next(addr, end vaddr.In) vaddr.In {
	for i := addr - m.start; i < end-m.start && int(i/64) < len(m.words); i += 64 - i%64 {
		if word := m.words[i/64] >> (i % 64); word != 0 {
			return m.start + i + vaddr.In(bits.TrailingZeros64(word))
		}
	}
	return end
}

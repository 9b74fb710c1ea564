package index

import "github.com/postlink/postlink/engine/internal/base/vaddr"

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

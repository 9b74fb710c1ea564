package index

// bitmap is a set of addresses from one range.
type bitmap struct {
	start uint32
	words []uint64
}

func (m *bitmap) has(addr uint32) bool {
	i := addr - m.start
	return int(i/64) < len(m.words) && m.words[i/64]>>(i%64)&1 != 0
}

func (m *bitmap) add(addr uint32) {
	if i := addr - m.start; int(i/64) < len(m.words) {
		m.words[i/64] |= 1 << (i % 64)
	}
}

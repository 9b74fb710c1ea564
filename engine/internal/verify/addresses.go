package verify

import (
	"github.com/postlink/postlink/engine/internal/elffile"
)

// span is the addresses from start up to end.
type span struct{ start, end uint32 }

func (s span) has(addr uint32) bool { return addr-s.start < s.end-s.start }

func (s span) size() uint32 { return s.end - s.start }

// addressSet has a bit for each address that a file loads. It ignores other addresses.
type addressSet struct {
	start uint32
	words []uint64
}

func newAddressSet(file *elffile.File) addressSet {
	start, end := file.Extent()
	return addressSet{start, make([]uint64, (end-start)/64+1)}
}

func (s *addressSet) has(addr uint32) bool {
	i := addr - s.start
	return int(i/64) < len(s.words) && s.words[i/64]>>(i%64)&1 != 0
}

func (s *addressSet) add(addr, size uint32) {
	for i := addr - s.start; size > 0 && int(i/64) < len(s.words); {
		n := min(size, 64-i%64)
		s.words[i/64] |= ^uint64(0) >> (64 - n) << (i % 64)
		i, size = i+n, size-n
	}
}

// bytesAt returns size bytes of one section, or nil. Its capacity reaches the section's end.
func bytesAt(file *elffile.File, addr, size uint32) []byte {
	if data := file.At(addr); uint32(len(data)) >= size {
		return data[:size]
	}
	return nil
}

func isCode(file *elffile.File, addr uint32) bool {
	s := file.SectionAt(addr)
	return s != nil && s.IsCode()
}

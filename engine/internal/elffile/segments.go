package elffile

import (
	"debug/elf"
	"slices"
)

// maxAlignment keeps a few new segments well below vaddr.Limit, whatever alignment a file asks for.
const maxAlignment = 64 << 20

// Loads returns the loaded segments, which are in address order.
func (f *File) Loads() []elf.Prog64 {
	return slices.DeleteFunc(slices.Clone(f.Segments), func(p elf.Prog64) bool { return elf.ProgType(p.Type) != elf.PT_LOAD })
}

// SegmentAlignment returns a loaded segment's alignment as a power of two, from a page up to 64 MiB.
func SegmentAlignment(p elf.Prog64) uint64 { return min(max(p.Align&-p.Align, PageSize), maxAlignment) }

// HeaderAddress returns the ELF header's address. A segment that starts later in the file's first page loads it too.
func (f *File) HeaderAddress() (addr uint64, isLoaded bool) {
	for _, p := range f.Loads() {
		if p.Filesz > 0 && p.Off < PageSize && p.Off <= p.Vaddr {
			return p.Vaddr - p.Off, true
		}
	}
	return 0, false
}

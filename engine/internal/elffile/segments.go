package elffile

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// maxAlignment caps the alignment that a file may ask for, so that padding before new segments can't use up the address range.
const maxAlignment = 64 << 20

// SegmentSFrame is PT_GNU_SFRAME, which leads to .sframe.
const SegmentSFrame elf.ProgType = 0x6474e554

// Loads returns the loaded segments, which are in address order.
func (f *File) Loads() []elf.Prog64 {
	return slices.DeleteFunc(slices.Clone(f.Segments), func(p elf.Prog64) bool { return elf.ProgType(p.Type) != elf.PT_LOAD })
}

// SegmentAlignment returns a loaded segment's alignment as a power of two, from a page up to 64 MiB.
func SegmentAlignment(p elf.Prog64) uint64 { return min(max(p.Align&-p.Align, PageSize), maxAlignment) }

// LargestPage returns the size of the largest pages with which the file can be loaded. A kernel for AArch64 has
// pages of 4, 16 or 64 KiB, and a linker aligns the segments for the largest that it was told to allow for.
func (f *File) LargestPage() uint64 {
	if elf.Machine(f.Header.Machine) != elf.EM_AARCH64 {
		return PageSize
	}
	size := uint64(64 << 10)
	for _, p := range f.Loads() {
		size = min(size, SegmentAlignment(p))
	}
	return size
}

// HeaderAddress returns the virtual address of the ELF header. The loader maps whole pages, so the header
// is loaded by any segment that starts in the file's first page.
func (f *File) HeaderAddress() (addr uint64, isLoaded bool) {
	for _, p := range f.Loads() {
		if p.Filesz > 0 && p.Off < PageSize && p.Off <= p.Vaddr {
			return p.Vaddr - p.Off, true
		}
	}
	return 0, false
}

// Segment returns the first program header of the type, or nil.
func (f *File) Segment(kind elf.ProgType) *elf.Prog64 {
	for i := range f.Segments {
		if elf.ProgType(f.Segments[i].Type) == kind {
			return &f.Segments[i]
		}
	}
	return nil
}

// Extent returns the first address of the loaded image and the one after it.
func (f *File) Extent() (start, end vaddr.In) {
	for _, p := range f.Segments {
		if elf.ProgType(p.Type) == elf.PT_LOAD {
			end = f.Address(p.Vaddr + p.Memsz)
		}
	}
	return f.Address(f.Segment(elf.PT_LOAD).Vaddr), end
}

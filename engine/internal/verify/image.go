package verify

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// image is the input or the output. Its methods take and give only that file's kind of
// address, so that an address from one file can't be looked up in the other by mistake.
type image[P vaddr.Place] struct{ *elffile.File }

// At returns the bytes from addr to the end of its section, or nil.
func (f image[P]) At(addr P) []byte { return f.File.At(vaddr.In(addr)) }

// SectionAt returns the loaded section that holds addr, or nil.
func (f image[P]) SectionAt(addr P) *elffile.Section { return f.File.SectionAt(vaddr.In(addr)) }

// Address converts a virtual address without checking that it lies in the image.
func (f image[P]) Address(virtual uint64) P { return P(f.File.Address(virtual)) }

// inRange converts a virtual address, and reports whether it is one that the image could have.
func (f image[P]) inRange(virtual uint64) (P, bool) {
	addr, ok := f.Base.In(virtual)
	return P(addr), ok
}

// fromPointer converts a stored pointer, which may have a bias that takes it far past the image.
// It reports false unless the result stands for exactly that value.
func (f image[P]) fromPointer(value uint64) (P, bool) {
	return f.Address(value), (value-uint64(f.Base))>>32 == 0
}

// fromNumber converts a constant that may or may not be an address. At a base of 0 that is its low half. At any
// other, small numbers would pass for addresses in that way, so those out of range give 0, where nothing is loaded.
func (f image[P]) fromNumber(value uint64) P {
	if addr, ok := f.fromPointer(value); ok || f.Base == 0 {
		return addr
	}
	return 0
}

func (f image[P]) virtual(addr P) uint64 { return vaddr.Virtual(f.Base, addr) }

func (f image[P]) rangeOf(s *elffile.Section) vaddr.Range[P] {
	return vaddr.Between(P(s.Start()), P(s.End()))
}

// bytes returns size bytes of one section, or nil. Its capacity reaches the section's end.
func (f image[P]) bytes(addr P, size uint32) []byte {
	if data := f.At(addr); uint32(len(data)) >= size {
		return data[:size]
	}
	return nil
}

func (f image[P]) isCode(addr P) bool {
	s := f.SectionAt(addr)
	return s != nil && s.IsCode()
}

// word reads a field of 4 or 8 bytes at a virtual address, if the file has it.
func (f image[P]) word(site uint64, size uint32) (uint64, bool) {
	addr, ok := f.inRange(site)
	if data := f.bytes(addr, size); ok && data != nil {
		return readField(data, size), true
	}
	return 0, false
}

// pointer is word for a field that holds an address. It fails for a value that could be none.
func (f image[P]) pointer(site uint64, size uint32) (P, bool) {
	value, found := f.word(site, size)
	if addr, ok := f.fromPointer(value); found && ok {
		return addr, true
	}
	return 0, false
}

// cursorAt reads from a virtual address to the end of its section.
func (f image[P]) cursorAt(virtual uint64) cursor {
	if addr, ok := f.inRange(virtual); ok {
		return cursor{data: f.At(addr), addr: virtual}
	}
	return cursor{}
}

func readField(data []byte, size uint32) uint64 {
	if size == 8 {
		return binary.LittleEndian.Uint64(data)
	}
	return uint64(binary.LittleEndian.Uint32(data))
}

// same reports whether an address is unchanged.
func same(old vaddr.In, now vaddr.Out) bool { return vaddr.Unmoved(old) == now }

// inInput is for asking what the input had at an address of the output, which loads all of the input where it was.
func inInput(addr vaddr.Out) vaddr.In { return vaddr.In(addr) }

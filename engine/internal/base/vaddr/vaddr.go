// Package vaddr keeps apart the three kinds of number that a rewrite is full of: where something
// is in the input, where it is in the output, and how far it is into a piece of code that has no
// address yet. Mixing them up gives a binary that is wrong only sometimes, so each has its own type.
//
// An address counts from the image's [Base], so that it fits in 32 bits wherever the program is
// linked. That halves the index. Sizes and counts are plain numbers.
package vaddr

// In is an address in the input.
type In uint32

// Out is an address in the output.
type Out uint32

// Offset is a position counted from the start of a function, a fragment or a table.
type Offset uint32

// Limit is the first address that is out of range. Below it, any two are within a 32-bit displacement of each other.
const Limit = 1 << 31

// Place is any of the three kinds.
type Place interface{ ~uint32 }

// Add returns the place so many bytes after p.
func Add[P Place](p P, bytes uint32) P { return p + P(bytes) }

// Distance returns the number of bytes from one place up to another.
func Distance[P Place](from, to P) uint32 { return uint32(to - from) }

// At returns the address that lies at an offset from start.
func At[P Place](start P, offset Offset) P { return start + P(offset) }

// OffsetFrom undoes At.
func OffsetFrom[P Place](start, p P) Offset { return Offset(p - start) }

// Unmoved returns the output address of something that stays where it was.
func Unmoved(a In) Out { return Out(a) }

// Base is the virtual address that the addresses of an image count from. It is 0 for an image that ends below Limit.
type Base uint64

// In returns the address for a virtual address in the input, such as a symbol's value or a pointer in data.
// It reports false if that is out of range, and so no address in the image.
func (b Base) In(virtual uint64) (In, bool) {
	return In(virtual - uint64(b)), virtual-uint64(b) < Limit
}

// Out is In for the output.
func (b Base) Out(virtual uint64) (Out, bool) {
	return Out(virtual - uint64(b)), virtual-uint64(b) < Limit
}

// Virtual returns an address as the file spells it.
func Virtual[P Place](b Base, p P) uint64 { return uint64(b) + uint64(p) }

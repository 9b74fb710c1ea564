//go:build strict

package vaddr

// In is an address in the input.
type In uint32

// Out is an address in the output.
type Out uint32

// Offset is a position counted from the start of a function, a fragment or a table.
type Offset uint32

//go:build !strict

package vaddr

// These are aliases until every package compiles with the tag "strict".
type (
	In     = uint32
	Out    = uint32
	Offset = uint32
)

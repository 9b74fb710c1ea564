package vaddr

import (
	"cmp"
	"slices"
)

// Range is the places from Start up to, but not including, End.
type Range[P Place] struct{ Start, End P }

// The ranges of the input and of the output.
type (
	InRange  = Range[In]
	OutRange = Range[Out]
)

// Sized returns the range of so many bytes from start.
func Sized[P Place](start P, size uint32) Range[P] { return Range[P]{start, Add(start, size)} }

// Between returns the range from start up to end.
func Between[P Place](start, end P) Range[P] { return Range[P]{start, end} }

// Has reports whether p is in the range.
func (r Range[P]) Has(p P) bool { return p-r.Start < r.End-r.Start }

// Size returns the number of bytes in the range.
func (r Range[P]) Size() uint32 { return uint32(r.End - r.Start) }

// Merge sorts the ranges in place, and returns them with those joined that overlap or touch.
func Merge[P Place](ranges []Range[P]) (merged []Range[P]) {
	slices.SortFunc(ranges, func(a, b Range[P]) int { return cmp.Compare(a.Start, b.Start) })
	for _, r := range ranges {
		if n := len(merged); n > 0 && r.Start <= merged[n-1].End {
			merged[n-1].End = max(merged[n-1].End, r.End)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

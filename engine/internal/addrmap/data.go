package addrmap

import (
	"cmp"
	"slices"
	"sort"
)

// MovedData is the moves of data in input order, for looking up old addresses.
type MovedData []Move

// SortData returns a copy of the moves in input order.
func SortData(moves []Move) MovedData {
	return slices.SortedFunc(slices.Values(moves), func(a, b Move) int { return cmp.Compare(a.Old, b.Old) })
}

// From returns the moves from the first that ends after addr.
func (d MovedData) From(addr uint64) MovedData {
	return d[sort.Search(len(d), func(i int) bool { return uint64(d[i].Old+d[i].Size) > addr }):]
}

// Address returns where the input's byte at addr is now.
func (d MovedData) Address(addr uint64) uint64 {
	if d = d.From(addr); len(d) > 0 && uint64(d[0].Old) <= addr {
		return addr - uint64(d[0].Old) + uint64(d[0].New)
	}
	return addr
}

package addrmap

import (
	"cmp"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Move is a run of data that has a new place.
type Move struct {
	Old  vaddr.In
	New  vaddr.Out
	Size uint32
}

// MovedData is moves in input order, which finds the new place of an old address.
type MovedData []Move

// SortData returns a copy of the moves in input order.
func SortData(moves []Move) MovedData {
	return slices.SortedFunc(slices.Values(moves), func(a, b Move) int { return cmp.Compare(a.Old, b.Old) })
}

// From leaves out the moves that end at or before addr.
func (d MovedData) From(addr vaddr.In) MovedData {
	return d[sort.Search(len(d), func(i int) bool { return vaddr.Add(d[i].Old, d[i].Size) > addr }):]
}

// Address returns where the input's byte at addr is in the output, whether it moved or not.
func (d MovedData) Address(addr vaddr.In) vaddr.Out {
	if rest := d.From(addr); len(rest) > 0 && rest[0].Old <= addr {
		return vaddr.At(rest[0].New, vaddr.OffsetFrom(rest[0].Old, addr))
	}
	return vaddr.Unmoved(addr)
}

// Virtual is Address for a virtual address, such as a symbol's value. One outside the image comes back unchanged.
func (d MovedData) Virtual(base vaddr.Base, virtual uint64) uint64 {
	if addr, ok := base.In(virtual); ok {
		return vaddr.Virtual(base, d.Address(addr))
	}
	return virtual
}

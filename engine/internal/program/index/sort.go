package index

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// sortedBy returns a list in the order of its addresses. Items with one address are in the order of compare, and
// then as they were. It may reuse the list.
func sortedBy[T any](list []T, addr func(*T) vaddr.In, compare func(a, b T) int) []T {
	keys := make([]uint64, len(list))
	for i := range list {
		keys[i] = vaddr.SortKey(addr(&list[i]), uint32(i))
	}
	if !slices.IsSorted(keys) {
		keys = vaddr.SortKeys(keys)
		sorted := make([]T, len(list))
		for i, key := range keys {
			sorted[i] = list[uint32(key)]
		}
		list = sorted
	}
	for start, end := 0, 1; start < len(list); end++ {
		if end < len(list) && keys[end]>>32 == keys[start]>>32 {
			continue
		}
		if end > start+1 {
			slices.SortStableFunc(list[start:end], compare)
		}
		start = end
	}
	return list
}

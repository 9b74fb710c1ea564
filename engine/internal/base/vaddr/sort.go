package vaddr

import "slices"

// SortKey packs addr<<32 | payload, so that one sort of integers orders by address.
func SortKey[P Place](addr P, payload uint32) uint64 { return uint64(addr)<<32 | uint64(payload) }

// SortKeys sorts by address and keeps the order of ties. It may reuse keys.
// It is a radix sort, which for the tables of a large program is several times as fast as comparing.
func SortKeys(keys []uint64) []uint64 {
	if slices.IsSorted(keys) {
		return keys
	}
	const digitBits = 11
	const mask = 1<<digitBits - 1
	spare := make([]uint64, len(keys))
	for shift := 32; shift < 64; shift += digitBits {
		var next [mask + 1]uint32
		for _, key := range keys {
			next[key>>shift&mask]++
		}
		var total uint32
		for digit, count := range next {
			next[digit] = total
			total += count
		}
		for _, key := range keys {
			digit := key >> shift & mask
			spare[next[digit]] = key
			next[digit]++
		}
		keys, spare = spare, keys
	}
	return keys
}

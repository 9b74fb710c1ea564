package elfwrite

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

// A lookup of a name walks the one bucket that the name hashes to, but dladdr walks all buckets, or counts the symbols
// by them. So a symbol in a bucket that its name does not hash to is seen by dladdr and by no lookup.
//
// Both functions here take the words of a table for the first count of the names. They return a table
// for all of them in which the others are hidden so, or nil if the old one is malformed.

// extendGNUHash makes the added symbols one chain, in a bucket that no name hashes to.
func extendGNUHash(table []uint32, names []string, count int) [][]byte {
	const headerSize, endOfChain = 4, 1
	if len(table) < headerSize {
		return nil
	}
	size, firstHashed, filterSize := int(table[0]), int(table[1]), 2*int(table[2])
	if size == 0 || firstHashed >= count || len(table) != headerSize+filterSize+size+count-firstHashed {
		return nil
	}
	filter, old, chains := table[headerSize:][:filterSize], table[headerSize+filterSize:][:size], table[headerSize+filterSize+size:]
	hashes := make([]uint32, len(names))
	for i := firstHashed; i < len(names); i++ {
		hashes[i] = gnuHash(names[i])
	}
	buckets, spare := withSpareBucket(old, hashes[firstHashed:])
	buckets[spare] = uint32(count)
	added := hashes[count:]
	for i := range added {
		added[i] &^= endOfChain
	}
	added[len(added)-1] |= endOfChain
	header := []uint32{uint32(len(buckets)), table[1], table[2], table[3]}
	return [][]byte{flat.Bytes(slices.Concat(header, filter, buckets, chains, added))}
}

// withSpareBucket repeats the buckets until one is not needed. A hash finds the same chain in the repeated buckets.
// The first round keeps all its chains, so that dladdr meets aliases in the same order.
func withSpareBucket(old, hashes []uint32) (buckets []uint32, spare int) {
	for rounds := 1; ; rounds *= 2 {
		buckets = slices.Repeat(old, rounds)
		needed := make([]bool, len(buckets))
		for _, hash := range hashes {
			needed[hash%uint32(len(buckets))] = true
		}
		for i, first := range slices.Backward(buckets) {
			if !needed[i] && (first == 0 || i >= len(old)) {
				return buckets, i
			}
		}
	}
}

// extendSysVHash counts the added symbols, which is all that dladdr needs of this table. Beside a GNU table it is
// unused, but eu-elflint wants both to list the same symbols. So there each goes into the bucket after its name's.
func extendSysVHash(table []uint32, names []string, count int, besideGNU bool) [][]byte {
	const headerSize = 2
	if len(table) < headerSize || int(table[1]) != count || len(table) != headerSize+int(table[0])+count {
		return nil
	}
	table = slices.Concat(table, make([]uint32, len(names)-count))
	table[1] = uint32(len(names))
	buckets, next := table[headerSize:][:table[0]], table[headerSize+table[0]:]
	for i := count; besideGNU && len(buckets) > 1 && i < len(names); i++ {
		first := &buckets[(sysVHash(names[i])+1)%table[0]]
		next[i], *first = *first, uint32(i)
	}
	return [][]byte{flat.Bytes(table)}
}

func gnuHash(name string) uint32 {
	hash := uint32(5381)
	for i := range len(name) {
		hash = hash*33 + uint32(name[i])
	}
	return hash
}

func sysVHash(name string) (hash uint32) {
	for i := range len(name) {
		hash = hash<<4 + uint32(name[i])
		hash = (hash ^ hash>>24&0xf0) & (1<<28 - 1)
	}
	return hash
}

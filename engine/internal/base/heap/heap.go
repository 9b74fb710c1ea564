// Package heap prepares Go's heap for a large input.
//
// A rewrite allocates a few times the input's size, once, and touches all of it. In small pages that is a page fault
// for every 4 KiB, which costs a tenth of the run. Most Linux systems give huge pages only to memory that asks for
// them, and Go's runtime never asks.
package heap

import "runtime"

// Expect says that about so many bytes will soon be allocated. Pages that are never used take no memory.
func Expect(size int) {
	const least, most = 32 << 20, 1 << 30
	if size < least {
		return
	}
	// A block that overlaps freed memory is cleared, and that would use all its pages.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	if stats.NumGC == 0 && adviseHugePages(min(size, most)) {
		// The runtime hands out the block's addresses again once it is freed, and the advice stays with them.
		runtime.GC()
	}
}

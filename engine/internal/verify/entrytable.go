package verify

import (
	"math/bits"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// entryTable gives the new entry of a moved function by its old one. It is consulted for every call,
// so it is a flat hash table, which needs one cache line for an answer where a map needs several.
type entryTable []struct {
	old vaddr.In
	now vaddr.Out
}

func newEntryTable(functions []function) entryTable {
	t := make(entryTable, 2<<bits.Len(uint(len(functions))))
	for i := range functions {
		slot := &t[t.find(functions[i].home.Start)]
		slot.old, slot.now = functions[i].home.Start, functions[i].newEntry
	}
	return t
}

// find returns the slot of an old entry, or else an empty one.
func (t entryTable) find(old vaddr.In) int {
	i := int(uint64(uint32(old)*0x9e3779b1) * uint64(len(t)) >> 32)
	for t[i].old != old && t[i].now != 0 {
		i = (i + 1) & (len(t) - 1)
	}
	return i
}

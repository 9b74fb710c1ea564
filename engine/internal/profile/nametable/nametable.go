// Package nametable finds a function's name among those of a profile.
//
// A profile may hold a million names, and building a hash map of them would take longer than all
// the look-ups. Some profiles don't even store names, only their hashes (GUIDs). So a name is looked
// up by its GUID, in a search tree that is used where it lies in the file. The answer is a slot: a
// small number by which callers index slices of their own.
package nametable

import (
	"crypto/md5"
	"encoding/binary"
	"strconv"
	"sync"
)

// Table is a profile's set of GUIDs.
type Table interface {
	// Len is the number of slots.
	Len() int
	// Find returns the slot of a GUID. No two GUIDs share one.
	Find(guid uint64) (slot int, found bool)
}

// GUID is LLVM's identifier for a name: the first half of its MD5. A decimal
// number, which no compiler takes for a name, stands for itself.
func GUID(name string) uint64 {
	if guid, ok := parseGUID(name); ok {
		return guid
	}
	sum := md5.Sum([]byte(name))
	return binary.LittleEndian.Uint64(sum[:])
}

// parseGUID returns the GUID that name spells, if it is a decimal number.
func parseGUID(name string) (guid uint64, ok bool) {
	if name == "" || name[0] < '0' || name[0] > '9' {
		return 0, false
	}
	guid, err := strconv.ParseUint(name, 10, 64)
	return guid, err == nil
}

// Lazy returns the table of n GUIDs that are stored in no useful order. It reads them, and builds
// its tree, only when it is first used: a profile whose names are all spelled out never needs it.
func Lazy(n int, guid func(i int) uint64) Table {
	return lazy(sync.OnceValue(func() Eytzinger {
		guids := make([]uint64, n)
		for i := range guids {
			guids[i] = guid(i)
		}
		return NewEytzinger(guids)
	}))
}

// OfStrings is Lazy for a list of names.
func OfStrings(names []string) Table {
	return Lazy(len(names), func(i int) uint64 { return GUID(names[i]) })
}

type lazy func() Eytzinger

func (tree lazy) Len() int { return tree().Len() }

func (tree lazy) Find(guid uint64) (slot int, found bool) { return tree().Find(guid) }

// Spans is a table made of several trees, as LLVM writes it. The slots run through them in order.
type Spans []Eytzinger

// Len is the number of slots.
func (s Spans) Len() (n int) {
	for _, span := range s {
		n += span.Len()
	}
	return n
}

// Find returns the slot of guid in the first tree that holds it.
func (s Spans) Find(guid uint64) (slot int, found bool) {
	before := 0
	for _, span := range s {
		if slot, found := span.Find(guid); found {
			return before + slot, true
		}
		before += span.Len()
	}
	return 0, false
}

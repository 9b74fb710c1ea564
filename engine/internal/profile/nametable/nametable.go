// Package nametable answers whether a profile holds a name or a GUID, whatever
// way the profile stores its names.
package nametable

import (
	"crypto/md5"
	"encoding/binary"
	"strconv"
	"sync"
)

// Table is a profile's set of names.
type Table interface {
	ContainsName(name string) bool
	ContainsGUID(guid uint64) bool
}

// GUID is LLVM's identifier for a name: the first half of its MD5. A decimal
// number, which no compiler takes for a name, stands for itself.
func GUID(name string) uint64 {
	if guid, ok := ParseGUID(name); ok {
		return guid
	}
	sum := md5.Sum([]byte(name))
	return binary.LittleEndian.Uint64(sum[:])
}

// ParseGUID returns the GUID that name spells, if it is a decimal number.
func ParseGUID(name string) (guid uint64, ok bool) {
	if name == "" || name[0] < '0' || name[0] > '9' {
		return 0, false
	}
	guid, err := strconv.ParseUint(name, 10, 64)
	return guid, err == nil
}

// Indexed is a table whose names are stored in no useful order. It builds an
// index when it is first asked.
type Indexed struct {
	index func() Eytzinger
}

// OfStrings is the table of a list of names.
func OfStrings(names []string) Indexed {
	return Lazy(len(names), func(i int) uint64 { return GUID(names[i]) })
}

// OfGUIDs is the table of a list of GUIDs.
func OfGUIDs(guids []uint64) Indexed {
	return Lazy(len(guids), func(i int) uint64 { return guids[i] })
}

// Lazy is the table of n GUIDs that stay in their file until the first question.
func Lazy(n int, guid func(i int) uint64) Indexed {
	return Indexed{sync.OnceValue(func() Eytzinger {
		guids := make([]uint64, n)
		for i := range guids {
			guids[i] = guid(i)
		}
		return NewEytzinger(guids)
	})}
}

// ContainsName reports whether the table holds name.
func (t Indexed) ContainsName(name string) bool { return t.index().ContainsName(name) }

// ContainsGUID reports whether the table holds a name with this GUID.
func (t Indexed) ContainsGUID(guid uint64) bool { return t.index().ContainsGUID(guid) }

// Spans is a table made of several search trees.
type Spans []Eytzinger

// ContainsName reports whether any span holds name.
func (s Spans) ContainsName(name string) bool { return s.ContainsGUID(GUID(name)) }

// ContainsGUID reports whether any span holds guid.
func (s Spans) ContainsGUID(guid uint64) bool {
	for _, span := range s {
		if span.ContainsGUID(guid) {
			return true
		}
	}
	return false
}

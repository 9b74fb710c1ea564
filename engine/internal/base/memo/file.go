package memo

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

const (
	magic   = "PLINKMEM"
	version = 1
)

// header starts a memo file. The entries follow it, and then the values, each padded to 8 bytes.
type header struct {
	Magic   [8]byte
	Version uint64
	// Sum covers all that follows it.
	Sum     xxh3.Uint128
	Entries uint64
}

type entry struct {
	Key       Key
	ValueHash uint64
	// Offset counts from the first value.
	Offset, Size uint32
}

const (
	headerSize = int(unsafe.Sizeof(header{}))
	summedFrom = int(unsafe.Offsetof(header{}.Entries))
	entrySize  = int(unsafe.Sizeof(entry{}))
)

// File is a memo file, used where it is mapped.
type File struct {
	entries []entry
	values  []byte
}

func (f *File) valueOf(e *entry) []byte { return f.values[e.Offset:][:e.Size:e.Size] }

var errDamaged = errors.New("is a cut or damaged memo; run `postlink precompute` again")

// Open checks that a memo file is whole. One of another version counts as empty.
func Open(data []byte) (*File, error) {
	if !bytes.HasPrefix(data, []byte(magic)) {
		return nil, errors.New("is not a memo; make one with `postlink precompute`")
	}
	if len(data) < headerSize {
		return nil, errDamaged
	}
	h, rest := flat.Records[header](data)[0], data[headerSize:]
	if h.Version != version {
		return &File{}, nil
	}
	if h.Entries > uint64(len(rest)/entrySize) || xxh3.Hash128(data[summedFrom:]) != h.Sum {
		return nil, errDamaged
	}
	f := &File{entries: flat.Records[entry](rest)[:h.Entries], values: rest[int(h.Entries)*entrySize:]}
	for i := range f.entries {
		if e := &f.entries[i]; uint64(e.Offset)+uint64(e.Size) > uint64(len(f.values)) {
			return nil, errDamaged
		}
	}
	return f, nil
}

// Encode returns a memo file of the recorded results. The order in which they came makes no difference.
func (m *Memo) Encode() []byte {
	type hashed struct {
		entry
		value []byte
	}
	all, size := make([]hashed, len(m.recorded)), headerSize
	for i, r := range m.recorded {
		all[i] = hashed{entry{Key: r.key, ValueHash: xxh3.Hash(r.value), Size: uint32(len(r.value))}, r.value}
	}
	slices.SortFunc(all, func(a, b hashed) int {
		if a.Key.Lo != b.Key.Lo {
			return cmp.Compare(a.Key.Lo, b.Key.Lo)
		}
		return cmp.Or(cmp.Compare(a.Key.Hi, b.Key.Hi), cmp.Compare(a.ValueHash, b.ValueHash))
	})
	all = slices.CompactFunc(all, func(a, b hashed) bool { return a.entry == b.entry })
	for i := range all {
		// Results past the reach of an offset are left out, which only costs their reuse.
		grown := size + entrySize + padded(len(all[i].value))
		if grown > math.MaxUint32 {
			all = all[:i]
			break
		}
		size = grown
	}

	data := make([]byte, size)
	entries, values, at := flat.Records[entry](data[headerSize:]), data[headerSize+len(all)*entrySize:], 0
	for i := range all {
		entries[i] = all[i].entry
		entries[i].Offset = uint32(at)
		at += padded(copy(values[at:], all[i].value))
	}
	h := &flat.Records[header](data)[0]
	*h = header{Magic: [8]byte([]byte(magic)), Version: version, Entries: uint64(len(all))}
	h.Sum = xxh3.Hash128(data[summedFrom:])
	return data
}

func padded(size int) int { return (size + 7) &^ 7 }

// Package memo keeps the results of pure functions, so that a later run need not work them out again.
//
// After an edit, nearly every function of a program is what it was. A stage names a result by a [Key], which is a hash
// of what the result depends on, and asks for it before doing the work. So a memo can't go stale, and needs no tie
// to one binary: a result that no longer applies is never asked for. The output is the same with any memo or none.
//
// A build system runs each step with no sight of its earlier output. There, memos are made from the inputs that an edit
// leaves alone: object files and a stored profile. The compiler wrapper keeps the memo of the last link instead.
package memo

import (
	"iter"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"
)

// Key names a result.
type Key = xxh3.Uint128

// A Kind tells apart the keys of one stage, and of one version of it: a stage that changes its results takes a new one.
type Kind uint64

// KindOf returns the Kind with a name.
func KindOf(name string, version uint64) Kind { return Kind(xxh3.HashStringSeed(name, version)) }

// Key returns the name of the result that depends on just these inputs.
func (k Kind) Key(inputs []byte) Key { return xxh3.Hash128Seed(inputs, uint64(k)) }

// maxValues is the most values that are kept for one key. It bounds the cost of a look-up where a key is only a hint.
const maxValues = 8

// Memo is the results that a run can reuse, and those that it records.
// Its methods may be called from several goroutines at once.
type Memo struct {
	files []*File
	// slots is a hash table with linear probing, of the entries of all files.
	slots []slot

	isRecording bool
	lock        sync.Mutex
	recorded    []result

	reused, computed atomic.Int64
}

// slot is empty if entry is 0. It repeats some bits of the key, so that a probe seldom has to read the entry.
type slot struct {
	entry     uint32 // the position in its file, plus 1
	file, tag uint16
}

type result struct {
	key   Key
	value []byte
}

// MaxFiles is the most files that a Memo can be made of.
const MaxFiles = 1 << 16

// New joins the results of files. If record is set, the Memo also collects each result that is used, for Encode.
func New(files []*File, record bool) *Memo {
	count := 0
	for _, f := range files {
		count += len(f.entries)
	}
	m := &Memo{files: files, slots: make([]slot, 2<<bits.Len(uint(count))), isRecording: record}
	for file, f := range files {
		for i := range f.entries {
			m.insert(&f.entries[i], slot{entry: uint32(i + 1), file: uint16(file), tag: uint16(f.entries[i].Key.Hi)})
		}
	}
	return m
}

func (m *Memo) insert(e *entry, s slot) {
	mask, values := uint64(len(m.slots)-1), 0
	for at := e.Key.Lo & mask; values < maxValues; at = (at + 1) & mask {
		taken := m.slots[at]
		if taken.entry == 0 {
			m.slots[at] = s
			return
		}
		if taken.tag != s.tag {
			continue
		}
		// Many libraries have a copy of one inline function.
		if other := &m.files[taken.file].entries[taken.entry-1]; other.Key == e.Key && other.ValueHash == e.ValueHash {
			return
		} else if other.Key == e.Key {
			values++
		}
	}
}

// Values yields the results that are stored under a key. They are aligned to 8 bytes, and must not be changed.
func (m *Memo) Values(key Key) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		mask := uint64(len(m.slots) - 1)
		for at := key.Lo & mask; m.slots[at].entry != 0; at = (at + 1) & mask {
			if s := m.slots[at]; s.tag == uint16(key.Hi) {
				f := m.files[s.file]
				if e := &f.entries[s.entry-1]; e.Key == key && !yield(f.valueOf(e)) {
					return
				}
			}
		}
	}
}

// Reused notes that one of Values has spared some work.
func (m *Memo) Reused(key Key, value []byte) {
	m.reused.Add(1)
	m.record(key, value)
}

// Computed notes that a result had to be worked out. It calls encode only if the Memo records, and keeps what that returns.
func (m *Memo) Computed(key Key, encode func() []byte) {
	m.computed.Add(1)
	if m.isRecording {
		m.record(key, encode())
	}
}

func (m *Memo) record(key Key, value []byte) {
	if m.isRecording {
		m.lock.Lock()
		defer m.lock.Unlock()
		m.recorded = append(m.recorded, result{key, value})
	}
}

// Tally returns how many results were reused, and how many were worked out.
func (m *Memo) Tally() (reused, computed int) { return int(m.reused.Load()), int(m.computed.Load()) }

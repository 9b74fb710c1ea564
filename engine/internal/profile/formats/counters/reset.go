package counters

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// clear zeroes the words of a file that is mapped, and in which programs may be counting. The sites' slots
// are freed too, or the targets of a warm-up would keep later ones out.
//
// A counter is not locked, so a thread that is adding to it may write its old value back. If any word
// has a count again, all threads are therefore denied their turns while the words are zeroed once more.
func (f *File) clear() {
	const attempts, settle = 50, 200 * time.Microsecond
	// Each word is zeroed at once: done byte by byte, a running program could carry into a byte that was already zeroed.
	words := unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(&f.words[0])), len(f.words)/WordSize)
	control, counts := words[:f.controlWords], words[f.controlWords:]
	zero(counts)
	for attempt := 0; attempt < attempts && len(control) > 0; attempt++ {
		if time.Sleep(settle); !zero(counts) {
			break
		}
		denyTurns(control)
	}
	zero(control)
}

// zero reports whether any word was not zero.
func zero(words []atomic.Uint64) (changed bool) {
	for i := range words {
		if words[i].Load() != 0 {
			words[i].Store(0)
			changed = true
		}
	}
	return changed
}

// denyTurns tells the runtime that threads are taking turns, and that the next few hundred tickets come too early for one.
func denyTurns(control []atomic.Uint64) {
	const crowded, tickets = 2, 900
	now := uint32(control[enteredWord].Load())
	control[provedWord].Store(uint64(now))
	control[grantedWord].Store(uint64(now + tickets))
	control[modeWord].Store(crowded)
}

package verify

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// sweep is one run of the automaton over some of the input's code. It may be out of step with the true instructions,
// so it is believed only from a place where one is known to start and the automaton is at a start too, up to the next mark.
type sweep struct {
	automaton *automaton
	vaddr.InRange
	// states holds the state before each byte and after the last, and then a marked one, which ends every search.
	states []sweepState
	// marks has a bit for each marked state.
	marks []uint64
	// touched keeps the compiler from dropping the reads of touch.
	touched byte
}

// Each lookup must wait for the one before. So a block is read in several lanes side by side.
const laneSize, blockSize = 256, 4 * laneSize

// run sweeps the first size bytes of code, and perhaps some more.
func (s *sweep) run(addr vaddr.In, code []byte, size int) {
	if size%blockSize > laneSize {
		size += blockSize - size%blockSize
	}
	size = min(size, len(code))
	words := (size+8)/64 + 1
	s.InRange, s.states = vaddr.Sized(addr, uint32(size)), slices.Grow(s.states[:0], 64*words)[:64*words]
	s.touched = touch(code[:size])
	a, states, at := s.automaton, s.states, 0
	for states[0] = atStart; at+blockSize <= size; at += blockSize {
		a.readBlock((*[blockSize]byte)(code[at:]), (*[blockSize + 1]sweepState)(states[at:]))
	}
	for state := states[at]; at < size; at++ {
		state = a.next(state, code[at])
		states[at+1] = state
	}
	states[size+1] = atMarkedStart
	s.marks = slices.Grow(s.marks[:0], words)[:words]
	for i := range s.marks {
		s.marks[i] = gatherMarks((*[64]byte)(flat.Bytes(states[64*i:])))
	}
}

// touch reads a byte of each cache line. The processor fetches those all at once, where a loop with work to do would wait for each.
func touch(data []byte) (sum byte) {
	for at := 0; at < len(data); at += 64 {
		sum += data[at]
	}
	return sum
}

// readBlock fills in the states after the first.
func (a *automaton) readBlock(code *[blockSize]byte, states *[blockSize + 1]sweepState) {
	_, _ = a[0], code[0] // takes the tests for nil out of the loop
	p, q, r, s := states[0], atStart, atStart, atStart
	for i := range laneSize {
		p, q, r, s = a.next(p, code[i]), a.next(q, code[laneSize+i]), a.next(r, code[2*laneSize+i]), a.next(s, code[3*laneSize+i])
		states[i+1], states[laneSize+i+1], states[2*laneSize+i+1], states[3*laneSize+i+1] = p, q, r, s
	}
	// The later lanes have started with a guess. Each is corrected until it falls in step, which takes an instruction or two.
	for lane := laneSize; lane < blockSize; lane += laneSize {
		for i, state := lane, states[lane]; i < lane+laneSize; i++ {
			if state = a.next(state, code[i]); state == states[i+1] {
				break
			}
			states[i+1] = state
		}
	}
}

const lowBits, topBits = 0x0101010101010101, 0x8080808080808080

// gatherMarks returns the top bits of 64 states.
func gatherMarks(states *[64]byte) uint64 {
	// The product has the top bits of a word's bytes in its top byte.
	eight := func(at int) uint64 {
		return binary.LittleEndian.Uint64(states[at:]) & topBits * 0x0002040810204081 >> 56 << at
	}
	return eight(0) | eight(8) | eight(16) | eight(24) | eight(32) | eight(40) | eight(48) | eight(56)
}

func (s *sweep) covers(r vaddr.InRange) bool {
	return s.Start <= r.Start && r.Start <= r.End && r.End <= s.End
}

// The positions below count from the sweep's start.

// nextMark returns the position of the first marked state after at.
func (s *sweep) nextMark(at uint32) uint32 {
	i := (at + 1) / 64
	marks := s.marks[i] & (^uint64(0) << ((at + 1) % 64))
	for marks == 0 {
		i++
		marks = s.marks[i]
	}
	return 64*i + uint32(bits.TrailingZeros64(marks))
}

// startsAt returns a word in which the top bit of each byte says whether one of the eight states from at on is a start.
// Those have that bit if one is added, but not if one is taken away.
func (s *sweep) startsAt(at uint32) uint64 {
	word := binary.LittleEndian.Uint64(flat.Bytes(s.states[at : at+8]))
	return (word + lowBits) &^ (word - lowBits) & topBits
}

// startBefore returns the position of the last instruction that starts below at, which must not be 0.
func (s *sweep) startBefore(at uint32) uint32 {
	for ; at >= 8; at -= 8 {
		if starts := s.startsAt(at - 8); starts != 0 {
			return at - 1 - uint32(bits.LeadingZeros64(starts)/8)
		}
	}
	for at--; !s.states[at].isStart(); {
		at--
	}
	return at
}

// countStarts returns how many instructions start from one position up to another.
func (s *sweep) countStarts(from, to uint32) (count int) {
	for ; from < to; from += 8 {
		count += bits.OnesCount64(s.startsAt(from) << (64 - 8*min(to-from, 8)))
	}
	return count
}

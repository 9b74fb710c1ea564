package perfdata

import (
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

// Read counts the samples, branches and data accesses that fell in image.
func Read(data []byte, image *recording.Image) (recording.Recording, error) {
	if image == nil {
		return recording.Recording{}, recording.ErrNeedsBinary
	}
	f, err := open(data)
	if err != nil {
		return recording.Recording{}, err
	}
	processes, err := readProcesses(f, image)
	if err != nil {
		return recording.Recording{}, err
	}
	c := counter{image: image, trace: recording.NewTrace()}
	var visited uint64
	err = f.each(func(r record) bool {
		visited++
		if r.kind != recordSample {
			return true
		}
		e := f.events.of(r)
		s, ok := e.parse(r.body)
		if !e.timed() {
			s.time = visited
		}
		c.memory = processes.at(s.pid, s.time)
		if ok && len(c.memory) > 0 {
			c.sample(s)
			// A trace with any branches has its samples ignored. So a stack of only calls must not count as branches:
			// it says nothing of the paths inside functions.
			if e.hasBranches() {
				c.branches(s.branches, e.branchType&branchAny != 0)
			} else if e.hasCalls() {
				c.calls(s.branches)
			}
		}
		return ok
	})
	return recording.Recording{Trace: c.trace}, err
}

type counter struct {
	image *recording.Image
	trace *recording.Trace
	// memory belongs to the process of the current sample.
	memory memory
}

func (c *counter) code(field []byte) vaddr.In {
	return c.memory.code(binary.LittleEndian.Uint64(field), c.image)
}

func (c *counter) sample(s sample) {
	ip := c.memory.code(s.ip, c.image)
	if ip == recording.Outside {
		return
	}
	c.trace.Samples[ip]++
	if data := c.memory.data(s.address, c.image); s.address != 0 && data != recording.Outside {
		c.trace.Accesses[recording.Pair{From: ip, To: data}]++
	}
	// A user-space chain is a marker, the sample's own address, and then return addresses.
	if len(s.callChain) >= 24 && c.code(s.callChain[8:]) == ip {
		if caller := c.code(s.callChain[16:]); caller != recording.Outside {
			c.trace.Callers[recording.Pair{From: caller - 1, To: ip}]++
		}
	}
}

// entrySize is that of a branch stack's entries.
const entrySize = 24

// calls counts a branch stack of calls. Unlike a call chain, it has the address of each call itself.
func (c *counter) calls(stack []byte) {
	for entry := range slices.Chunk(stack, entrySize) {
		if from, to := c.code(entry), c.code(entry[8:]); from != recording.Outside && to != recording.Outside {
			c.trace.Callers[recording.Pair{From: from, To: to}]++
		}
	}
}

// branches counts a branch stack. complete says that it has every taken branch, so the code ran
// straight from each entry's target to the next one's source.
func (c *counter) branches(stack []byte, complete bool) {
	var next vaddr.In = recording.Outside
	for ; len(stack) > 0; stack = stack[entrySize:] {
		from, to := c.code(stack), c.code(stack[8:])
		if from != recording.Outside || to != recording.Outside {
			c.trace.Branches[recording.Pair{From: from, To: to}]++
		}
		if complete && to != recording.Outside && to <= next {
			c.trace.Runs[recording.Pair{From: to, To: next}]++
		}
		next = from
	}
}

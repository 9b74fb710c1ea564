package perfdata

import (
	"encoding/binary"
	"math/bits"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// Bits of sample_type.
const (
	sampleIP          = 1 << 0
	sampleTID         = 1 << 1
	sampleTime        = 1 << 2
	sampleAddress     = 1 << 3
	sampleRead        = 1 << 4
	sampleCallChain   = 1 << 5
	sampleID          = 1 << 6
	sampleCPU         = 1 << 7
	samplePeriod      = 1 << 8
	sampleStreamID    = 1 << 9
	sampleRaw         = 1 << 10
	sampleBranchStack = 1 << 11
	sampleIdentifier  = 1 << 16
)

// Bits of branch_sample_type.
const (
	branchAny           = 1 << 3
	branchAnyCall       = 1 << 4
	branchAnyReturn     = 1 << 5
	branchIndirectCall  = 1 << 6
	branchAbort         = 1 << 7
	branchConditional   = 1 << 10
	branchCallStack     = 1 << 11
	branchIndirectJump  = 1 << 12
	branchDirectCall    = 1 << 13
	branchHardwareIndex = 1 << 17
)

// event is the part of a perf_event_attr that decides how its records are laid out.
type event struct {
	sampleType, readFormat, branchType uint64
	// idAll says that records other than samples end with some of a sample's fields.
	idAll bool
}

// words counts the fields of mask that the event's samples have.
func (e *event) words(mask uint64) uint64 { return uint64(bits.OnesCount64(e.sampleType & mask)) }

// hasBranches reports whether the event's branch stacks show which way the code went inside functions.
func (e *event) hasBranches() bool {
	return e.branchType&branchCallStack == 0 && e.branchType&(branchAny|branchConditional) != 0
}

// hasCalls reports whether they hold only calls: those still open, as for `--call-graph lbr`, or the latest.
func (e *event) hasCalls() bool {
	const calls = branchAnyCall | branchIndirectCall | branchDirectCall
	const others = branchAny | branchAnyReturn | branchAbort | branchConditional | branchIndirectJump
	return e.branchType&branchCallStack != 0 || e.branchType&calls != 0 && e.branchType&others == 0
}

type events struct {
	list []*event
	byID map[uint64]*event
}

func (s *events) add(attr, ids []byte) (ok bool) {
	const smallest, withBranchType, flagIDAll = 64, 80, 1 << 18
	if len(attr) < smallest {
		return false
	}
	field := func(offset int) uint64 { return binary.LittleEndian.Uint64(attr[offset:]) }
	e := &event{sampleType: field(24), readFormat: field(32), idAll: field(40)&flagIDAll != 0}
	if len(attr) >= withBranchType {
		e.branchType = field(72)
	}
	s.list = append(s.list, e)
	if s.byID == nil {
		s.byID = map[uint64]*event{}
	}
	for c := (wire.Reader{Data: ids}); len(c.Rest()) >= wordSize; {
		s.byID[c.U64()] = e
	}
	return true
}

// of finds a record's event. perf keeps the id at the same place for all events of a recording.
func (s *events) of(r record) *event {
	first := s.list[0]
	if len(s.list) == 1 || first.words(sampleID|sampleIdentifier) == 0 {
		return first
	}
	var before, after uint64
	if first.sampleType&sampleIdentifier == 0 {
		before, after = first.words(sampleIP|sampleTID|sampleTime|sampleAddress), first.words(sampleStreamID|sampleCPU)
	}
	c := wire.Reader{Data: r.body}
	if r.kind == recordSample {
		c.Bytes(wordSize * before)
	} else {
		c.Bytes(uint64(len(r.body)) - wordSize*(after+1))
	}
	if e := s.byID[c.U64()]; e != nil {
		return e
	}
	return first
}

// time is the time stamp at the end of a record that is not a sample.
func (e *event) time(r record) (time uint64, ok bool) {
	if !e.timed() {
		return 0, false
	}
	c := wire.Reader{Data: r.body}
	c.Bytes(uint64(len(r.body)) - wordSize*e.words(sampleTime|sampleID|sampleStreamID|sampleCPU|sampleIdentifier))
	return c.U64(), c.Err == nil
}

func (e *event) timed() bool { return e.idAll && e.sampleType&sampleTime != 0 }

type sample struct {
	ip, time, address uint64
	pid               uint32
	// callChain holds addresses, innermost first.
	callChain []byte
	// branches holds (from, to, flags), newest first.
	branches []byte
}

func (e *event) parse(body []byte) (s sample, ok bool) {
	c := wire.Reader{Data: body}
	optional := func(field uint64) uint64 {
		if e.sampleType&field == 0 {
			return 0
		}
		return c.U64()
	}
	optional(sampleIdentifier)
	s.ip, s.pid, s.time, s.address = optional(sampleIP), uint32(optional(sampleTID)), optional(sampleTime), optional(sampleAddress)
	c.Bytes(wordSize * e.words(sampleID|sampleStreamID|sampleCPU|samplePeriod))
	if e.sampleType&sampleRead != 0 {
		const times, perValue, group = 0b11, 0b10100, 0b1000
		values := uint64(1)
		if e.readFormat&group != 0 {
			values = c.U64()
		}
		c.Bytes(wordSize * uint64(bits.OnesCount64(e.readFormat&times)))
		readArray(&c, values, 1+bits.OnesCount64(e.readFormat&perValue))
	}
	s.callChain = readArray(&c, optional(sampleCallChain), 1)
	if e.sampleType&sampleRaw != 0 {
		c.Bytes(uint64(c.U32()))
	}
	if e.sampleType&sampleBranchStack != 0 {
		n := c.U64()
		if e.branchType&branchHardwareIndex != 0 {
			c.Bytes(wordSize)
		}
		s.branches = readArray(&c, n, 3)
	}
	return s, c.Err == nil
}

package counters

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/profile"
)

// The description says what each counter stands for, so that a counter file can be read without its
// binary. Hashes have a fixed width. Other numbers are ULEB128, zigzag-encoded if they can be
// negative, and a string is its length and its bytes.
//
//	description: version, hash version, n, n × function
//	function:    address in the instrumented image, name, rank, file, file rank,
//	             hash, loose hash, counters, sites, graph as a string
//	graph:       n, n × block, n, n × arc, n, n × call
//	block:       size, hash, loose hash
//	arc:         source - last source, (target - source) × 32 + its ArcFlags
//	call:        block - last block, offset, callee, arc + 1
//	callee:      indirectCall, unrecordedCall, or firstCallee + the function's position
//
// A function's counters are in the order of its counted arcs, and its sites in that of its calls.
// Version 1 has only the first two flags, and 4 in place of 32.
const descriptionVersion = 2

// ArcFlags say how an arc gets its count.
type ArcFlags uint8

const (
	// Counted says that the arc has a counter.
	Counted ArcFlags = 1 << iota
	// IsEdge is not set for the arcs that the control-flow graph lacks, such as that from a
	// caller to the entry. That one must be the first of them.
	IsEdge
	// IsGate says that the counter is a gate's.
	IsGate
	// FromOutside and ToOutside say that the arc takes no part in the balance of its source, or of its target. That is
	// where a thread may start or stop counting. A block whose arcs are all ToOutside has one more, which counts it.
	FromOutside
	ToOutside

	arcFlagBits, firstArcFlagBits = 5, 2
)

const (
	indirectCall = iota
	unrecordedCall
	firstCallee
)

// Function is one function of an instrumented binary.
type Function struct {
	// Identity has its names and hashes, and no counts. It is empty for code that has no name of its own.
	Identity *profile.Function
	// Addr is what a pointer to the function holds, and so what a site records when it is called.
	Addr            vaddr.Out
	Counters, Sites int
	// Graph is from AppendGraph. It is empty if the function has no counters.
	Graph []byte
}

// Arc is a way for control to go from one block to another. The block -1 is all that is outside the function.
type Arc struct {
	From, To int32
	Flags    ArcFlags
}

// Call is a call or tail call.
type Call struct {
	// Block holds the call, at Offset from its start.
	Block  int32
	Offset vaddr.Offset
	// Callee is a function's position in the description, or -1 if it is not known.
	Callee int32
	// HasSite says that the targets are recorded as the program runs.
	HasSite bool
	// Arc is the position of the arc that a tail call takes. It is -1 for a call that runs as often as its block.
	Arc int32
}

// AppendGraph encodes a function's graph. The calls must be in the order of their blocks.
func AppendGraph(out []byte, blocks []profile.Block, arcs []Arc, calls []Call) []byte {
	out = appendNumber(out, len(blocks))
	for _, block := range blocks {
		out = appendNumber(out, block.Size)
		out = binary.LittleEndian.AppendUint32(out, block.Hash)
		out = binary.LittleEndian.AppendUint32(out, block.LooseHash)
	}

	out = appendNumber(out, len(arcs))
	lastSource := int32(0)
	for _, a := range arcs {
		out = binary.AppendVarint(out, int64(a.From-lastSource))
		out = binary.AppendVarint(out, int64(a.To-a.From)<<arcFlagBits|int64(a.Flags))
		lastSource = a.From
	}

	out = appendNumber(out, len(calls))
	lastBlock := int32(0)
	for _, call := range calls {
		callee := firstCallee + call.Callee
		if call.HasSite {
			callee = indirectCall
		} else if call.Callee < 0 {
			callee = unrecordedCall
		}
		out = appendNumber(appendNumber(out, call.Block-lastBlock), call.Offset)
		out = appendNumber(appendNumber(out, callee), call.Arc+1)
		lastBlock = call.Block
	}
	return out
}

// StartDescription begins the description of so many functions. AppendFunction adds each.
func StartDescription(out []byte, functions int) []byte {
	return appendNumber(appendNumber(appendNumber(out, descriptionVersion), profile.HashVersion), functions)
}

// AppendFunction adds a function to a description.
func AppendFunction(out []byte, f Function) []byte {
	id := f.Identity
	out = appendNumber(out, f.Addr)
	out = appendNumber(appendString(out, id.Name), id.Rank)
	out = appendNumber(appendString(out, id.File), id.FileRank)
	out = binary.LittleEndian.AppendUint64(out, id.Hash)
	out = binary.LittleEndian.AppendUint64(out, id.LooseHash)
	out = appendNumber(appendNumber(out, f.Counters), f.Sites)
	return appendString(out, f.Graph)
}

func appendNumber[T ~int | ~int32 | ~uint32](out []byte, n T) []byte {
	return wire.AppendULEB(out, uint64(n))
}

func appendString[T string | []byte](out []byte, text T) []byte {
	return append(appendNumber(out, len(text)), text...)
}

// readBelow reads a number that must be less than limit.
func readBelow(r *wire.Reader, limit int) int {
	n := r.ULEB()
	if n >= uint64(limit) {
		r.Fail(wire.ErrRange)
		return 0
	}
	return int(n)
}

func readNumber(r *wire.Reader) uint32 { return uint32(readBelow(r, 1<<32)) }

func readSigned(r *wire.Reader) int {
	zigzag := readBelow(r, 1<<40)
	return zigzag>>1 ^ -(zigzag & 1)
}

func readString(r *wire.Reader) []byte { return r.Bytes(r.ULEB()) }

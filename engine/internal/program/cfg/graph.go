// Package cfg divides a function into basic blocks, so that they can be counted and put in another order.
//
// Lifting instructions into another form would be slow, and would need exact knowledge of every one. So a block is
// just a range of the input's bytes, which is later copied as it is. Only its closing jump is left out, to be made
// anew for the block's new place:
//
//	|<------------------ Size ------------------>|
//	|<------- Body ------->|<-JumpSize->|        |
//	  mov ...; cmp ...       jne target   padding
//
// An indirect jump leads to a hub, an empty block with an edge to each possible target. An interpreter with n computed
// gotos and n labels then has 2n edges and not n*n.
//
// Building a graph is also the last check that a function can move, and finds out whether a jump to the new code fits
// at the old entry.
package cfg

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Graph is the control-flow graph of one function, with all its parts.
type Graph struct {
	Func index.FuncID
	// Blocks are in input order, part after part, with the entry first and the hubs last.
	Blocks []Block
	// Edges are grouped by source. A conditional jump's taken edge comes before its other one.
	Edges  []Edge
	Calls  []Call
	Tables []Table
	// Refs are the address fields in the code, in address order.
	Refs []index.Ref
	// DroppedNops are the runs of NOPs in the blocks' bodies that are not copied, in address order.
	DroppedNops []vaddr.InRange
	// Rewrites are the instructions that can't be copied as they are.
	Rewrites arch.Rewrites
	// Exclusive lists the blocks that run between an exclusive load and its store.
	Exclusive []ExclusiveBlock
	Frame     *unwind.Frame
	// Forwarding says whether a jump to the new code fits at the old entry.
	Forwarding Forwarding
	// OldBodyCanRun says that the new code may jump into the old blocks, apart from those near the entry.
	OldBodyCanRun bool

	// parts holds the first block of each part, and then the first hub.
	parts []BlockID
}

// BlockID is a position in Blocks.
type BlockID int32

// Exit stands for any place outside the function.
const Exit BlockID = -1

// Block is a basic block, or a hub: an empty node between indirect jumps and their targets.
// Calls do not end a block.
type Block struct {
	// Size includes any padding after the block.
	Addr vaddr.In
	Size uint32
	// Body is the size without the padding, and without a closing direct jump, which has JumpSize bytes. Dropped is
	// how many bytes of the body are NOPs that are not copied.
	Body, Dropped uint32
	firstEdge     uint32
	Ending        Ending
	Cond          arch.Cond
	JumpSize      uint8
	Flags         BlockFlags
}

// Ending says how a block is left.
type Ending uint8

// The endings. Stop is a return or a trap.
const (
	FallThrough Ending = iota
	Jump
	CondJump
	IndirectJump
	Stop
	Hub
)

// BlockFlags say how else a block is entered, and what it holds.
type BlockFlags uint8

const (
	// LandingPad says that exceptions enter the block.
	LandingPad BlockFlags = 1 << iota
	// Label says that the block's address is used as a value.
	Label
	// HasCall says that the block holds a call.
	HasCall
	// CallsCold says that the block calls a function that is rarely called, such as one that panics.
	CallsCold
	// EndsInNoReturn says that the block ends with a call that is not expected to return, so its edge is never taken.
	EndsInNoReturn
	// Restarts says that the block grows the stack, and then jumps to the function's entry.
	Restarts
)

// End is the address after the block and its padding.
func (b *Block) End() vaddr.In { return vaddr.Add(b.Addr, b.Size) }

// HasNearJump reports whether the block closes with a direct jump that can reach the new code.
func (b *Block) HasNearJump(t *arch.Traits) bool {
	return b.JumpSize >= t.NearJumpSize && (b.Ending == Jump || t.HasNearCondJump)
}

// Has reports whether any of the flags is set.
func (b *Block) Has(flags BlockFlags) bool { return b.Flags&flags != 0 }

// Edge leads from a block to another, or out of the function.
type Edge struct {
	From, To BlockID
	// Addr is the target of a direct edge to Exit.
	Addr vaddr.In
}

// Call is a call, or a jump to another function.
type Call struct {
	Block BlockID
	// Addr is the instruction's.
	Addr vaddr.In
	// Callee is None for an indirect call.
	Callee index.FuncID
	// Edge is the position in Edges of a jump's edge, and -1 for a call.
	Edge int32
}

// Table is a switch's jump table.
type Table struct {
	index.Table
	Hub BlockID
	// Cases has an edge from Hub for each entry of the table's span. Those to Exit are not in Edges.
	Cases []Edge
}

// Out returns the positions in Edges at which the block's edges start and end.
func (g *Graph) Out(id BlockID) (first, end int) {
	if int(id)+1 == len(g.Blocks) {
		return int(g.Blocks[id].firstEdge), len(g.Edges)
	}
	return int(g.Blocks[id].firstEdge), int(g.Blocks[id+1].firstEdge)
}

// Hubs returns the first hub, which is also the number of real blocks.
func (g *Graph) Hubs() BlockID { return g.parts[len(g.parts)-1] }

// LabelHub returns the hub of the computed gotos, or Exit.
func (g *Graph) LabelHub() BlockID {
	last := BlockID(len(g.Blocks) - 1)
	if last < g.Hubs() || len(g.Tables) > 0 && g.Tables[len(g.Tables)-1].Hub == last {
		return Exit
	}
	return last
}

// BlockAt returns the block that holds addr, or Exit.
func (g *Graph) BlockAt(addr vaddr.In) BlockID {
	// The first part may lie anywhere, and the others are in address order.
	for _, run := range [...][2]BlockID{{0, g.parts[1]}, {g.parts[1], g.Hubs()}} {
		blocks := g.Blocks[run[0]:run[1]]
		n := sort.Search(len(blocks), func(n int) bool { return blocks[n].End() > addr })
		if n < len(blocks) && blocks[n].Addr <= addr {
			return run[0] + BlockID(n)
		}
	}
	return Exit
}

// IsSeamless reports whether addr is not the start of the function or of one of its parts.
func (g *Graph) IsSeamless(addr vaddr.In) bool {
	if isOnePart := len(g.parts) == 2; isOnePart {
		return addr != g.Blocks[0].Addr
	}
	_, startsLater := slices.BinarySearchFunc(g.parts[1:len(g.parts)-1], addr, func(first BlockID, addr vaddr.In) int { return cmp.Compare(g.Blocks[first].Addr, addr) })
	return addr != g.Blocks[0].Addr && !startsLater
}

// RefsIn returns the address fields from start up to end.
func (g *Graph) RefsIn(start, end vaddr.In) []index.Ref {
	var finder RefFinder
	return finder.In(g, start, end)
}

// RefFinder is RefsIn for a caller who mostly goes through a graph's code in order. It needs no search for the fields that come next.
type RefFinder struct{ next int }

// In returns the address fields from start up to end.
func (f *RefFinder) In(g *Graph, start, end vaddr.In) []index.Ref {
	refs, first := g.Refs, min(f.next, len(g.Refs))
	if first > 0 && refs[first-1].Site >= start {
		first = sort.Search(first, func(i int) bool { return refs[i].Site >= start })
	}
	for steps := 0; first < len(refs) && refs[first].Site < start; steps++ {
		if first++; steps == maxRefSteps {
			rest := refs[first:]
			first += sort.Search(len(rest), func(i int) bool { return rest[i].Site >= start })
		}
	}
	for f.next = first; f.next < len(refs) && refs[f.next].Site < end; {
		f.next++
	}
	return refs[first:f.next]
}

// maxRefSteps is how many fields are passed one by one before a search is quicker.
const maxRefSteps = 8

// DroppedNopsFrom returns the runs of dropped NOPs that end after addr.
func (g *Graph) DroppedNopsFrom(addr vaddr.In) []vaddr.InRange {
	if len(g.DroppedNops) == 0 {
		return nil
	}
	return g.DroppedNops[sort.Search(len(g.DroppedNops), func(i int) bool { return g.DroppedNops[i].End > addr }):]
}

// Counts is a profile laid over a graph.
type Counts struct {
	Entries uint64
	// Blocks and Edges run parallel to the graph's.
	Blocks, Edges []uint64
	// Indirect holds the known targets of the indirect calls.
	Indirect []CallCount
	// Sampled says that a count of zero does not prove that the code never ran.
	Sampled bool
}

// CallCount says how often the instruction at Addr called a function.
type CallCount struct {
	Addr   vaddr.In
	Callee index.FuncID
	Count  uint64
}

// CallCounts yields the direct and indirect calls that were made.
func (g *Graph) CallCounts(counts *Counts) iter.Seq[CallCount] {
	return func(yield func(CallCount) bool) {
		for _, call := range g.Calls {
			count := counts.Blocks[call.Block]
			if call.Edge >= 0 {
				count = counts.Edges[call.Edge]
			}
			if call.Callee != index.None && count > 0 && !yield(CallCount{call.Addr, call.Callee, count}) {
				return
			}
		}
		slices.Values(counts.Indirect)(yield)
	}
}

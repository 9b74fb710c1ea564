// Package profile is postlink's profile file, and the counts in it.
//
// Addresses change with every build, and a profile should last for many. So it identifies a function
// by its name and by hashes of its code, and stores its whole graph, which lets the counts be
// fitted to the function even after an edit. docs/profiles.md describes the file.
//
// The packages below this one bring counts in and take them to a binary:
//
//	other tools' files --formats--> unbound --ingest--> profile --match--> counts on today's graphs
//
// A function is "bound" once it has hashes and a graph. Package load runs these steps, and package
// infer fills in the counts that ingest and match lack.
package profile

import "github.com/postlink/postlink/engine/internal/base/vaddr"

// Function is the whole control-flow graph of one executed function, with its
// counts. One that was imported without its binary is unbound: it has Records
// or Lines in place of hashes and a graph.
type Function struct {
	// Name is the symbol's name, without any "/N". Where an imported profile
	// knows only the name's GUID, it is that number in decimal.
	Name string
	// Rank tells apart local symbols of one name: it is N for the Nth of them, which is spelled "name/N"
	// as in BOLT. It is 0 for a global.
	Rank uint32
	// File and FileRank are the file and the N of "name/file/N". File may be empty.
	File     string
	FileRank uint32
	// Hash covers the opcodes in order; LooseHash ignores their order.
	Hash, LooseHash uint64
	// Entries counts the calls of the function.
	Entries uint64
	// Sampled says that the counts are estimated from clock samples, not from
	// counted or recorded branches: code with a count of zero may well be warm.
	Sampled bool
	// Blocks are in input order, entry first, with hubs last.
	Blocks []Block
	Edges  []Edge
	Calls  []Call
	// Accesses are the samples of the data that the function touched.
	Accesses []Access
	Records  []Record
	Lines    []Line
}

// Bound reports whether the function has hashes and a graph.
func (f *Function) Bound() bool { return len(f.Blocks) > 0 }

// Total is the sum of the entries and the blocks' counts.
func (f *Function) Total() uint64 {
	total := f.Entries
	for i := range f.Blocks {
		total = Add(total, f.Blocks[i].Count)
	}
	return total
}

// Block is a basic block, or with Size 0 a hub: the node through which
// indirect jumps reach the targets of one dispatch table.
type Block struct {
	// Offset counts as if the function's parts, such as "f" and "f.cold", lay end to end.
	Offset          vaddr.Offset
	Size            uint32
	Hash, LooseHash uint32
	Count           uint64
}

// IsHub reports whether the block is a hub.
func (b *Block) IsHub() bool { return b.Size == 0 }

// Edge is a branch or a fall-through between two of a function's blocks.
type Edge struct {
	From, To uint32
	Count    uint64
}

// Call is a direct, indirect or tail call that was executed.
type Call struct {
	// Block holds the call, Offset bytes from its start.
	Block  uint32
	Offset vaddr.Offset
	// Callee and CalleeRank are the Name and Rank of the function called.
	Callee     string
	CalleeRank uint32
	Count      uint64
}

// Access counts the samples in which one instruction touched one place in a data symbol.
type Access struct {
	// Offset is the instruction's, from the function's start.
	Offset       vaddr.Offset
	Symbol       string
	SymbolRank   uint32
	SymbolOffset uint32
	Count        uint64
}

// Record is a count at offsets from a symbol's start. It means something only
// for the build that it was recorded on.
type Record struct {
	Kind     RecordKind
	From, To vaddr.Offset
	// Target is the symbol that To is in, spelled "name", "name/N" or
	// "name/file/N". It is empty for the function itself.
	Target string
	Count  uint64
}

// Unknown is the Target of a branch that leaves the binary.
const Unknown = "[unknown]"

// UnknownOffset stands for a place in a function that was not recorded.
const UnknownOffset = 1<<32 - 1

// RecordKind says what a Record counts.
type RecordKind uint8

const (
	// Sample counts the clock ticks that fell on the instruction at From.
	Sample RecordKind = iota
	// Branch counts the jumps, calls or fall-throughs from the instruction at From to To.
	Branch
	// Run counts the straight runs from From through the instruction at To.
	Run
	// Exit is like Branch, for tools that give only blocks: From is the start of the block that the branch ends.
	Exit
	// Uses counts calls of Target that were seen on stacks or at source lines. From is inside the call
	// instruction, or 0 if that is not known.
	Uses
	// Heat is roughly the number of instructions that ran, anywhere in the function.
	Heat
	recordKinds
)

// InlineContext is the Context of code that was inlined, from the function with
// the given GUID, at a line of the code whose Context is outer.
func InlineContext(outer uint64, line uint32, callee uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return (outer+uint64(line)+1)*odd ^ callee
}

// Line counts the executions of a source line.
type Line struct {
	// Context is a hash of the inlined calls that lead to the line; 0 for the function's own.
	Context uint64
	// Line counts from the first line of the innermost function.
	Line, Discriminator uint32
	Count               uint64
}

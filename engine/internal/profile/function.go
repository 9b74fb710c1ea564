// Package profile holds execution counts by function name and hash, never by
// address, so that a profile outlives the build that it was recorded on.
package profile

// Function is the whole control-flow graph of one executed function, with its counts.
type Function struct {
	// Name is the symbol's name, without any "/N".
	Name string
	// Rank is 0 for a global, and otherwise the N of "name/N".
	Rank uint32
	// File and FileRank are the file and the N of "name/file/N". File may be empty.
	File     string
	FileRank uint32
	// Hash covers the opcodes in order; LooseHash ignores their order.
	Hash, LooseHash uint64
	// Entries counts the calls of the function.
	Entries uint64
	// Blocks are in input order, entry first, with hubs last.
	Blocks []Block
	Edges  []Edge
	Calls  []Call
}

// Block is a basic block, or with Size 0 a hub: the node through which
// indirect jumps reach the targets of one dispatch table.
type Block struct {
	// Offset runs through the function's ranges laid end to end, the entry's first.
	Offset, Size    uint32
	Hash, LooseHash uint32
	Count           uint64
}

// Edge is a branch or a fall-through between two of a function's blocks.
type Edge struct {
	From, To uint32
	Count    uint64
}

// Call is a direct, indirect or tail call that was executed.
type Call struct {
	// Block holds the call, Offset bytes from its start.
	Block, Offset uint32
	// Callee and CalleeRank are the Name and Rank of the function called.
	Callee     string
	CalleeRank uint32
	Count      uint64
}

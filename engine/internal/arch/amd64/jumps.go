package amd64

import "github.com/postlink/postlink/engine/internal/base/vaddr"

// An indirect jump hides where it goes. If the blocks of a function are to be reordered, each such jump
// must be shown to be one of three things: a switch, whose table we copy; a jump to a label whose
// address was taken (GNU C's computed goto), which we patch; or a tail call through a pointer.
// Any other target was computed from the old layout, and the function must keep that layout.

// RelativeEntrySize is the size of an entry in a table of offsets, as position-independent code has.
const RelativeEntrySize = 4

// Dispatch ties an indirect jump to a switch table that it goes through.
type Dispatch struct {
	// Jump is the jump's address, and Site that of a 32-bit field that holds the address of the table.
	Jump, Site vaddr.In
	Table      vaddr.In
	// EntrySize is 4 for offsets from the table, and 8 for addresses.
	EntrySize uint32
	// Bound is the number of entries that a check before the jump allows, or 0.
	Bound uint32
}

// Context is what the rest of the binary shows about a function. Instructions are given by their position in the listing.
type Context struct {
	// Cases returns the instructions that a switch table at addr leads to, or none for other data.
	// It stops after limit of them, unless that is 0.
	Cases func(addr vaddr.In, entrySize, limit uint32) []int
	// Labels are the instructions whose address is used as a value, and LabelSites the fields in code that take one.
	Labels     []int
	LabelSites []vaddr.In
	// StoredLabels returns the labels in the variable at addr. Unless whole is set, only its first word counts.
	StoredLabels func(addr vaddr.In, whole bool) []int
	// IsWritable reports whether the program may change the data at addr.
	IsWritable func(addr vaddr.In) bool
	// Absolute says that the program has a fixed address, so that a plain number may be an address.
	Absolute bool
}

// Jumps is what was proved about a function's indirect jumps.
type Jumps struct {
	// Dispatches pairs each jump with each table that it may go through. Every field that holds
	// such a table's address for a jump is the Site of at least one.
	Dispatches []Dispatch
	// Computed says that the proof failed: a jump's target is neither a table's entry nor an
	// unchanged pointer, or a table is used for something other than jumping.
	Computed bool
	// LabelArithmetic says that the program may do more with a label than store it and jump to it,
	// as in `goto *(&&first + offsets[i])`.
	LabelArithmetic bool
}

// ProveJumps works out where the function's indirect jumps may go. It tries a quick, local analysis first,
// and analyses the whole function only if that fails.
func (l *Listing) ProveJumps(c *Context) Jumps {
	p := &l.prover
	p.reset(l, c)
	if !p.findTables() {
		return p.result
	}
	p.findBlocks()
	known := p.result
	if len(c.Labels) == 0 {
		p.prove(true)
		if !p.result.Computed {
			return p.result
		}
	}
	p.result = known
	p.prove(false)
	return p.result
}

// NamesTable reports whether the function takes the address of a switch table of its own.
func (l *Listing) NamesTable(c *Context) bool {
	for i := range l.Insts {
		if addr, ok := l.leaTarget(i); ok && len(c.Cases(addr, RelativeEntrySize, 1)) > 0 {
			return true
		}
		if m, _ := l.Insts[i].Memory(l.Code(i)); c.Absolute && m.indexesWords() && len(c.Cases(l.absoluteDisp(i).Target, 8, 1)) > 0 {
			return true
		}
	}
	return false
}

// NamesOwnCode reports whether an immediate equals the address of one of the function's instructions, other than its first.
func (l *Listing) NamesOwnCode() bool {
	for i := range l.Insts {
		if inst := &l.Insts[i]; inst.ImmSize >= 4 && inst.Flow == Next {
			imm := l.absoluteImm(i)
			if position, _ := l.Find(imm.Target); position > 0 && imm.Field != tagged64 {
				return true
			}
		}
	}
	return false
}

// leaTarget returns the address that instruction i loads, if it is a RIP-relative lea.
func (l *Listing) leaTarget(i int) (vaddr.In, bool) {
	inst := &l.Insts[i]
	if !inst.RIPRelative() || !inst.isLea() || !inst.wide() {
		return 0, false
	}
	return l.relativeTarget(i), true
}

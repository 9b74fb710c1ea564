package arch

import (
	"math/bits"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Inst is what the stages know of an instruction.
type Inst struct {
	Addr vaddr.In
	// Target is where a direct branch leads.
	Target vaddr.In
	// Cond is the condition of a CondJump.
	Cond Cond
	Len  uint8
	Flow Flow
	Role Role
}

// End is the address after the instruction.
func (i *Inst) End() vaddr.In { return vaddr.Add(i.Addr, uint32(i.Len)) }

// Stops reports whether execution never goes on with the next instruction.
func (i *Inst) Stops() bool { return i.Flow.Stops() }

// IsNop reports whether the instruction does nothing.
func (i *Inst) IsNop() bool { return i.Role == Nop }

// IsPadding reports whether the instruction is of a kind that stands where execution never gets.
func (i *Inst) IsPadding() bool { return i.Role == Nop || i.Role == Filler || i.Role == Barrier }

// IsBranchMark reports whether an indirect branch may land on the instruction where the processor checks that.
func (i *Inst) IsBranchMark() bool { return i.Role == BranchMark || i.Role == SigningMark }

// Flow says where execution goes after an instruction.
type Flow uint8

// The kinds of control flow.
const (
	Next Flow = iota // includes system calls
	Call
	IndirectCall
	Jump
	CondJump
	IndirectJump
	Return
	Trap
	// OddBranch marks code that is never moved, such as a branch with no long form.
	OddBranch
)

// Stops reports whether execution never goes on with the next instruction.
func (f Flow) Stops() bool { return f == Jump || f == IndirectJump || f == Return || f == Trap }

// IsCall reports whether the flow is that of a direct or an indirect call.
func (f Flow) IsCall() bool { return f == Call || f == IndirectCall }

// Role picks out the instructions that matter to a layout for more than their flow.
type Role uint8

const (
	// Ordinary is any other instruction.
	Ordinary Role = iota
	// Nop does nothing.
	Nop
	// Filler is the trap that stands between functions. The first after a return or an indirect jump stops speculation.
	Filler
	// Barrier stops speculation past the return or indirect jump before it.
	Barrier
	// BranchMark only marks the target of an indirect branch.
	BranchMark
	// SigningMark also signs the return address, and so must run just once for each call.
	SigningMark
	// OpensExclusive is an exclusive load. A store that is ClosesExclusive may fail for ever
	// if it lies far from that, or if other memory is accessed in between.
	OpensExclusive
	// ClosesExclusive is an exclusive store, or gives up the exclusive access.
	ClosesExclusive
)

// Cond is a branch condition. Only its lowest bit means the same in all instruction sets.
type Cond uint16

// Invert returns the condition that holds exactly when c does not.
func (c Cond) Invert() Cond { return c ^ 1 }

// Reg is a general register, numbered as in the encoding.
type Reg uint8

// NoReg is the number after the last register's.
const NoReg Reg = 32

// Or returns r, or other if that is NoReg.
func (r Reg) Or(other Reg) Reg {
	if r == NoReg {
		return other
	}
	return r
}

// RegSet is a set of general registers.
type RegSet uint32

// Has reports whether r is in s. NoReg is in no set.
func (s RegSet) Has(r Reg) bool { return s>>r&1 != 0 }

// First returns the lowest register in the set, or NoReg.
func (s RegSet) First() Reg { return Reg(bits.TrailingZeros32(uint32(s))) }

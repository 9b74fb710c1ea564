package arch

import (
	"iter"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// A program that reads its own code, or subtracts one function's address from another's, breaks when that code moves.
// To find such programs, the index follows each code address from where it is taken. An instruction set supplies the transfer
// function of that analysis: given where the address is, it says where it is after one instruction, and how it was used.

// Follower follows the moves and sums that compilers use for pointers, and loses a value in all else.
type Follower interface {
	// Follow takes a value at path p through at most limit instructions from addr on, up to the first
	// that branches, or that does anything with the value. It reports false if none does.
	Follow(file *elffile.File, addr vaddr.In, p *Path, limit int, step *Step) bool
	// Origin returns where following starts for the field at site: its instruction, and Immediate or Displacement.
	// start is that of the same or an earlier instruction.
	Origin(file *elffile.File, start, site vaddr.In, field Field) (vaddr.In, Reg)
	// ArgumentNumber returns which of a call's arguments a register holds, from 0, or -1.
	ArgumentNumber(r Reg) int
	// IsResult reports whether a return passes the value to the caller.
	IsResult(p Path) bool
	// AfterCall returns where the value is after a call, if it is still known.
	AfterCall(p Path) (Path, bool)
	// PassedSlots appends the paths by which a callee can reach a stack slot from its arguments. before is the code up to the call.
	// It looks back because a compiler may load a structure's address into an argument register first, and store
	// the followed value in the structure afterwards. Going forwards from the store would miss that.
	PassedSlots(before []byte, slot Path, out []Path) []Path
	// FramePointers yields the instructions in code that point a register at a place in the stack frame: the offset of the
	// next instruction, and the register with the place's offset from base.
	FramePointers(code []byte, base Reg) iter.Seq2[int, FramePointer]
	// FrameRegisters returns the stack pointer and the frame pointer.
	FrameRegisters() [2]Reg
	// LoadSize returns how many bytes the first instruction of code may load from a fixed address or through a pointer.
	LoadSize(code []byte) uint32
	// FollowsAnyOffset reports whether Follow fills in Step.Met.
	FollowsAnyOffset() bool
	// ReturnAddress returns the path to a function's return address at its entry.
	ReturnAddress() Path
}

// FramePointer is a register that points into the stack frame.
type FramePointer struct {
	Reg    Reg
	Offset int32
}

// Step is an instruction, and what it does with a followed value. Calls, jumps and returns are left to the caller.
type Step struct {
	// For an indirect branch, Target is the fixed address of the word that it goes through, or 0.
	Inst
	// Load is the instruction that has loaded an indirect branch's target, where the branch can't do that itself.
	Load vaddr.In
	// Count is how many instructions were decoded.
	Count int
	// IsLocal says that a direct branch is too short to lead far.
	IsLocal bool
	// Enters says that an indirect branch leads to the value. Offset is the displacement of an access through it.
	// An instruction set whose scan works out such targets need not set them.
	Enters bool
	Offset int32
	// Copies says that the instruction copies memory, and has its two pointers in the same registers as memcpy.
	Copies bool
	// Stays says that the value is still at its path afterwards, and Paths are where else it may be.
	Stays  bool
	Paths  []Path
	Effect Effect
	// Met holds the offsets that would have fared otherwise than AnyOffset, in any of the instructions. Only the caller clears it.
	Met OffsetSet
	// Stored leads to the value from the memory operand of a store that is StoresGlobally or Escapes. Place is
	// the address of that operand, if the instruction shows it.
	Stored Path
	Place  vaddr.In
}

// Settle takes the value's old path out of Paths, and sets Stays by whether it was there.
// It reports whether the instruction has done anything with the value.
func (s *Step) Settle(old *Path) (matters bool) {
	others := s.Paths[:0]
	for i := range s.Paths {
		if s.Paths[i] != *old {
			others = append(others, s.Paths[i])
		}
	}
	matters = s.Effect != 0 || len(s.Paths) != 1 || len(others) != 0
	s.Stays, s.Paths = len(others) < len(s.Paths), others
	return matters
}

// Skip records that the instruction leaves the value alone.
func (s *Step) Skip() { s.Stays, s.Paths, s.Effect = true, s.Paths[:0], 0 }

// Path says where a followed value is: in Reg, or Depth loads away from it. With a Depth of 1 and
// an offset of 8, the value is the word 8 bytes past Reg. That covers stack slots and fields of structures alike.
type Path struct {
	Reg   Reg
	Depth uint8
	// Displaced says that an offset has been added to the value, so that it points into a function and not at its entry.
	Displaced bool
	// FromGOT says that the value is still a distance from the GOT, as in the large code model. The next addition makes it an address.
	FromGOT bool
	// Stale says that the value has been in a stack slot which a callee may have overwritten.
	Stale bool
	// Age counts the calls since the value was stored in its stack slot.
	Age     uint8
	Offsets [maxDepth]int32
}

const (
	maxDepth = 2
	// MaxAge is the number of calls after which a stack slot is dropped, since a callee may overwrite it unseen. Once its address is taken,
	// other than to index an array, the next call does that.
	// Slots at a frame pointer don't age: that is unoptimized code, which never reuses one for another variable.
	MaxAge = 4
	// LargestOffset is how far a pointer may be from the value. A further one is taken to point to another object.
	LargestOffset = 48
)

// AnyOffset stands for all offsets from a pointer at once. It is so large that no load finds the value, and Step.Met
// shows the offsets for which one might. A table may hold many code addresses, and most code that points at it loads none.
const AnyOffset = 1 << 30

// OffsetSet has a bit for every eight of the offsets from 0 on. It errs towards too many.
type OffsetSet uint32

// AllOffsets is the full set.
const AllOffsets = ^OffsetSet(0)

// Has reports whether an offset may be in the set.
func (s OffsetSet) Has(offset int64) bool { return uint64(offset) >= 32*8 || s>>(offset/8)&1 != 0 }

// Meets returns the offsets from first to last if the path stands for them, and otherwise none.
func (p *Path) Meets(first, last int64) OffsetSet {
	if p.Offsets[0] != AnyOffset || last < 0 {
		return 0
	}
	return AllOffsets << (max(first, 0) / 8) &^ (AllOffsets << (last/8 + 1))
}

// These stand in a Path for what is no general register.
const (
	// Immediate and Displacement say that the value is a field of the instruction itself, which is where following starts.
	Immediate Reg = NoReg + 1 + iota
	Displacement
	// FirstVector is the first vector register, which counts as a pointer to its 16 bytes.
	FirstVector
)

// Behind returns the path to the same value once the content of p.Reg has been stored at an offset from reg.
func (p Path) Behind(reg Reg, offset int64) (Path, bool) {
	behind := p
	behind.Reg, behind.Depth, behind.Age = reg, p.Depth+1, 0
	behind.Offsets[0] = int32(offset)
	copy(behind.Offsets[1:], p.Offsets[:])
	return behind, p.Depth < maxDepth
}

// Loaded returns what is left of the path after its first load.
func (p Path) Loaded() Path {
	rest := p
	rest.Reg, rest.Depth, rest.Age, rest.Offsets = 0, p.Depth-1, 0, [maxDepth]int32{p.Offsets[1]}
	return rest
}

// Effect is a set of the things that an instruction may do with a followed value.
type Effect uint16

// The effects.
const (
	ReadsThrough Effect = 1 << iota
	WritesThrough
	// UsesOffset goes with any other effect on a displaced value, and with a jump to one.
	UsesOffset
	// Subtracts takes the distance to or from another value.
	Subtracts
	Compares
	// Orders goes with a comparison for less or greater.
	Orders
	// OnTheRight goes with a subtraction or comparison whose second operand is the value.
	OnTheRight
	// MaybeStale goes with any other effect if the value has been in a stack slot that a callee may have overwritten.
	MaybeStale
	// StoresGlobally puts the value at the instruction's fixed address.
	StoresGlobally
	// Escapes stores it in some other object, where it is not followed.
	Escapes
)

// On adds to an effect the qualifiers that follow from the value's path.
func (e Effect) On(p Path) Effect {
	if e != 0 && p.Displaced {
		e |= UsesOffset
	}
	if e != 0 && p.Stale {
		e |= MaybeStale
	}
	return e
}

// Package arch says what the stages need to know of an instruction set, so that they know no opcode and no relocation type.
//
// Packages amd64 and arm64 each provide an [Arch], and package machines picks the one for a file. The calls that
// decode are coarse, a function or a run of instructions at a time, so that the loops inside them stay concrete.
package arch

import (
	"iter"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Arch is an instruction set, with its ABI.
type Arch struct {
	Traits
	Relocations
	Patterns
	Follower
	Encoder
	Probes Probing
	// Far is nil if a near branch reaches all of an image.
	Far FarBranches
	// NewDecoder returns a decoder for one goroutine.
	NewDecoder func(*elffile.File) Decoder
}

// Traits are the numbers that differ between instruction sets.
type Traits struct {
	// InstAlign is what the address and the size of every instruction are multiples of.
	InstAlign uint32
	// A near jump or call reaches other functions, and a short jump only the code around it.
	ShortJumpSize, NearJumpSize, NearCondJumpSize, CallSize uint8
	// HasNearCondJump is false if a conditional jump can go far only by skipping an unconditional one.
	HasNearCondJump bool
	// BranchField is the field of a near jump or call, and lies in its last four bytes. BranchReach is how far it leads either way.
	BranchField Field
	BranchReach uint32
	// FarJumpSize is the size of a jump that reaches further than that, if there is one.
	FarJumpSize uint8
	// ForwardingBytes is how many bytes at a function's start the jump to its new code may spoil.
	ForwardingBytes uint32
	// JumpWindow is the size of the blocks whose ends a hot jump should not touch, or 0.
	JumpWindow uint32
	// OperandWindow is the number of bytes, from a relocation's S + A on, among which its field's true target lies.
	OperandWindow uint32
	// DwarfStackPointer and DwarfReturnAddress are DWARF's numbers for that register and that column.
	DwarfStackPointer, DwarfReturnAddress byte
	// AnchorReach is how far from the address of one variable compilers start others of its section, to reach them all from that address.
	AnchorReach uint32
	// InlinedBytePrice weighs a byte of inlined code against the branches that it saves. 1 measured best on x86-64.
	InlinedBytePrice float64
	// PacksLines places hot functions so that they touch the fewest cache lines, and not by aligning their entries.
	PacksLines bool
	// TrapByte fills the room between functions.
	TrapByte byte
}

// LongestInst is the size of the longest instruction of any set.
const LongestInst = 15

// LongestEntryPatch is the most that a mock or a tracer writes over a function's entry: a jump to any 64-bit address, as two whole words.
const LongestEntryPatch = 16

// BranchSite returns where the field starts in the near jump or call that ends at end.
func BranchSite[P vaddr.Offset | vaddr.In](end P) P { return end - 4 }

// Patterns recognizes the short pieces of code that show what a function is for.
type Patterns interface {
	// Decode returns the instruction that starts code and lies at addr.
	Decode(code []byte, addr vaddr.In) (Inst, bool)
	// IsFiller reports whether code holds only what is put between functions: NOPs, traps and zeros.
	IsFiller(code []byte) bool
	// IsCheckedJumpSlot reports whether a function is an entry of a table of jumps. Control-flow integrity makes
	// such tables, and checks a function pointer by testing whether it lies in one. hasChecks reports whether the program's symbols show that it was built so.
	IsCheckedJumpSlot(code []byte, hasChecks func() bool) bool
	// IsTypeHash reports whether a function only holds the hash that kcfi puts before the next one.
	IsTypeHash(code []byte) bool
	// IsTrivialFunction reports whether code runs straight to its return, without using what an argument may point to.
	IsTrivialFunction(code []byte) bool
	// IsJumpThunk reports whether hardened code may jump to the function in place of an indirect jump.
	IsJumpThunk(code []byte, jumpsIndirectly bool) bool
	// StartMayFault reports whether the first instruction of code can raise a signal.
	StartMayFault(code []byte) bool
	// AccessesOnePlace reports whether the first instruction of code is a plain load or store with no index register.
	AccessesOnePlace(code []byte) bool
	// IsAnchor reports whether the code takes addr only for a purpose that the old address still serves, such as to work out where the GOT is.
	IsAnchor(file *elffile.File, addr vaddr.In) bool
	// GOTBase returns the address that code may count distances to its functions and variables from, or 0.
	GOTBase(file *elffile.File) vaddr.In
	// DistancesFrom appends the fields in a range that may hold such a distance, with the addresses that they then stand for.
	DistancesFrom(base vaddr.In, file *elffile.File, r vaddr.InRange, out []Reference) []Reference
	// PossibleRelativeFields yields each place in code where a relative field could be, if code is not decoded
	// or is data, with the two targets that the field may have.
	PossibleRelativeFields(code []byte, addr vaddr.In) iter.Seq2[vaddr.In, [2]vaddr.In]
	// PLTEntryAround returns the start of the PLT entry that has a field at site.
	PLTEntryAround(section *elffile.Section, site vaddr.In) vaddr.In
	// FindSecondArgument returns the offset of the instruction in code that puts an address into a call's second argument.
	FindSecondArgument(code []byte) (offset uint32, ok bool)
	// FusedSize returns the size of the last instruction of code that the processor may fuse with a conditional jump after it.
	FusedSize(code []byte) uint8
	// ScanFrameless reads limit bytes of the code at addr, or up to a return or an indirect jump.
	// It reports false if any instruction needs a frame.
	ScanFrameless(code []byte, addr vaddr.In, limit uint32) (Frameless, bool)
	// ScanPLTEntry reads the PLT entry at addr. It returns the instructions before the entry's jump, and the
	// fields that lead to its GOT slot. It reports false for an entry of a shape that can't be copied.
	ScanPLTEntry(code []byte, addr vaddr.In) (Frameless, []Operand, bool)
}

// Frameless is a run of instructions that need no stack frame, and so work the same when copied into a caller.
type Frameless struct {
	// Start is after any mark of a branch target, which a copy does not need.
	Start, End vaddr.In
	// ExitSize is the size of the plain return or the indirect jump at End, or 0 if there is none.
	ExitSize uint32
	Returns  bool
	// NeedsJumpMark says that where marks are checked, the indirect jump may lead to one that takes no call.
	NeedsJumpMark bool
}

// Encoder writes the few instructions that are not copied.
type Encoder interface {
	// AppendJump appends a jump of a size from Traits. Its distance counts from its start, and must be in reach.
	AppendJump(out []byte, distance int32, size uint8) []byte
	// AppendCondJump is AppendJump for a jump that is taken if c holds.
	AppendCondJump(out []byte, c Cond, distance int32, size uint8) []byte
	// ShortJumpReaches reports whether a short jump can go so far from its start. c counts only for a conditional one.
	ShortJumpReaches(distance int32, isConditional bool, c Cond) bool
	// AppendCall appends a direct call whose target is still to be filled in.
	AppendCall(out []byte) []byte
	// AppendJumpAsCall appends the call that has the operand of jump, which is one indirect jump.
	AppendJumpAsCall(out, jump []byte) []byte
	// AppendNops appends n bytes of NOPs.
	AppendNops(out []byte, n int) []byte
	// SecondArgument returns what replaces the instruction that FindSecondArgument found, so that the argument is target or a little more.
	SecondArgument(addr, target vaddr.Out) []byte
	// WriteBits makes a field that IsBits, which starts data and lies at site, lead to target.
	WriteBits(f Field, data []byte, site, target vaddr.Out)
}

// FarBranches reach all of an image, as a linker's thunks do: through a register that the ABI sets aside for that at every call.
// Each starts with a PairBits field. One that needsNoMark may lead to an instruction that is not marked as a branch target.
type FarBranches interface {
	AppendFarJump(out []byte, needsNoMark bool) []byte
	// AppendCallMark appends a mark that lets indirect calls enter, and does nothing else.
	AppendCallMark(out []byte) []byte
	// FarCall returns the code of a call, whose last instruction is the one that leaves.
	FarCall(needsNoMark bool) []byte
	// ReadsScratch reports whether the code from addr on is seen to read that register before it writes it.
	ReadsScratch(file *elffile.File, addr vaddr.In) bool
	// Checks says whether the file asks that indirect branches lead only to marks, and that returns lead only to their calls.
	// Where it asks for both, no branch needsNoMark.
	Checks(file *elffile.File) (marks, returns bool)
}

// AppendJumpTo fills size bytes at from with a jump to an address, and then traps. The jump is short only if a near one does not fit.
func (a *Arch) AppendJumpTo(out []byte, from, to vaddr.Out, size uint8) []byte {
	end, jumpSize := len(out)+int(size), a.NearJumpSize
	if size < jumpSize {
		jumpSize = a.ShortJumpSize
	}
	out = a.AppendJump(out, int32(to-from), jumpSize)
	for len(out) < end {
		out = append(out, a.TrapByte)
	}
	return out
}

// InstructionAround returns the start of the instruction that holds addr, given the code from an earlier instruction's start on.
func (a *Arch) InstructionAround(code []byte, start, addr vaddr.In) vaddr.In {
	for {
		inst, ok := a.Decode(code, start)
		if !ok || inst.End() > addr {
			return start
		}
		start, code = inst.End(), code[inst.Len:]
	}
}

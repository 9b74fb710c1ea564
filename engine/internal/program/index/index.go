// Package index finds out which functions of a linked binary can move, and what must be patched when they do.
//
// A linker leaves bytes, some symbols, and perhaps relocations. To move a function safely we must know every place
// that holds its address, and that the program relies on nothing else about where it is. A missed reference gives a
// wrong binary, so in any doubt the function stays. The work depends on the binary alone, so an [Index] can be stored
// and used again.
//
// [Build] does four jobs, and the files are named for them:
//
//	funcs_*    divide the code into functions, with their names, parts and hashes
//	refs_*     find the references in code and data, and the jump tables
//	keep_*     decide what must stay, from conventions and tables that we can't update
//	inspect_*  the same for programs that read, patch or measure their own code
//
// A "range" is an element of Funcs: a function, or a part that the compiler split off one, such as f.cold. A function
// can be held back in three ways, each stricter than the one before:
//
//	AddressPinned  its code moves, but pointers keep the old address, where a jump leads to the new code
//	Immovable      its code stays, and its references are patched to follow what moves
//	Unpatchable    no byte of it changes, so what it refers to must keep working at the old address
package index

import (
	"iter"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Index is flat and pointer-free, so that it can be used straight from a mapped file.
type Index struct {
	File *elffile.File
	Arch *arch.Arch
	Facts
	// Spread is not stored. See WithSpread.
	Spread Spread
	// checksMarks and checksReturns are as in arch.FarBranches, and are set along with Spread.
	checksMarks, checksReturns bool
	// Funcs is in address order and covers all code but padding.
	Funcs []Func
	// Refs are the references from code that leave their own range or take an address, in address order.
	Refs []Ref
	// Pointers are the addresses stored in data, dynamic relocations and dynamic symbols, in address order.
	Pointers []Ref
	// Derived are the addresses that code comes by with no field that could be patched, in the order of their sites.
	// The field is Abs32 or Abs64 for a whole one, and Implied for one that is worked out from such. Branches that get to
	// a known function indirectly are here too.
	Derived []Ref
	// Labels are the addresses inside functions that are used as values, in order.
	Labels []vaddr.In
	// Tables is in address order, and Switches in the order of the jumps' addresses.
	Tables   []Table
	Switches []Switch
	Names    []Name
	// NoReturnImports are the PLT entries and GOT slots of the library functions that never return, in order.
	NoReturnImports []vaddr.In

	directory directory
}

// Facts are about the binary as a whole.
type Facts struct {
	Checksum elffile.Checksum
	// ProfilerBound is the instruction that tells gprof's runtime where the code ends, or 0.
	ProfilerBound vaddr.In
	// HasRelocations says that the binary was linked with --emit-relocs.
	HasRelocations bool
	_              [3]byte
}

// FuncID is a position in Funcs.
type FuncID int32

// None is no function.
const None FuncID = -1

// Func is one range of code: a function, a part that the compiler split off one, or unnamed bytes.
type Func struct {
	Addr vaddr.In
	Size uint32
	// Hash covers the opcodes of all parts in order; LooseHash ignores their order.
	Hash, LooseHash uint64
	// Name is a position in Names, or NoName.
	Name uint32
	// Parent is the function that this range was split off, or None. NextPart links a function to its first part, and
	// each part to the next.
	Parent, NextPart FuncID
	// FirstRef is the position in Refs of the range's first reference.
	FirstRef uint32
	Flags    Flags
	// Immovable is why the function can't move, or Movable.
	Immovable Reason
	// PrefixSize is the number of bytes before the entry that must move with the function, such as the NOPs of
	// -fpatchable-function-entry.
	PrefixSize uint8
	_          [2]byte
}

// End is the address after the range.
func (f *Func) End() vaddr.In { return vaddr.Add(f.Addr, f.Size) }

// Range returns the addresses of its bytes.
func (f *Func) Range() vaddr.InRange { return vaddr.Sized(f.Addr, f.Size) }

// Has reports whether any of the flags is set.
func (f *Func) Has(flags Flags) bool { return f.Flags&flags != 0 }

// IsExposed reports whether the program holds the function's address and may do more than call it, such as patch the
// code there or compare it with a fault's address. Every call must then enter at that address: it can't be inlined,
// nor skip the first instructions.
func (f *Func) IsExposed() bool {
	return f.Flags&(AddressTaken|merelyListed) == AddressTaken
}

// IsCalledAtOldEntry reports whether calls must go on entering the old body once the function has moved:
// the program may patch it through its pointer, and calls must meet that patch.
func (f *Func) IsCalledAtOldEntry() bool { return f.Has(AddressPinned) && f.IsExposed() }

// Flags say how a function is used.
type Flags uint32

const (
	// AddressPinned says that the function's address must not change. Its code can still move.
	AddressPinned Flags = 1 << iota
	// BranchPinned says that some branch to the function can't be patched, so its old entry must go on working.
	BranchPinned
	// EnteredNearStart says that other code branches into the first bytes, where the jump to the new code would go.
	EnteredNearStart
	// EnteredInside says that other code may lead into the function, or a part of it, other than at its entry.
	EnteredInside
	// HiddenLabels says that a word with no relocation holds an address inside the function.
	HiddenLabels
	// Unpatchable says that the bytes may not be the instructions they seem to be, and are never patched.
	Unpatchable
	// KeepNops says that another tool patches the function's NOPs.
	KeepNops
	// AddressTaken says that the function's address is used as a value.
	AddressTaken
	// JumpsIndirectly says that the function has an indirect jump.
	JumpsIndirectly

	// The flags from here to Implicit come from a language's [Runtime]. Nothing in ELF shows them.

	// HasPCTables says that the runtime looks up each instruction in tables, which are rewritten with the code.
	// They describe one function at a time, so nothing may be inlined into this one, nor it into another.
	HasPCTables
	// NeedsByteAfter says that the address just past the function's last instruction is looked up too,
	// and must not be the start of another function.
	NeedsByteAfter
	// PointersKnown says that the index has every pointer to the function, even if the binary has no relocations.
	PointersKnown
	// OpaqueAddress says that the program relies on neither the value nor the alignment of the function's address.
	OpaqueAddress
	// JumpsByLabels says that each indirect jump is a tail call, or takes its target from a table of absolute addresses, all of which are in Labels.
	JumpsByLabels
	// DroppableNops says that the function's NOPs need not run, even those between other instructions.
	DroppableNops
	// NoRedZone says that nothing may be stored below the stack pointer.
	NoRedZone
	// ManyChecks says that most branches are run-time checks, whose failure paths the compiler has not set apart.
	ManyChecks
	// Cold says that calls of the function are rare, because it reports a failure or grows the stack.
	Cold
	// Implicit says that the compiler adds the calls of the function by itself, in blocks that hold no statement of the program.
	Implicit

	// merelyListed says that only data holds the function's address, and that the program can do nothing with it but call it.
	merelyListed
	// callsIndirectly is as in arch.Scan.
	callsIndirectly
	// fallsOff says that execution may run past the range's end.
	fallsOff
	// returns says that the range has a return, or a jump that may lead to one.
	returns
	// mayLoadReturnAddress says that the range has a load from where its prologue leaves the return address.
	mayLoadReturnAddress
	// hasPatchSite says that a table of patch sites has an entry for the function.
	hasPatchSite
)

// Ref is a field that holds an address.
type Ref struct {
	// Site is the address of the field, and Target the address that it holds.
	Site, Target vaddr.In
	// Func is the function whose entry Target is. It is None for any other target, even the start of a part.
	Func  FuncID
	Field arch.Field
	Use   Use
	// Fixed says that the field must not be patched, so its target's address must not change.
	Fixed bool
	// Lead is how many bytes of its instruction come before the field, or 0 if decoding did not find it.
	Lead uint8
}

// The field of a pointer in data, and its size.
const (
	pointerField = arch.PointerField
	pointerSize  = arch.PointerSize
)

// Use says what is done with an address.
type Use uint8

const (
	// Call is a direct call.
	Call Use = iota
	// Jump is a direct jump.
	Jump
	// Address is taken as a value, or stored in data.
	Address
	// Read is a load from the address.
	Read
	// Write is a store to the address.
	Write
	// Label is one of Labels, taken as a value or stored in data.
	Label
	// PatchSite tells another tool where it may patch code.
	PatchSite
	// Guess is a field that may or may not be an address, such as a number with no relocation that equals a
	// function's. It is never patched. If it is an offset from an unknown base, Target assumes that it counts from the
	// field.
	Guess
	// Page is the first half of an address that two instructions hold. The reference of the second says what is done with it.
	// If the page serves several addresses, it is itself the Target, and is Fixed.
	Page
	// JumpTable says that Target is a switch's table, which is copied along with the function. Only a graph's
	// references have this use.
	JumpTable
)

// IsBranch reports whether the use is a direct call or jump.
func (u Use) IsBranch() bool { return u <= Jump }

// Table is a switch's jump table.
type Table struct {
	arch.Table
	// No symbol says where a table ends. Entries is the likely number of entries, and MaxEntries an upper bound. A
	// copy of the table has MaxEntries entries, of which only the first Entries are taken for cases.
	Entries, MaxEntries uint32
}

// Switch says that the indirect jump at Jump goes through a table, which the field at Site names.
type Switch struct {
	Jump, Site vaddr.In
	// Table is a position in Tables.
	Table uint32
}

// Parts yields function id and the parts that were split off it.
func (x *Index) Parts(id FuncID) iter.Seq2[FuncID, *Func] {
	return func(yield func(FuncID, *Func) bool) {
		for id != None && yield(id, &x.Funcs[id]) {
			id = x.Funcs[id].NextPart
		}
	}
}

// Owner returns the function that range id is, or is a part of.
func (x *Index) Owner(id FuncID) FuncID {
	if id != None && x.Funcs[id].Parent != None {
		return x.Funcs[id].Parent
	}
	return id
}

// NeverReturns reports whether addr leads to a library function that never returns,
// or is the entry of a function in which no instruction leads back to the caller.
func (x *Index) NeverReturns(addr vaddr.In) bool {
	if x.isNoReturnImport(addr) {
		return true
	}
	id := x.EntryAt(addr)
	for _, part := range x.Parts(id) {
		if part.Has(returns | fallsOff) {
			return false
		}
	}
	return id != None
}

func (x *Index) isNoReturnImport(addr vaddr.In) bool {
	_, found := slices.BinarySearch(x.NoReturnImports, addr)
	return found
}

// Code returns the bytes of a range.
func (x *Index) Code(f *Func) []byte { return x.File.At(f.Addr)[:f.Size] }

// RefsOf returns the references from one range.
func (x *Index) RefsOf(id FuncID) []Ref {
	if int(id)+1 == len(x.Funcs) {
		return x.Refs[x.Funcs[id].FirstRef:]
	}
	return x.Refs[x.Funcs[id].FirstRef:x.Funcs[id+1].FirstRef]
}

// LabelsOf returns the labels in one range.
func (x *Index) LabelsOf(f *Func) []vaddr.In {
	return within(x.Labels, f, func(label *vaddr.In) vaddr.In { return *label })
}

// SwitchesOf returns the switches whose jumps are in one range.
func (x *Index) SwitchesOf(f *Func) []Switch {
	return within(x.Switches, f, func(s *Switch) vaddr.In { return s.Jump })
}

func within[T any](list []T, f *Func, addr func(*T) vaddr.In) []T {
	list = list[sort.Search(len(list), func(i int) bool { return addr(&list[i]) >= f.Addr }):]
	n := 0
	for n < len(list) && addr(&list[n]) < f.End() {
		n++
	}
	return list[:n]
}

// KnowsPointers reports whether relocations show every address that is stored in data. Otherwise any number in data
// may be one.
func (x *Index) KnowsPointers() bool { return x.HasRelocations || x.File.IsPIC() }

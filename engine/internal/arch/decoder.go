package arch

import (
	"math/bits"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Decoder decodes one function of a file at a time, and reuses its memory for the next.
type Decoder interface {
	// Scan makes the one pass over a range that all code gets. Symbols say that the spans in data, which are
	// sorted, hold no instructions. It empties the listing.
	Scan(r vaddr.InRange, data []vaddr.InRange) *Scan

	// Reset empties the listing, and Append decodes one more range into it. That fails unless whole instructions fill the range.
	Reset()
	Append(r vaddr.InRange) bool
	// Find is that of the listing.
	Find(addr vaddr.In) (position int, inside bool)
	// Listing returns what was decoded. The methods below refer to its instructions by their positions.
	Listing() *Listing

	// Hash sums up the instructions from first up to end.
	Hash(first, end int) Hasher
	// ProveJumps works out where the function's indirect jumps may go.
	ProveJumps(c *Context) Jumps
	// NamesTable reports whether a function with no indirect jump takes the address of a switch table of its own.
	NamesTable(c *Context) bool
	// NamesOwnCode reports whether a constant equals the address of one of the function's instructions, other than its first.
	NamesOwnCode() bool
	// AbsoluteJumpTable returns the table of addresses that instruction i jumps through, if it does so as Go's switches do.
	AbsoluteJumpTable(i int) (table vaddr.In, ok bool)
	// AddsEntryTo reports whether the code may add an entry of a table to the table's address, which the field at site holds.
	AddsEntryTo(site vaddr.In) bool
	// EqualityTest reports whether instructions first to end finish by comparing something with a constant
	// and then jumping, with the condition cond, if the two are equal or if they differ.
	EqualityTest(first, end int, cond Cond) (constant int64, jumpsIfEqual, ok bool)
	// Constant returns a number that may be a length: one that instruction i passes as an argument, adds, or
	// compares with. argument is the position of that argument, or -1.
	Constant(i int) (value int64, argument int, ok bool)
	// Rewrites lists the instructions that can't be copied as they are, in the order of the listing. It reports
	// false if one of them can't move at all.
	Rewrites(c RewriteContext) ([]Rewrite, bool)
}

// Scan is what one pass over a range has shown.
type Scan struct {
	// References leave the range or take an address. They are in address order.
	References []Reference
	// Derived are the addresses that instructions put together, load from a constant, or work out from such a one.
	// They are in address order, too. Nothing patches them: they only show what the code reaches.
	Derived []Reference
	Hasher
	// Undecodable says that some bytes are no instruction, and HasOddBranch that an OddBranch comes before any such.
	Undecodable, HasOddBranch bool
	// Returns says that there is a return, or a jump that may lead to one.
	Returns, JumpsIndirectly bool
	// CallsIndirectly says that there is an indirect call. It is needed only where Step.Enters is set.
	CallsIndirectly bool
	// FallsOff says that execution may run past the range's end.
	FallsOff             bool
	MayLoadReturnAddress bool
}

// Reference is an operand that holds an address. Unless its field is relative, it may be a plain number.
type Reference struct {
	Operand
	Purpose Purpose
	// Lead is how many bytes of its instruction come before the field.
	Lead uint8
	// Fixed says that the field can't be made to lead elsewhere.
	Fixed bool
	// OutOfRange says that the number is no address of the image.
	OutOfRange bool
	// IsHalf says that two instructions hold the address: one its page, and this or a later one the rest.
	// Unless IsSealed is set too, the page may have further uses that were not found.
	IsHalf, IsSealed bool
}

// Purpose says what an instruction does with an address.
type Purpose uint8

// The purposes.
const (
	ToCall Purpose = iota
	ToJump
	ToHold
	ToRead
	ToWrite
	// ToHoldPage is the first half of an address. If the page serves several, the target is the page itself, and Fixed is set.
	ToHoldPage
)

// Rewrite is new code for instructions that would not work, or not safely, in another place.
type Rewrite struct {
	Old vaddr.InRange
	// Code starts with Lead added bytes. Then it has a byte for each old one, and then any more that are added.
	Code []byte
	Lead uint8
	// If HasField is set, Code starts with Field, which takes the place of the first field in the old code.
	HasField bool
	Field    Field
}

// Growth returns how many bytes longer the new code is.
func (r *Rewrite) Growth() uint32 { return uint32(len(r.Code)) - r.Old.Size() }

// Rewrites are in address order.
type Rewrites []Rewrite

// In returns those from start up to end.
func (list Rewrites) In(start, end vaddr.In) Rewrites {
	if len(list) == 0 {
		return nil
	}
	return list.search(start, end)
}

func (list Rewrites) search(start, end vaddr.In) Rewrites {
	list = list[sort.Search(len(list), func(i int) bool { return list[i].Old.Start >= start }):]
	return list[:sort.Search(len(list), func(i int) bool { return list[i].Old.Start >= end })]
}

// RewriteContext is what the graph knows of the listed function.
type RewriteContext interface {
	// IsEntered reports whether instruction i is reached other than from the one before.
	IsEntered(i int) bool
	// DropsNops reports whether even the NOPs inside a block may be left out.
	DropsNops() bool
	// FieldAt returns the address field that starts at site.
	FieldAt(site vaddr.In) (Field, bool)
}

// Hasher sums up instructions by their shapes. Profiles store the sums: changing them needs a new profile.HashVersion.
type Hasher struct{ strict, loose uint64 }

const multiplier = 0x9e3779b97f4a7c15

// With takes in one more instruction, by its shape and the kind of its operation. One of shape 0 does not count.
func (h Hasher) With(shape, kind uint32) Hasher {
	strict, loose := bits.RotateLeft64((h.strict^uint64(shape))*multiplier, 29), uint64(kind)*multiplier
	loose = h.loose + (loose ^ loose>>29)
	if shape == 0 {
		strict, loose = h.strict, h.loose
	}
	return Hasher{strict, loose}
}

// Sums returns the hash of the shapes in order, and that of the kinds of operation in any order.
func (h Hasher) Sums() (strict, loose uint64) { return mix(h.strict), h.loose }

// JoinHashes returns the strict hash of a function with one more part.
func JoinHashes(function, part uint64) uint64 { return mix(bits.RotateLeft64(function, 1) ^ part) }

func mix(h uint64) uint64 {
	h = (h ^ h>>32) * multiplier
	return h ^ h>>29
}

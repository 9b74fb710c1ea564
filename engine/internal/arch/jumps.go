package arch

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// An indirect jump hides where it goes. If the blocks of a function are to be reordered, each such jump
// must be shown to be one of three things: a switch, whose table we copy; a jump to a label whose
// address was taken (GNU C's computed goto), which we patch; or a tail call through a pointer.
// Any other target was computed from the old layout, and the function must keep that layout.

// Table says where a switch's jump table is, and how to read it.
type Table struct {
	Addr vaddr.In
	// An entry of PointerSize bytes is an address. A smaller one is a distance from Origin, in units of 1<<Shift bytes.
	Origin           vaddr.In
	EntrySize, Shift uint8
	IsUnsigned       bool
	_                uint8
}

// RelativeEntrySize is the size of an entry in the usual table of offsets, which count from the table.
const RelativeEntrySize = 4

// TableOfOffsets describes such a table.
func TableOfOffsets(addr vaddr.In) Table {
	return Table{Addr: addr, Origin: addr, EntrySize: RelativeEntrySize}
}

// TableOfAddresses describes a table of pointers.
func TableOfAddresses(addr vaddr.In) Table { return Table{Addr: addr, EntrySize: PointerSize} }

// IsAbsolute reports whether the entries are addresses.
func (t *Table) IsAbsolute() bool { return t.EntrySize == PointerSize }

// CountsFromCode reports whether the entries are distances from an instruction. Nearly any bytes then look like entries.
func (t *Table) CountsFromCode() bool { return !t.IsAbsolute() && t.Origin != t.Addr }

// Range returns the addresses of the first n entries.
func (t *Table) Range(n uint32) vaddr.InRange { return vaddr.Sized(t.Addr, n*uint32(t.EntrySize)) }

// Target returns where entry i leads. Data starts with the table.
// It returns 0 for a null entry or one past the data, and vaddr.Limit for an address outside the image.
func (t *Table) Target(data []byte, base vaddr.Base, i uint32) vaddr.In {
	if uint64(i+1)*uint64(t.EntrySize) > uint64(len(data)) {
		return 0
	}
	var distance int64
	switch t.EntrySize {
	case 1:
		distance = int64(data[i])
	case 2:
		distance = int64(binary.LittleEndian.Uint16(data[2*i:]))
	case 4:
		distance = int64(binary.LittleEndian.Uint32(data[4*i:]))
	default:
		return pointerTarget(binary.LittleEndian.Uint64(data[8*i:]), base)
	}
	if unused := 64 - 8*t.EntrySize; !t.IsUnsigned {
		distance = distance << unused >> unused
	}
	// The processor adds 64 bits, so a large distance does not wrap around into the image.
	if distance <<= t.Shift; distance != int64(int32(distance)) {
		return vaddr.Limit
	}
	return vaddr.Add(t.Origin, uint32(distance))
}

func pointerTarget(virtual uint64, base vaddr.Base) vaddr.In {
	if virtual == 0 {
		return 0
	}
	if target, ok := base.In(virtual); ok {
		return target
	}
	return vaddr.Limit
}

// CopiedEntrySize returns the size of an entry in the table's copy, which holds addresses or is a table of offsets.
func (t *Table) CopiedEntrySize() uint32 { return max(uint32(t.EntrySize), RelativeEntrySize) }

// AppendCopiedEntry appends an entry to the copy that starts at start.
func (t *Table) AppendCopiedEntry(out []byte, base vaddr.Base, start, target vaddr.Out) []byte {
	if t.IsAbsolute() {
		return binary.LittleEndian.AppendUint64(out, vaddr.Virtual(base, target))
	}
	return binary.LittleEndian.AppendUint32(out, uint32(target-start))
}

// Dispatch ties an indirect jump to a switch table that it goes through.
type Dispatch struct {
	// Jump is the jump's address, and Site that of the field which must name the table's copy.
	Jump, Site vaddr.In
	Table      Table
	// Bound is the number of entries that a check before the jump allows, or 0.
	Bound uint32
}

// Context is what the rest of the binary shows about a function. Instructions are given by their position in the listing.
type Context struct {
	// Cases returns the instructions that a switch table leads to, or none for other data.
	// It stops after limit of them, unless that is 0.
	Cases func(t Table, limit uint32) []int
	// Labels are the instructions whose address is used as a value, and LabelSites the fields in code that take one.
	Labels     []int
	LabelSites []vaddr.In
	// StoredLabels returns the labels in the variable at addr. Unless whole is set, only its first word counts.
	StoredLabels func(addr vaddr.In, whole bool) []int
	// IsWritable reports whether the program may change the data at addr.
	IsWritable func(addr vaddr.In) bool
	// NeverReturns reports whether a call of addr, or through the GOT slot there, is known not to come back.
	NeverReturns func(addr vaddr.In) bool
	// Absolute says that the program has a fixed address, so that a plain number may be an address.
	Absolute bool
}

// MayHaveHiddenLabels decides about a function that jumps to pointers from memory. Other code may have computed
// those as a label plus a distance, which has no relocation, so all we can go by is which labels have their address taken.
//
// A threaded interpreter takes the address of every handler, and most handlers can be reached in no other way.
// Code that uses distances takes only a few labels to count from. So the function passes if it takes
// at least three labels outside its tables, and more than half of those look like handlers.
func (c *Context) MayHaveHiddenLabels(inTable map[int]bool, hasDirectWayIn func(label int) bool) bool {
	const fewest = 3
	taken, handlers := 0, 0
	for _, i := range c.Labels {
		if inTable[i] {
			continue
		}
		taken++
		if !hasDirectWayIn(i) {
			handlers++
		}
	}
	return taken > 0 && (taken < fewest || 2*handlers <= taken)
}

// Jumps is what was proved about a function's indirect jumps.
type Jumps struct {
	// Dispatches pairs each jump with each table that it may go through. Every field that must
	// name such a table's copy is the Site of at least one.
	Dispatches []Dispatch
	// Computed says that the proof failed: a jump's target is neither a table's entry nor an
	// unchanged pointer, or a table is used for something other than jumping.
	Computed bool
	// LabelArithmetic says that the program may do more with a label than store it and jump to it,
	// as in `goto *(&&first + offsets[i])`.
	LabelArithmetic bool
}

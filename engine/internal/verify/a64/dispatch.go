package a64

import "encoding/binary"

// Dispatch is the three instructions in which a switch works out its target. The first two come in either order.
//
//	ldrb w1, [table, index, uxtw]
//	adr  x2, origin
//	add  x1, x2, w1, sxtb #2
type Dispatch struct {
	Load, Origin, Sum Word
	// LoadAt is the load's position, 0 or 1.
	LoadAt int
}

// DispatchLength is its number of instructions.
const DispatchLength = 3

// ReadDispatch matches the instructions.
func ReadDispatch(first, second, third Word) (d Dispatch, ok bool) {
	if d = (Dispatch{first, second, third, 0}); first.IsADR() {
		d.Load, d.Origin, d.LoadAt = second, first, 1
	}
	a, isAccess := d.Load.Access()
	origin, entry := d.Origin.Rd(), d.Load.Rd()
	switch {
	case !d.Origin.IsADR(), d.Sum&0xffc00000 != 0x8b000000, d.Sum.Rn() != origin, d.Sum.Rm() != entry:
	case !isAccess, !a.Loads, !a.HasIndex, a.IsVector, a.Size > 4, a.Size > 1 && !d.Load.has(12):
	case origin == entry, origin == SP, entry == SP, d.Sum.Rd() == SP:
	case d.LoadAt == 1 && (origin == a.Base || origin == d.Load.Rm()):
	default:
		return d, true
	}
	return d, false
}

// DispatchAt is ReadDispatch for the start of code.
func DispatchAt(code []byte) (Dispatch, bool) {
	return ReadDispatch(At(code), After(code, 1), After(code, 2))
}

// EntrySize returns the size of the table's entries.
func (d *Dispatch) EntrySize() uint32 { return d.Load.accessSize() }

// Distance returns what the instructions add to the origin for entry n of the table that starts data, if data holds that entry.
func (d *Dispatch) Distance(data []byte, n uint32) (distance int64, ok bool) {
	size := d.EntrySize()
	if uint64(len(data)) < uint64(n+1)*uint64(size) {
		return 0, false
	}
	var entry [8]byte
	copy(entry[:size], data[n*size:])
	value := extend(int64(binary.LittleEndian.Uint64(entry[:])), size, d.Load.has(23))
	if d.Load.has(22) { // into the low half of a register
		value = extend(value, 4, false)
	}
	if !d.Sum.has(21) {
		return value << d.Sum.field(15, 10), true
	}
	return extend(value, 1<<d.Sum.field(14, 13), d.Sum.has(15)) << d.Sum.field(12, 10), true
}

func extend(value int64, size uint32, isSigned bool) int64 {
	unused := 64 - 8*size
	if isSigned {
		return value << unused >> unused
	}
	return int64(uint64(value) << unused >> unused)
}

// AddsCopiedEntry reports whether two instructions finish the dispatch with another table, whose address has been put in a
// register: they add its entry of the same index, a signed word, to that address. They change no register that the dispatch keeps.
func (d *Dispatch) AddsCopiedEntry(table Reg, load, sum Word) bool {
	const indexBits = 31<<16 | 7<<13
	entry := load.Rd()
	return orZero(table)|orZero(entry) == orZero(d.Origin.Rd())|orZero(d.Load.Rd()) && table != d.Load.Rm() &&
		load == 0xb8a01800|d.Load&indexBits|Word(table)<<5|Word(entry) &&
		sum == 0x8b000000|Word(entry)<<16|Word(table)<<5|Word(d.Sum.Rd())
}

// Bound returns how many indices get past a `cmp` and a `b.hi` in the instructions that run straight to the dispatch, or 0 if those are not there.
func (d *Dispatch) Bound(before []Word) uint32 {
	const reach, skipIfHigher = 8, 0x54000008
	index := d.Load.Rm()
	for i := len(before) - 1; i > max(len(before)-reach, 0); i-- {
		if compare := before[i-1]; before[i].WithoutDistance() == skipIfHigher && compare&0x7fc0001f == 0x7100001f && compare.Rn() == index {
			return compare.field(21, 10) + 1
		}
		// A b.ls may instead skip a call, which leaves no index behind in a register that it need not keep.
		const skipOneIfNotHigher, firstKept = 0x54000049, 19
		if i >= 2 && before[i].Flow() == Call && before[i-1] == skipOneIfNotHigher && index < firstKept {
			if compare := before[i-2]; compare&0x7fc0001f == 0x7100001f && compare.Rn() == index {
				return compare.field(21, 10) + 1
			}
		}
		if _, writes := before[i].Registers(); writes.Has(index) || before[i].Flow() != Next || before[i] == Nop {
			break
		}
	}
	return 0
}

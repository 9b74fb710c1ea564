// Package sframe makes .sframe describe moved code.
//
// SFrame is a smaller relative of .eh_frame, with which kernels and profilers take backtraces. It has a
// sorted index of functions, and for each a list of rows. A row says from which offset on it holds, and is
// complete in itself. So rows are copied to the new places of their code without being understood.
//
// Versions 1 to 3 are read, and each is written as it came. binutils' include/sframe.h defines them.
package sframe

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

const (
	magic = 0xdee2
	// The rows of both have one form. That of AArch64 also says whether the return address is signed, and its function with which key.
	abiAArch64, abiAMD64 = 2, 3

	// These are flags of the header. With startsFromField, a function's start counts from its own field and not from the section.
	sorted          = 1
	startsFromField = 4

	// These are parts of a function's info byte. The rows of a repeating function, such as the PLT, hold for each block of it.
	offsetSizeMask = 0x0f
	repeating      = 0x10
)

// Table is a parsed .sframe.
type Table struct {
	// header includes the auxiliary one.
	header         []byte
	version, flags byte
	// functions are sorted by start.
	functions []function
	// rows is the input's rows as they are encoded.
	rows []byte
}

type function struct {
	// start is a virtual address.
	start uint64
	size  uint32
	// at is the offset in Table.rows. In version 3 the row count and the attributes come first there.
	at uint32
	attributes
	rows []row
}

// attributes say how a function's rows are to be read.
type attributes struct{ info, info2, blockSize byte }

type row struct {
	offset uint32
	// rule is the rest of the row: an info byte, and the words that it counts.
	rule []byte
}

func entrySize(version byte) int { return [...]int{1: 17, 2: 20, 3: 16}[version] }

// Parse reads a section that lies at a virtual address.
func Parse(data []byte, addr uint64) (*Table, error) {
	r := wire.Reader{Data: data}
	if r.Fixed(2) != magic {
		return nil, errors.New("no SFrame header")
	}
	t := &Table{version: r.Byte(), flags: r.Byte()}
	if abi := r.Byte(); t.version < 1 || t.version > 3 || abi != abiAMD64 && abi != abiAArch64 || t.flags >= 2*startsFromField {
		return nil, fmt.Errorf("unknown SFrame version %d, flags %#x or ABI %d", t.version, t.flags, abi)
	}
	r.Bytes(2)
	auxiliary := r.Byte()
	count, rowCount, rowsSize, indexOffset, rowsOffset := r.U32(), r.U32(), r.U32(), r.U32(), r.U32()
	if r.Bytes(uint64(auxiliary)); r.Err != nil {
		return nil, r.Err
	}
	t.header = data[:r.Pos]
	index, rows := wire.At(data, uint64(r.Pos)+uint64(indexOffset)), wire.At(data, uint64(r.Pos)+uint64(rowsOffset))
	t.rows = rows.Bytes(uint64(rowsSize))
	t.functions = make([]function, index.CheckCount(uint64(count), entrySize(t.version)))
	if err := cmp.Or(index.Err, rows.Err); err != nil {
		return nil, err
	}
	// Functions could share their rows. This keeps the work linear all the same.
	unread := min(rowCount, rowsSize)
	for i := range t.functions {
		if err := t.readFunction(&t.functions[i], &index, addr, &unread); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(t.functions, func(a, b function) int { return cmp.Compare(a.start, b.start) })
	return t, nil
}

func (t *Table) readFunction(f *function, index *wire.Reader, addr uint64, unread *uint32) error {
	f.start = addr
	if t.flags&startsFromField != 0 {
		f.start += uint64(index.Pos)
	}
	if t.version == 3 {
		f.start += index.U64()
	} else {
		f.start += uint64(int32(index.U32()))
	}
	f.size, f.at = index.U32(), index.U32()
	r := wire.At(t.rows, uint64(f.at))
	var count uint32
	switch t.version {
	case 1:
		count, f.info = index.U32(), index.Byte()
	case 2:
		count, f.info, f.blockSize = index.U32(), index.Byte(), index.Byte()
		index.Bytes(2)
	default:
		count, f.info, f.info2, f.blockSize = uint32(r.Fixed(2)), r.Byte(), r.Byte(), r.Byte()
	}
	if count > *unread || f.info&offsetSizeMask > 2 {
		return wire.ErrRange
	}
	*unread -= count
	f.rows = make([]row, count)
	for i := range f.rows {
		offset, start := uint32(r.Fixed(1<<(f.info&offsetSizeMask))), r.Pos
		info := r.Byte()
		words, wordSize := uint64(info>>1&0xf), info>>5&3
		if r.Bytes(words << wordSize); r.Err != nil || wordSize == 3 || i > 0 && offset < f.rows[i-1].offset {
			return cmp.Or(r.Err, wire.ErrRange)
		}
		f.rows[i] = row{offset, t.rows[start:r.Pos]}
	}
	return cmp.Or(index.Err, r.Err)
}

package unwind

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sort"
)

// movedOffset returns where the record at offset lies in the new section.
func (t *Table) movedOffset(offset uint32) uint32 {
	r := t.runs[sort.Search(len(t.runs), func(i int) bool { return t.runs[i].end > offset })]
	return offset - r.start + r.moved
}

// copyRecords copies the input's records to dst, which lies at addr. It leaves
// out terminators, since a reader that walks the section stops at the first.
func (t *Table) copyRecords(dst []byte, addr uint32) error {
	for _, run := range t.runs {
		copy(dst[run.moved:], t.data[run.start:run.end])
		b := rebaser{
			out:   dst,
			shift: int(run.moved) - int(run.start),
			delta: int64(addr+run.moved) - int64(t.addr+run.start),
			pic:   t.image.PIC,
		}
		for offset := run.start; offset < run.end; offset = uint32(len(b.data)) {
			b.reader = t.record(offset)
			if id := uint32(b.number(udata4)); id == 0 {
				index, _ := t.findCIE(offset, 4)
				b.cie(&t.cies[index])
			} else {
				index, _ := t.findCIE(offset, id)
				field := int(offset) + 4 + b.shift
				binary.LittleEndian.PutUint32(dst[field:], uint32(field)-t.movedOffset(t.cies[index].offset))
				b.fde(&t.cies[index])
			}
			if b.err != nil {
				return fmt.Errorf(".eh_frame record at offset %#x can't be moved: %w", offset, b.err)
			}
		}
	}
	return nil
}

// rebaser reads an input record and corrects the pointers in its copy.
type rebaser struct {
	reader
	out   []byte
	shift int   // from a position in the reader to one in out
	delta int64 // from the record's old address to its new one
	pic   bool
}

func (b *rebaser) cie(c *cie) {
	if e := c.personalityEncoding; e != omit {
		b.seek(int64(c.personalityPos))
		b.rebase(e)
		if e.absolute() && c.personality == 0 && e.size() == 8 {
			b.fail(errAbsolute)
		}
	}
	b.seek(int64(len(b.data) - len(c.initial)))
	b.program(c)
}

func (b *rebaser) fde(c *cie) {
	b.rebase(c.codeEncoding)
	b.number(c.codeEncoding)
	if c.augmented {
		size := b.uleb()
		end := int64(b.pos) + int64(size)
		if size > 0 && c.lsdaEncoding != omit {
			b.rebase(c.lsdaEncoding)
		}
		b.seek(end)
	}
	b.program(c)
}

// program corrects the addresses that hand-written CFI can hold: those of
// DW_CFA_set_loc and of the assembler's .cfi_val_encoded_addr.
func (b *rebaser) program(c *cie) {
	if rest := b.data[b.pos:]; bytes.IndexByte(rest, opSetLoc) < 0 && bytes.IndexByte(rest, exprEncodedAddr) < 0 {
		return
	}
	// CFI that we can't read is copied as it is: no unwinder gets past it either.
	for r := b.reader; r.more(); {
		switch in := r.instruction(c); {
		case r.err != nil:
		case in.op == opSetLoc:
			b.seek(int64(r.pos) - in.value)
			b.rebase(c.codeEncoding)
		case in.op == opValExpression && in.value > 2 && r.operand(in)[0] == exprEncodedAddr:
			b.seek(int64(r.pos) - in.value + 1)
			b.rebase(encoding(b.byte()))
		}
	}
}

// rebase reads a pointer, and makes its copy point to the same place.
func (b *rebaser) rebase(e encoding) {
	field := b.pos + b.shift
	value := int64(b.number(e))
	switch {
	case e.absolute() && b.pic:
		b.fail(errAbsolute)
	case b.err != nil, e.base() != pcrel, value == 0:
	case e.size() == 8:
		binary.LittleEndian.PutUint64(b.out[field:], uint64(value-b.delta))
	case e.format() == sdata4:
		binary.LittleEndian.PutUint32(b.out[field:], uint32(value-b.delta))
	default:
		b.fail(e.unsupported())
	}
}

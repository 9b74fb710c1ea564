package unwind

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// newOffset returns where the record at offset lies in the new section.
func (t *Table) newOffset(offset uint32) uint32 {
	r := t.runs[sort.Search(len(t.runs), func(i int) bool { return t.runs[i].end > offset })]
	return offset - r.start + r.newStart
}

// copyRecords copies the input's records to dst, which lies at addr. It leaves out
// terminators (records of length 0): a reader that walks the section would stop there, before the new records.
func (t *Table) copyRecords(dst []byte, addr vaddr.Out, workers parallel.Workers) error {
	const batchSize = 256 << 10
	var batches []run
	for _, rest := range t.runs {
		for rest.start < rest.end {
			batch := rest
			for batch.end = batch.start; batch.end < rest.end && batch.end-batch.start < batchSize; {
				batch.end = uint32(len(t.record(batch.end).Data))
			}
			batches = append(batches, batch)
			rest.start, rest.newStart = batch.end, rest.newStart+batch.end-batch.start
		}
	}
	return workers.Try(len(batches), func(_, i int) error { return t.copyRun(batches[i], dst, addr) })
}

func (t *Table) copyRun(r run, dst []byte, addr vaddr.Out) error {
	copy(dst[r.newStart:], t.data[r.start:r.end])
	b := relocator{
		out:   dst,
		shift: int(r.newStart) - int(r.start),
		delta: int64(vaddr.Add(addr, r.newStart)) - int64(vaddr.Add(t.addr, r.start)),
		pic:   t.image.PIC,
	}
	for offset := r.start; offset < r.end; offset = uint32(len(b.Data)) {
		b.reader = t.record(offset)
		if id := uint32(b.number(udata4)); id == 0 {
			index, _ := t.findCIE(offset, 4)
			b.cie(&t.cies[index])
		} else {
			index, _ := t.findCIE(offset, id)
			field := int(offset) + 4 + b.shift
			binary.LittleEndian.PutUint32(dst[field:], uint32(field)-t.newOffset(t.cies[index].offset))
			b.fde(&t.cies[index])
		}
		if b.Err != nil {
			return fmt.Errorf(".eh_frame record at offset %#x can't be moved: %w", offset, b.Err)
		}
	}
	return nil
}

// relocator reads an input record and corrects the pointers in its copy.
type relocator struct {
	reader
	out   []byte
	shift int   // from a position in the reader to one in out
	delta int64 // from the record's old address to its new one
	pic   bool
}

func (b *relocator) cie(c *cie) {
	if e := c.personalityEncoding; e != omit {
		b.seek(int64(c.personalityPos))
		b.relocate(e)
		if e.absolute() && c.personality == 0 && e.size() == 8 {
			b.Fail(errAbsolute)
		}
	}
	b.seek(int64(len(b.Data) - len(c.initial)))
	b.program(c)
}

func (b *relocator) fde(c *cie) {
	b.relocate(c.codeEncoding)
	b.number(c.codeEncoding)
	if c.augmented {
		size := b.ULEB()
		end := int64(b.Pos) + int64(size)
		if size > 0 && c.lsdaEncoding != omit {
			b.relocate(c.lsdaEncoding)
		}
		b.seek(end)
	}
	b.program(c)
}

// program corrects the addresses that hand-written CFI can hold: those of
// DW_CFA_set_loc and of the assembler's .cfi_val_encoded_addr.
func (b *relocator) program(c *cie) {
	if rest := b.Data[b.Pos:]; bytes.IndexByte(rest, opSetLoc) < 0 && bytes.IndexByte(rest, exprEncodedAddr) < 0 {
		return
	}
	// CFI that we can't read is copied as it is: no unwinder gets past it either.
	for r := b.reader; r.More(); {
		switch in := r.instruction(c); {
		case r.Err != nil:
		case in.op == opSetLoc:
			b.seek(int64(r.Pos) - in.value)
			b.relocate(c.codeEncoding)
		case in.op == opValExpression && in.value > 2 && r.operand(in)[0] == exprEncodedAddr:
			b.seek(int64(r.Pos) - in.value + 1)
			b.relocate(encoding(b.Byte()))
		}
	}
}

// relocate reads a pointer, and makes its copy point to the same place.
func (b *relocator) relocate(e encoding) {
	field := b.Pos + b.shift
	value := int64(b.number(e))
	switch {
	case e.absolute() && b.pic:
		b.Fail(errAbsolute)
	case b.Err != nil, e.origin() != pcrel, value == 0:
	case e.size() == 8:
		binary.LittleEndian.PutUint64(b.out[field:], uint64(value-b.delta))
	case e.format() == sdata4:
		binary.LittleEndian.PutUint32(b.out[field:], uint32(value-b.delta))
	default:
		b.Fail(e.unsupported())
	}
}

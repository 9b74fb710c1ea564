package dwarf

import (
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

const (
	lineExtended = iota
	lineCopy
	lineAdvancePC
	lineAdvanceLine
	lineSetFile
	lineSetColumn
	lineNegateStmt
	lineSetBasicBlock
	lineConstAddPC
	lineFixedAdvancePC
	lineSetPrologueEnd
	lineSetEpilogueBegin

	lineEndSequence      = 1
	lineSetAddress       = 2
	lineSetDiscriminator = 4
)

// position is a place in the source.
type position struct{ file, line, column, discriminator uint32 }

// row is a row of a line table.
type row[P vaddr.Place] struct {
	position
	addr  P
	scope uint32 // the id of the innermost scope that holds the row, or 0
	flags rowFlags
}

type (
	oldRow = row[vaddr.In]
	newRow = row[vaddr.Out]
)

// movedTo returns the row at its output address.
func (r row[P]) movedTo(addr vaddr.Out) newRow { return newRow{r.position, addr, r.scope, r.flags} }

type rowFlags uint8

const (
	isStatement rowFlags = 1 << iota
	startsBlock
	endsPrologue
	beginsEpilogue
)

// lineHeader is what is needed of a line table's header to read and write its program.
type lineHeader struct {
	imageBase  vaddr.Base
	offsetSize int
	// unit is the number of bytes in which the program counts most advances of the address.
	unit                            uint64
	firstFlags                      rowFlags
	lineBase, lineRange, opcodeBase int
	operandCounts                   []byte
}

// readLineHeader reads the table at r, and returns a reader for its program.
func readLineHeader(r *wire.Reader, imageBase vaddr.Base) (h lineHeader, program wire.Reader, err error) {
	h.imageBase = imageBase
	body, offsetSize := readRecord(r)
	version := body.Fixed(2)
	if version == 5 {
		body.Bytes(2)
	}
	headerLength := body.Fixed(offsetSize)
	program = body
	program.Bytes(headerLength)
	h.unit = uint64(body.Byte())
	operations := byte(1)
	if version >= 4 {
		operations = body.Byte()
	}
	if body.Byte() != 0 {
		h.firstFlags = isStatement
	}
	h.offsetSize, h.lineBase, h.lineRange, h.opcodeBase = offsetSize, int(int8(body.Byte())), int(body.Byte()), int(body.Byte())
	h.operandCounts = body.Bytes(uint64(h.opcodeBase - 1))
	switch {
	case body.Err != nil || program.Err != nil:
		err = errCutShort
	case version < 2 || version > 5:
		err = fmt.Errorf("a line table of version %d", version)
	case h.unit == 0 || operations > 1 || h.lineRange == 0 || h.opcodeBase <= lineFixedAdvancePC:
		err = errors.New("a line table for another kind of processor")
	}
	return h, program, err
}

// firstRow returns the state in which each sequence starts.
func (h *lineHeader) firstRow() oldRow {
	return oldRow{position: position{file: 1, line: 1}, flags: h.firstFlags}
}

// readSequence appends the rows of a sequence, and returns the code that it covers. If that
// is not live, the rows' addresses mean nothing.
func (h *lineHeader) readSequence(r *wire.Reader, rows []oldRow) (_ []oldRow, code vaddr.InRange, err error) {
	now, first := h.firstRow(), len(rows)
	var addr, start, last uint64 // virtual: the current address, and those of the first and the last row
	ordered := true
	for r.More() {
		switch op := int(r.Byte()); {
		case op >= h.opcodeBase:
			step := uint8(op - h.opcodeBase)
			addr += h.unit * uint64(step/uint8(h.lineRange))
			now.line += uint32(h.lineBase + int(step%uint8(h.lineRange)))
			fallthrough
		case op == lineCopy:
			if len(rows) == first {
				start = addr
			}
			now.addr, _ = h.imageBase.In(addr)
			ordered, last = ordered && addr >= last, addr
			rows = append(rows, now)
			now.discriminator, now.flags = 0, now.flags&isStatement
		case op == lineExtended:
			operands := wire.Reader{Data: r.Bytes(r.ULEB())}
			switch extended := operands.Byte(); extended {
			case lineEndSequence:
				code = liveRange(h.imageBase, start, addr)
				if isLive(code) && (!ordered || addr < last) {
					return nil, code, errors.New("a line table that runs backwards")
				}
				return rows, code, readError(r)
			case lineSetAddress:
				addr = operands.Fixed(addressSize)
			case lineSetDiscriminator:
				now.discriminator = uint32(operands.ULEB())
			default:
				return nil, code, fmt.Errorf("the extended line opcode %#x", extended)
			}
		case op == lineAdvancePC:
			addr += h.unit * r.ULEB()
		case op == lineAdvanceLine:
			now.line += uint32(r.SLEB())
		case op == lineSetFile:
			now.file = uint32(r.ULEB())
		case op == lineSetColumn:
			now.column = uint32(r.ULEB())
		case op == lineNegateStmt:
			now.flags ^= isStatement
		case op == lineSetBasicBlock:
			now.flags |= startsBlock
		case op == lineConstAddPC:
			addr += h.unit * uint64((255-h.opcodeBase)/h.lineRange)
		case op == lineFixedAdvancePC:
			addr += r.Fixed(2)
		case op == lineSetPrologueEnd:
			now.flags |= endsPrologue
		case op == lineSetEpilogueBegin:
			now.flags |= beginsEpilogue
		default:
			for range h.operandCounts[op-1] {
				r.ULEB()
			}
		}
	}
	return nil, code, errCutShort
}

// lineWriter encodes sequences.
type lineWriter struct {
	lineHeader
	out []byte
	// last is the open sequence's last row. Its address is 0 if none is open.
	last newRow
	// hasDiscriminator says that some row has had a discriminator since the line number last changed.
	hasDiscriminator bool
}

func (w *lineWriter) write(r newRow) {
	out, last := w.out, &w.last
	if last.addr == 0 {
		*last = w.firstRow().movedTo(r.addr)
		out = w.appendAddress(out, r.addr)
	}
	out, units := w.unitsTo(out, r.addr)
	if r.file != last.file {
		out = wire.AppendULEB(append(out, lineSetFile), uint64(r.file))
	}
	if r.column != last.column {
		out = wire.AppendULEB(append(out, lineSetColumn), uint64(r.column))
	}
	if (r.flags^last.flags)&isStatement != 0 {
		out = append(out, lineNegateStmt)
	}
	if r.flags&startsBlock != 0 {
		out = append(out, lineSetBasicBlock)
	}
	if r.flags&endsPrologue != 0 {
		out = append(out, lineSetPrologueEnd)
	}
	if r.flags&beginsEpilogue != 0 {
		out = append(out, lineSetEpilogueBegin)
	}
	if r.discriminator != 0 {
		out = wire.AppendULEB(append(out, lineExtended, byte(1+wire.ULEBSize(uint64(r.discriminator))), lineSetDiscriminator), uint64(r.discriminator))
	}
	w.hasDiscriminator = r.discriminator != 0 || w.hasDiscriminator && r.line == last.line
	lines := int(r.line) - int(last.line)
	// A special opcode advances the line and the address and adds a row, all in one byte.
	isSpecial := func() bool {
		return lines >= w.lineBase && lines < w.lineBase+w.lineRange && w.opcodeBase+lines-w.lineBase <= 255
	}
	if !isSpecial() {
		out, lines = wire.AppendSLEB(append(out, lineAdvanceLine), int64(lines)), 0
	}
	if !isSpecial() || w.opcodeBase+lines-w.lineBase+units*w.lineRange > 255 {
		out, units = wire.AppendULEB(append(out, lineAdvancePC), uint64(units)), 0
	}
	op := byte(lineCopy)
	if isSpecial() {
		op = byte(w.opcodeBase + lines - w.lineBase + units*w.lineRange)
	}
	w.out, w.last = append(out, op), r
}

func (w *lineWriter) appendAddress(out []byte, addr vaddr.Out) []byte {
	return wire.AppendFixed(append(out, lineExtended, 1+addressSize, lineSetAddress), addressSize, vaddr.Virtual(w.imageBase, addr))
}

// unitsTo returns how far the address must advance from the last row's. If that is no whole number of units, it sets the address instead.
func (w *lineWriter) unitsTo(out []byte, addr vaddr.Out) (_ []byte, units int) {
	distance, unit := uint32(addr-w.last.addr), uint32(w.unit)
	if distance%unit != 0 {
		return w.appendAddress(out, addr), 0
	}
	return out, int(distance / unit)
}

// wouldHide reports whether gdb would ignore r as the next row. It merges the rows of a line that has discriminators.
func (w *lineWriter) wouldHide(r newRow) bool {
	return r.line == w.last.line && r.addr != w.last.addr && (w.hasDiscriminator || r.discriminator != 0)
}

// end closes the open sequence, if there is one.
func (w *lineWriter) end(addr vaddr.Out) {
	if w.last.addr != 0 {
		out, units := w.unitsTo(w.out, addr)
		w.out = append(wire.AppendULEB(append(out, lineAdvancePC), uint64(units)), lineExtended, 1, lineEndSequence)
		w.last.addr = 0
	}
}

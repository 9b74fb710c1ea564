package dwarf

import (
	"errors"
	"fmt"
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
type row struct {
	position
	addr  uint32
	scope uint32
	flags rowFlags
}

type rowFlags uint8

const (
	isStatement rowFlags = 1 << iota
	startsBlock
	endsPrologue
	beginsEpilogue
)

// lineHeader is what is needed of a line table's header to read and write its program.
type lineHeader struct {
	offsetSize                      int
	firstFlags                      rowFlags
	lineBase, lineRange, opcodeBase int
	operandCounts                   []byte
}

// readLineHeader reads the table at r, and returns a reader for its program.
func readLineHeader(r *reader) (h lineHeader, program reader, err error) {
	body, offsetSize := r.record()
	version := body.fixed(2)
	if version == 5 {
		body.bytes(2)
	}
	headerLength := body.fixed(offsetSize)
	program = body
	program.bytes(headerLength)
	instructionSize, operations := body.byte(), byte(1)
	if version >= 4 {
		operations = body.byte()
	}
	if body.byte() != 0 {
		h.firstFlags = isStatement
	}
	h.offsetSize, h.lineBase, h.lineRange, h.opcodeBase = offsetSize, int(int8(body.byte())), int(body.byte()), int(body.byte())
	h.operandCounts = body.bytes(uint64(h.opcodeBase - 1))
	switch {
	case body.bad || program.bad:
		err = errCutShort
	case version < 2 || version > 5:
		err = fmt.Errorf("a line table of version %d", version)
	case instructionSize != 1 || operations > 1 || h.lineRange == 0 || h.opcodeBase <= lineFixedAdvancePC:
		err = errors.New("a line table for another kind of processor")
	}
	return h, program, err
}

func (h *lineHeader) firstRow() row {
	return row{position: position{file: 1, line: 1}, flags: h.firstFlags}
}

// readSequence appends the rows of a sequence, and returns the code that it covers. That is not live if it has no order.
func (h *lineHeader) readSequence(r *reader, rows []row) (_ []row, code interval, err error) {
	now, first := h.firstRow(), len(rows)
	var addr uint64
	ordered := true
	for r.more() {
		switch op := int(r.byte()); {
		case op >= h.opcodeBase:
			step := uint8(op - h.opcodeBase)
			addr += uint64(step / uint8(h.lineRange))
			now.line += uint32(h.lineBase + int(step%uint8(h.lineRange)))
			fallthrough
		case op == lineCopy:
			if len(rows) == first {
				code.start = addr
			}
			now.addr, ordered, code.end = uint32(addr), ordered && addr >= code.end, addr
			rows = append(rows, now)
			now.discriminator, now.flags = 0, now.flags&isStatement
		case op == lineExtended:
			operands := reader{data: r.bytes(r.uleb())}
			switch extended := operands.byte(); extended {
			case lineEndSequence:
				if ordered, code.end = ordered && addr >= code.end, addr; !ordered && code.isLive() {
					return nil, code, errors.New("a line table that runs backwards")
				}
				return rows, code, r.err()
			case lineSetAddress:
				addr = operands.fixed(addressSize)
			case lineSetDiscriminator:
				now.discriminator = uint32(operands.uleb())
			default:
				return nil, code, fmt.Errorf("the extended line opcode %#x", extended)
			}
		case op == lineAdvancePC:
			addr += r.uleb()
		case op == lineAdvanceLine:
			now.line += uint32(r.sleb())
		case op == lineSetFile:
			now.file = uint32(r.uleb())
		case op == lineSetColumn:
			now.column = uint32(r.uleb())
		case op == lineNegateStmt:
			now.flags ^= isStatement
		case op == lineSetBasicBlock:
			now.flags |= startsBlock
		case op == lineConstAddPC:
			addr += uint64((255 - h.opcodeBase) / h.lineRange)
		case op == lineFixedAdvancePC:
			addr += r.fixed(2)
		case op == lineSetPrologueEnd:
			now.flags |= endsPrologue
		case op == lineSetEpilogueBegin:
			now.flags |= beginsEpilogue
		default:
			for range h.operandCounts[op-1] {
				r.uleb()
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
	last row
	// hasDiscriminator says that one of the rows had one since the line changed.
	hasDiscriminator bool
}

func (w *lineWriter) write(r row) {
	out, last := w.out, &w.last
	if last.addr == 0 {
		*last = w.firstRow()
		last.addr = r.addr
		out = appendFixed(append(out, lineExtended, 1+addressSize, lineSetAddress), addressSize, uint64(r.addr))
	}
	if r.file != last.file {
		out = appendULEB(append(out, lineSetFile), uint64(r.file))
	}
	if r.column != last.column {
		out = appendULEB(append(out, lineSetColumn), uint64(r.column))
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
		out = appendULEB(append(out, lineExtended, byte(1+ulebSize(uint64(r.discriminator))), lineSetDiscriminator), uint64(r.discriminator))
	}
	w.hasDiscriminator = r.discriminator != 0 || w.hasDiscriminator && r.line == last.line
	lines, bytes := int(r.line)-int(last.line), int(r.addr-last.addr)
	isSpecial := func() bool {
		return lines >= w.lineBase && lines < w.lineBase+w.lineRange && w.opcodeBase+lines-w.lineBase <= 255
	}
	if !isSpecial() {
		out, lines = appendSLEB(append(out, lineAdvanceLine), int64(lines)), 0
	}
	if !isSpecial() || w.opcodeBase+lines-w.lineBase+bytes*w.lineRange > 255 {
		out, bytes = appendULEB(append(out, lineAdvancePC), uint64(bytes)), 0
	}
	op := byte(lineCopy)
	if isSpecial() {
		op = byte(w.opcodeBase + lines - w.lineBase + bytes*w.lineRange)
	}
	w.out, w.last = append(out, op), r
}

// wouldHide reports whether gdb would ignore r as the next row. It merges the rows of a line that has discriminators.
func (w *lineWriter) wouldHide(r row) bool {
	return r.line == w.last.line && r.addr != w.last.addr && (w.hasDiscriminator || r.discriminator != 0)
}

// end closes the open sequence, if there is one.
func (w *lineWriter) end(addr uint32) {
	if w.last.addr != 0 {
		w.out = append(appendULEB(append(w.out, lineAdvancePC), uint64(addr-w.last.addr)), lineExtended, 1, lineEndSequence)
		w.last.addr = 0
	}
}

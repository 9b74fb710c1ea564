package unwind

import (
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// On AArch64, a forwarding jump and its landing pad may replace the signing of the return address and the
// next instruction. The address is then not signed at the jump, so the FDE must say so one instruction later:
//
//	advance 4; negate_ra_state; advance n    becomes    advance 8; negate_ra_state; advance n-4
//
// That takes the same bytes, and the rules for the rest of the old body stay as they are.

// delaySigning returns that change to the first word of an FDE's program. It has an Addr of 0 if none is needed.
func (t *Table) delaySigning(entry vaddr.In) (change Field, ok bool) {
	const instSize, advance, operand, negate = 4, 0x40, 0x3f, 0x2d
	fdes := t.Overlapping(entry, entry+2*instSize)
	if len(fdes) != 1 || fdes[0].Start != entry {
		return change, len(fdes) == 0
	}
	record, unit := t.record(fdes[0].Offset), t.cies[fdes[0].cie].codeAlign
	program := record.Data[fdes[0].program:]
	distance := func(op byte) int64 {
		if op&^operand != advance {
			return 0
		}
		return int64(op&operand) * unit
	}
	if len(program) < 4 || distance(program[0]) != instSize || program[1] != negate || distance(program[2]) < instSize {
		return change, len(program) > 0 && distance(program[0]) >= 2*instSize || !slices.ContainsFunc(program, func(op byte) bool { return op != 0 })
	}
	step := program[0] & operand
	word := []byte{program[0] + step, negate, program[2] - step, program[3]}
	return Field{vaddr.Add(t.addr, fdes[0].program), binary.LittleEndian.Uint32(word)}, true
}

// MayDelaySigning reports whether the rules at a function's entry hold for its second instruction too, or can be made to.
func (t *Table) MayDelaySigning(entry vaddr.In) bool {
	_, ok := t.delaySigning(entry)
	return ok
}

// WithSigningDelayed is like Shortened, for entries of which MayDelaySigning is true.
func (t *Table) WithSigningDelayed(entries []vaddr.In) (*Table, []Field) {
	if len(entries) == 0 {
		return t, nil
	}
	delayed := t.clone()
	var fields []Field
	for _, entry := range entries {
		if change, _ := t.delaySigning(entry); change.Addr != 0 {
			binary.LittleEndian.PutUint32(delayed.data[change.Addr-t.addr:], change.Value)
			fields = append(fields, change)
		}
	}
	return delayed, fields
}

package amd64

import (
	"bytes"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// A signal may arrive in the middle of a probe, and its handler may unwind the stack. This file says
// how a probe moves the stack pointer, so that the unwind tables can describe each of its instructions.

// DWARF's numbers for the registers that probes change (psABI 3.6.2).
const (
	dwarfRAX = 0
	dwarfRCX = 2
)

// NothingSaved is the StackStep.Saved of a probe that has changed no register but the stack pointer.
const NothingSaved = -1

// StackStep says how a probe has changed the machine's state, from Offset up to its next step.
type StackStep struct {
	Offset vaddr.Offset
	// Depth is how far the stack pointer lies below its value before the probe. It is 0 in the last step.
	Depth uint8
	// Saved is the DWARF number of a register whose value lies at the top of the stack, or NothingSaved.
	Saved int8
}

// AppendStackSteps appends the steps of the probe made of code, which starts at offset.
// A probe that leaves the stack alone has none.
func AppendStackSteps(steps []StackStep, code []byte, offset vaddr.Offset) []StackStep {
	const word, pushSize, fieldSize = 8, 1, 4
	if bytes.HasPrefix(code, []byte(pushRAX)) {
		return append(steps, StackStep{offset + pushSize, word, dwarfRAX}, StackStep{vaddr.Add(offset, uint32(len(code))), 0, NothingSaved})
	}
	if bytes.HasPrefix(code, []byte(detourStart)) {
		popped := offset + vaddr.Offset(len(detourStart)+fieldSize+len(popRAX))
		return append(steps, StackStep{offset + DetourEntry, word, dwarfRAX}, StackStep{popped, 0, NothingSaved})
	}
	if !bytes.HasPrefix(code, []byte(probeSkipRedZone)) {
		return steps
	}
	skipped, end := offset+vaddr.Offset(len(probeSkipRedZone)), vaddr.Add(offset, uint32(len(code)))
	steps = append(steps, StackStep{skipped, redZone, NothingSaved})
	switch {
	case bytes.HasPrefix(code[len(probeSkipRedZone):], []byte(probeLoadWord)):
		steps = append(steps, StackStep{skipped + pushSize, redZone + word, dwarfRCX})
	case bytes.HasSuffix(code, []byte(probeUnskipRedZone)):
		steps = append(steps,
			StackStep{skipped + pushSize, redZone + word, dwarfRAX},
			StackStep{end - vaddr.Offset(len(probeUnskipRedZone)), redZone, NothingSaved})
	default:
		targetPushed := end - vaddr.Offset(len(probeLoadWord)+fieldSize+len(probeCall)+fieldSize)
		steps = append(steps,
			StackStep{targetPushed, redZone + word, NothingSaved},
			StackStep{targetPushed + pushSize, redZone + 2*word, dwarfRCX})
	}
	return append(steps, StackStep{end, 0, NothingSaved})
}

package amd64

import (
	"bytes"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// This file says how a probe moves the stack pointer, so that the unwind tables can describe each of its instructions.

// DWARF's numbers for the registers that probes save (psABI 3.6.2).
const dwarfRAX, dwarfRCX, nothing = "\x00", "\x02", ""

func step(offset vaddr.Offset, depth uint8, saved string) arch.StackStep {
	return arch.StackStep{Offset: offset, Depth: depth, Saved: saved}
}

func (prober) AppendStackSteps(steps []arch.StackStep, code []byte, offset vaddr.Offset) []arch.StackStep {
	const word, pushSize, fieldSize = 8, 1, 4
	if bytes.HasPrefix(code, []byte(pushRAX)) {
		return append(steps, step(offset+pushSize, word, dwarfRAX), step(vaddr.Add(offset, uint32(len(code))), 0, nothing))
	}
	if bytes.HasPrefix(code, []byte(detourStart)) {
		popped := offset + vaddr.Offset(len(detourStart)+fieldSize+len(popRAX))
		if bytes.HasSuffix(code, []byte(jumpDetourEnd)) {
			trap := vaddr.Add(offset, uint32(len(code)-len(jumpDetourEnd)))
			return append(steps, step(offset+detourEntry, redZone+word, dwarfRAX), step(popped, redZone, nothing), step(trap, 0, nothing))
		}
		return append(steps, step(offset+detourEntry, word, dwarfRAX), step(popped, 0, nothing))
	}
	if !bytes.HasPrefix(code, []byte(probeSkipRedZone)) {
		return steps
	}
	skipped, end := offset+vaddr.Offset(len(probeSkipRedZone)), vaddr.Add(offset, uint32(len(code)))
	steps = append(steps, step(skipped, redZone, nothing))
	switch {
	case bytes.HasPrefix(code[len(probeSkipRedZone):], []byte(probeLoadWord)):
		steps = append(steps, step(skipped+pushSize, redZone+word, dwarfRCX))
	case bytes.HasSuffix(code, []byte(probeUnskipRedZone)):
		steps = append(steps,
			step(skipped+pushSize, redZone+word, dwarfRAX),
			step(end-vaddr.Offset(len(probeUnskipRedZone)), redZone, nothing))
	default:
		targetPushed := end - vaddr.Offset(len(probeLoadWord)+fieldSize+len(probeCall)+fieldSize)
		steps = append(steps,
			step(targetPushed, redZone+word, nothing),
			step(targetPushed+pushSize, redZone+2*word, dwarfRCX))
	}
	return append(steps, step(end, 0, nothing))
}

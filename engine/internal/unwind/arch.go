package unwind

import "github.com/postlink/postlink/engine/internal/arch/amd64"

// ProbeStep says how a probe has changed the stack pointer and the registers at some point in its code.
type ProbeStep = amd64.StackStep

// DWARF's numbers for the registers that have a role in unwinding.
const (
	stackPointer  = amd64.DwarfStackPointer
	framePointer  = amd64.DwarfFramePointer
	returnAddress = amd64.DwarfReturnAddress
)

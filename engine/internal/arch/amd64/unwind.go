package amd64

// DWARF's numbers for the registers that have a role in unwinding (psABI 3.6.2).
const (
	DwarfFramePointer = 6
	DwarfStackPointer = 7
	// DwarfReturnAddress is the column of the unwind rules that says where the return address is.
	DwarfReturnAddress = 16
)

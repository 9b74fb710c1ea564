package amd64

// DWARF's numbers for the registers that have a role in unwinding (psABI 3.6.2).
const (
	DwarfFramePointer = 6
	DwarfStackPointer = 7
	// DwarfReturnAddress is the column of the unwind rules that says where the return address is.
	DwarfReturnAddress = 16
)

// SavedRegister returns the DWARF number of the register whose own value lies at the top of the stack, if there is one.
func (s StackStep) SavedRegister() (reg uint32, ok bool) {
	return uint32(s.Saved), s.Saved != NothingSaved
}

// Changes reports whether the register with that DWARF number may hold another value than before the probe.
func (s StackStep) Changes(reg uint32) bool {
	saved, ok := s.SavedRegister()
	return reg == DwarfStackPointer || ok && reg == saved
}

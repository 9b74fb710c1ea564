package index

// Reason is why a function stays where it is. The values are stored in index files.
type Reason uint8

// The reasons, which the table below explains. Those from Skipped on are found after indexing, and are never stored.
const (
	Movable Reason = iota
	Unnamed
	NoSize
	SeveralEntries
	OutsideText
	BytesInspected
	Undecodable
	ShortOnlyBranch
	DataInCode
	InnerAddress
	ComputedJump
	LabelArithmetic
	UnsupportedRelocation
	InUnknownTable
	UsesReturnAddress
	TextEndCompared
	AddressCompared
	NoPCTables
	SpecialToRuntime
	Profiled
	Skipped
	UnknownTargets
	SplitInstruction
	UnsupportedUnwind
	NoRoomForJump
	OutOfReach
	ShortOnlyOperand
	reasonCount
)

var reasons = [reasonCount]struct{ why, fix string }{
	Movable:               {"movable", ""},
	Unnamed:               {"no symbol", "link without -x or --discard-all"},
	NoSize:                {"no size", "give the symbol a .size"},
	SeveralEntries:        {"several entries", ""},
	OutsideText:           {"outside .text", "put it in .text, unless the program finds it by its section"},
	BytesInspected:        {"the program reads, patches or measures its bytes", ""},
	Undecodable:           {"bytes that are no instructions", "move the data out of the function"},
	ShortOnlyBranch:       {"a branch with no long form", ""},
	DataInCode:            {"read as data", "move the data out of the function"},
	InnerAddress:          {"an address inside it is taken", ""},
	ComputedJump:          {"a computed jump with no provable table", ""},
	LabelArithmetic:       {"arithmetic on label addresses", "if it adds distances to labels, use a table of their addresses"},
	UnsupportedRelocation: {"a relocation that can't follow it", "build it with the small code model and -fPIC"},
	InUnknownTable:        {"listed in a table that can't follow it", ""},
	UsesReturnAddress:     {"uses its return address", ""},
	TextEndCompared:       {"the program compares addresses with the end of its code or image", "have it ask dl_iterate_phdr for its code instead"},
	AddressCompared:       {"the program compares addresses with its place", ""},
	NoPCTables:            {"assembly or C among the runtime's code", ""},
	SpecialToRuntime:      {"special to the runtime", ""},
	Profiled:              {"gprof depends on its place", ""},
	Skipped:               {"skipped on request", "drop it from --skip-funcs"},
	UnknownTargets:        {"an indirect jump with unknown targets", "link with -Wl,--emit-relocs"},
	SplitInstruction:      {"a branch into the middle of an instruction", ""},
	UnsupportedUnwind:     {"unwind tables that can't follow it", ""},
	OutOfReach:            {"a branch that can't be made to reach from the new code", "allocate the largest arrays at run time"},
	ShortOnlyOperand:      {"an instruction that reaches only nearby and has no other form", ""},
	NoRoomForJump:         {"its callers need its old entry, where no jump fits", ""},
}

func (r Reason) String() string { return reasons[r%reasonCount].why }

// Fix says what would let the function move, if anything simple would.
func (r Reason) Fix() string { return reasons[r%reasonCount].fix }

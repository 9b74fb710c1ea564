package index

// Reason is why a function stays where it is. The values are stored in index files.
type Reason uint8

// The reasons. Those from Skipped on are found after indexing.
const (
	Movable Reason = iota
	Unnamed
	NoSize
	Overlap
	OwnSection
	Frozen
	Undecodable
	OddBranch
	DataInCode
	InnerAddress
	ComputedJump
	LabelArithmetic
	OddRelocation
	Tabulated
	ReturnTrick
	TextEnd
	AddressCompared
	Unmanaged
	SpecialToRuntime
	Skipped
	UnknownTargets
	SplitInstruction
	OddUnwind
	TwoCopies
	NoRoom
	reasonCount
)

var reasons = [reasonCount]struct{ why, fix string }{
	Movable:          {"movable", ""},
	Unnamed:          {"no symbol", "link without -x or --discard-all"},
	NoSize:           {"no size", "give the symbol a .size"},
	Overlap:          {"several entries", ""},
	OwnSection:       {"outside .text", "put it in .text, unless the program finds it by its section"},
	Frozen:           {"the program reads, patches or measures its bytes", ""},
	Undecodable:      {"bytes that are no instructions", "move the data out of the function"},
	OddBranch:        {"a branch with no long form", ""},
	DataInCode:       {"read as data", "move the data out of the function"},
	InnerAddress:     {"an address inside it is taken", ""},
	ComputedJump:     {"a computed jump with no provable table", ""},
	LabelArithmetic:  {"arithmetic on label addresses", "if it adds distances to labels, use a table of their addresses"},
	OddRelocation:    {"a relocation that can't follow it", "build it with the small code model and -fPIC"},
	Tabulated:        {"listed in a table that can't follow it", ""},
	ReturnTrick:      {"uses its return address", ""},
	TextEnd:          {"the program compares addresses with the end of its code or image", "have it ask dl_iterate_phdr for its code instead"},
	AddressCompared:  {"the program compares addresses with its place", ""},
	Unmanaged:        {"assembly or C among the runtime's code", ""},
	SpecialToRuntime: {"special to the runtime", ""},
	Skipped:          {"skipped on request", "drop it from --skip-funcs"},
	UnknownTargets:   {"an indirect jump with unknown targets", "link with -Wl,--emit-relocs"},
	SplitInstruction: {"a branch into the middle of an instruction", ""},
	OddUnwind:        {"unwind tables that can't follow it", ""},
	TwoCopies:        {"its old code would still run, unknown to debuggers", "build without debug information"},
	NoRoom:           {"its callers need its old entry, where no jump fits", ""},
}

func (r Reason) String() string { return reasons[r%reasonCount].why }

// Fix says what would let the function move, if anything simple would.
func (r Reason) Fix() string { return reasons[r%reasonCount].fix }

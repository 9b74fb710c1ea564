package engine

// Report says what Optimize did.
type Report struct {
	// Binary is the input's file name, without its folder.
	Binary string `json:"binary"`
	// Base is the virtual address that those of the heat maps count from. It is 0 unless the binary is linked above 2 GiB.
	Base uint64 `json:"base,omitempty"`
	// Executed counts the functions that the profile saw run, and Moved those of them that were laid out again.
	Executed int `json:"executed"`
	Moved    int `json:"moved"`
	// Share is the part of the executed code that was laid out again, from 0 to 1. Training gives a
	// function that stays no counters, so its part is estimated from the calls into it and out of it.
	Share float64 `json:"share"`
	// Uncounted is how many functions stay because the program looks at its own code, and may have run
	// without the profile showing it. Share knows nothing of them. Notes gives their reasons.
	Uncounted int `json:"uncounted"`
	// Left lists the executed functions that stay in place, the most called first.
	Left []LeftFunction `json:"left"`
	// Inlined lists the functions that were inlined, the most called first.
	Inlined []InlinedFunction `json:"inlined"`
	// PLTSites counts the calls of imported functions that now go straight through the GOT.
	PLTSites int `json:"pltSites"`
	// TakenBranches counts direct jumps in the moved functions. HotPages counts the 4 KiB pages that hold their executed code.
	TakenBranches Change `json:"takenBranches"`
	HotPages      Change `json:"hotPages"`
	// Matching says how much of the profile fits the binary.
	Matching Matching `json:"matching"`
	// Warnings call for action, and are not in the summary.
	Warnings []string `json:"warnings"`
	// Hottest and Heat are filled in only if a report file is asked for, and Data if data is laid out.
	Hottest []HotFunction `json:"hottest"`
	Heat    HeatMap       `json:"heat"`
	Data    *DataReport   `json:"data,omitempty"`
	// Notes are what else the user should know.
	Notes []string `json:"notes"`
}

// LeftFunction is a function that was left alone.
type LeftFunction struct {
	Symbol
	Calls uint64 `json:"calls"`
	Why   string `json:"why"`
	// Fix is what would let it move, if anything simple would.
	Fix string `json:"fix,omitempty"`
}

// InlinedFunction is a function whose code replaces some of its calls.
type InlinedFunction struct {
	Symbol
	// Sites counts those call instructions, and Calls how often the profile saw them run.
	Sites int    `json:"sites"`
	Calls uint64 `json:"calls"`
}

// Change is a figure before and after the rewrite.
type Change struct {
	Before uint64 `json:"before"`
	After  uint64 `json:"after"`
}

// Matching gives the shares of a profile's counts that were recovered in each way, from 0 to 1.
type Matching struct {
	// Total is the sum of the others.
	Total float64 `json:"total"`
	// Name is for unchanged functions, and Hash for renamed ones. CallGraph is for those that were
	// found by their calls or by looser hashes, and Blocks for edited ones that kept their names.
	Name      float64 `json:"name"`
	Hash      float64 `json:"hash"`
	CallGraph float64 `json:"callGraph"`
	Blocks    float64 `json:"blocks"`
}

// Symbol is a name in the binary.
type Symbol struct {
	// Name is the symbol, with "/N" if it is local. Demangled is how the source spells it.
	Name      string `json:"name"`
	Demangled string `json:"demangled"`
}

// HotFunction is one of the functions in which most code ran.
type HotFunction struct {
	Symbol
	// Share is its part of the executed code, from 0 to 1.
	Share float64 `json:"share"`
	Calls uint64  `json:"calls"`
	// Bytes is its size before, and that of its hot part after.
	Bytes Change `json:"bytes"`
}

// HeatMap shows which addresses were used, and how much, in cells of equal size. Of a long run of unused cells, only the first are listed.
type HeatMap struct {
	CellBytes uint32     `json:"cellBytes"`
	Before    []HeatCell `json:"before"`
	After     []HeatCell `json:"after"`
}

// HeatCell is a cell with the executed bytes or the accesses in it.
type HeatCell struct {
	// Addr counts from the report's Base.
	Addr uint32 `json:"addr"`
	Heat uint64 `json:"heat"`
}

// DataReport says what became of the data.
type DataReport struct {
	Sections []DataSection `json:"sections"`
	// Objects lists the hottest.
	Objects []DataObject `json:"objects"`
	// Share is the part of the accesses to named, non-exported objects that goes to moved ones, from 0 to 1.
	Share float64 `json:"share"`
	// Lines and Pages count the cache lines and 4 KiB pages that hold 99% of the accesses.
	Lines Footprint `json:"lines"`
	Pages Footprint `json:"pages"`
	Heat  HeatMap   `json:"heat"`
}

// DataSection counts the accesses to one section.
type DataSection struct {
	Name   string `json:"name"`
	Reads  uint64 `json:"reads"`
	Writes uint64 `json:"writes"`
	// Moved counts those that go to moved objects.
	Moved uint64 `json:"moved"`
}

// DataObject counts the accesses to one object.
type DataObject struct {
	Symbol
	Section string `json:"section"`
	Size    uint32 `json:"size"`
	Reads   uint64 `json:"reads"`
	Writes  uint64 `json:"writes"`
	// Why is the reason that it stayed, or empty if it was packed.
	Why string `json:"why,omitempty"`
}

// Footprint is a figure before and after, beside the least that perfect packing would give.
type Footprint struct {
	Change
	Least uint64 `json:"least"`
}

// Package report tells the user what a rewrite has gained, and which code it had to leave alone.
//
// A correct output proves nothing about its speed: the profile may have missed the hot code, or that
// code may not have been movable. A [Report] holds the figures that show this without a benchmark,
// and is written as a page or as JSON.
//
// Package engine has a copy of each type here, which documents the fields for its users.
// A test there keeps the two alike.
package report

// Report says what a rewrite did.
type Report struct {
	Binary        string            `json:"binary"`
	Base          uint64            `json:"base,omitempty"`
	Executed      int               `json:"executed"`
	Moved         int               `json:"moved"`
	Share         float64           `json:"share"`
	Uncounted     int               `json:"uncounted"`
	Left          []LeftFunction    `json:"left"`
	Inlined       []InlinedFunction `json:"inlined"`
	PLTSites      int               `json:"pltSites"`
	TakenBranches Change            `json:"takenBranches"`
	HotPages      Change            `json:"hotPages"`
	Matching      Matching          `json:"matching"`
	Warnings      []string          `json:"warnings"`
	Hottest       []HotFunction     `json:"hottest"`
	Heat          HeatMap           `json:"heat"`
	Data          *DataReport       `json:"data,omitempty"`
	Notes         []string          `json:"notes"`
}

// LeftFunction is a function that was left alone.
type LeftFunction struct {
	Symbol
	Calls uint64 `json:"calls"`
	Why   string `json:"why"`
	Fix   string `json:"fix,omitempty"`
}

// InlinedFunction is a function whose code replaces some of its calls.
type InlinedFunction struct {
	Symbol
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
	Total     float64 `json:"total"`
	Name      float64 `json:"name"`
	Hash      float64 `json:"hash"`
	CallGraph float64 `json:"callGraph"`
	Blocks    float64 `json:"blocks"`
}

// Symbol is a name in the binary.
type Symbol struct {
	Name      string `json:"name"`
	Demangled string `json:"demangled"`
}

// HotFunction is one of the functions in which most code ran.
type HotFunction struct {
	Symbol
	Share float64 `json:"share"`
	Calls uint64  `json:"calls"`
	Bytes Change  `json:"bytes"`
}

// HeatMap shows where the heat lies, in cells of equal size. Long runs of cold cells are cut short.
type HeatMap struct {
	CellBytes uint32     `json:"cellBytes"`
	Before    []HeatCell `json:"before"`
	After     []HeatCell `json:"after"`
}

// HeatCell is a cell with the executed bytes or the accesses in it.
type HeatCell struct {
	Addr uint32 `json:"addr"`
	Heat uint64 `json:"heat"`
}

// DataReport says what became of the data.
type DataReport struct {
	Sections []DataSection `json:"sections"`
	Objects  []DataObject  `json:"objects"`
	Share    float64       `json:"share"`
	Lines    Footprint     `json:"lines"`
	Pages    Footprint     `json:"pages"`
	Heat     HeatMap       `json:"heat"`
}

// DataSection is the accesses to one section.
type DataSection struct {
	Name   string `json:"name"`
	Reads  uint64 `json:"reads"`
	Writes uint64 `json:"writes"`
	Moved  uint64 `json:"moved"`
}

// DataObject is the accesses to one object.
type DataObject struct {
	Symbol
	Section string `json:"section"`
	Size    uint32 `json:"size"`
	Reads   uint64 `json:"reads"`
	Writes  uint64 `json:"writes"`
	Why     string `json:"why,omitempty"`
}

// Footprint is a figure before and after, beside the least that perfect packing would give.
type Footprint struct {
	Change
	Least uint64 `json:"least"`
}

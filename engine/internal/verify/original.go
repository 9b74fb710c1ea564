package verify

import (
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Original is what the checks know from the input alone, so it can be read side by side with the address map.
// It serves one [Check], which marks its ranges.
type Original struct {
	in image[vaddr.In]

	ranges    []codeRange
	rangeEnds directory[vaddr.In]
	// landmarks are the addresses that a program can name as bounds: entries, markers and the image's start.
	// markers are the symbols with no type, such as etext.
	landmarks, markers addressSet
	// profilerStarts are the symbols of gprof's start-up code.
	profilerStarts []uint32
	// unwindRecords and unwindFrames are the content of .eh_frame, unless unwindErr says why that can't be read.
	unwindRecords *records
	unwindFrames  []frameEntry
	unwindErr     error
}

// Read takes the first steps of the proof for a rewrite of in.
func Read(in *elffile.File, pool parallel.Workers) *Original {
	o := &Original{in: image[vaddr.In]{in}}
	pool.Run(o.findRanges, o.readOldFrames, o.findLandmarks)
	return o
}

// Package rewrite turns new code into the image of an output file. Instrumenting and optimizing
// both need that, and differ only in what else they add.
//
// The input keeps all its addresses, so everything new goes after it, in segments of its own:
//
//	| input, patched | moved data or counters | hot code, cold code | jump tables, unwind tables |
//
// A section's address depends on the sizes of all those before it, and code can be linked only
// when everything that it refers to has an address. That sets the order of the steps here.
package rewrite

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"iter"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
	"github.com/postlink/postlink/engine/internal/opt/globals"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
	"github.com/postlink/postlink/engine/internal/rewrite/gotables"
	"github.com/postlink/postlink/engine/internal/rewrite/movedata"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Input is the binary to rewrite.
type Input struct {
	Index  *index.Index
	Unwind *unwind.Table
	// Go is nil if the binary has no Go in it.
	Go *golang.Program
}

// Result is a linked output, in which all addresses are final.
type Result struct {
	Image *elfwrite.Image
	Map   *addrmap.Map
}

// Optimized links the reordered code, and the reordered data unless that is nil.
func Optimized(input Input, hot, cold []*emit.Fragment, data *globals.Plan, workers parallel.Workers) (*Result, error) {
	r := newBuilder(input, workers)
	if data != nil {
		r.data = movedata.Place(input.Index.File, data, r.layout)
		r.linker.MovedData = r.data.Resolve
	}
	r.placeCode(hot, cold)
	moves, err := r.link(false)
	return &Result{r.image, moves}, err
}

// builder holds what the steps of one rewrite share.
type builder struct {
	input   Input
	workers parallel.Workers
	layout  *elfwrite.Layout
	// image is what link makes of the layout.
	image  *elfwrite.Image
	linker *emit.Linker
	texts  []*elfwrite.Section
	data   *movedata.Placed
	// goModule is nil unless Go code moves.
	goModule *gotables.Module
	// runtimeFrames describe the code that the counters run on.
	runtimeFrames []unwind.Placed
}

func newBuilder(input Input, workers parallel.Workers) *builder {
	return &builder{input: input, workers: workers, layout: elfwrite.New(input.Index, workers), linker: emit.NewLinker(input.Index, workers)}
}

// placeCode starts the executable segment with the hot code, and then the cold.
func (r *builder) placeCode(hot, cold []*emit.Fragment) {
	reserved := gotables.Reserve(r.input.Go, r.input.Index, r.layout, hot, cold)
	r.layout.StartSegment(elf.PF_R | elf.PF_X)
	r.placeText(".text.postlink", hot)
	r.goModule = reserved.PlaceMarks()
	r.placeText(".text.postlink.cold", cold)
}

// placeText gives the fragments their addresses, in a section of the current segment.
func (r *builder) placeText(name string, fragments []*emit.Fragment) {
	align := uint32(16)
	for _, f := range fragments {
		align = max(align, f.Align)
	}
	start := r.layout.Next(align)
	r.texts = append(r.texts, r.layout.Reserve(name, elf.SHT_PROGBITS, align, r.linker.Place(fragments, start)-start))
}

// link starts the read-only segment, fills in the new code, and makes the input refer to it.
func (r *builder) link(instrumented bool) (*addrmap.Map, error) {
	r.layout.StartSegment(elf.PF_R)
	if err := r.layout.Fits(); err != nil {
		return nil, err
	}
	r.layout.Add(".rodata.postlink", 8, r.linker.Tables(r.layout.Next(8)))
	var err error
	var patches [][]emit.Patch
	r.workers.Run(func() {
		err = r.layout.AddFrames(r.input.Unwind, append(r.linker.Frames(), r.runtimeFrames...))
	}, func() {
		for _, text := range r.texts {
			text.Parts = [][]byte{r.linker.Text(text.Start(), text.End())}
		}
		patches = r.linker.Patches()
	})
	if err != nil {
		return nil, fmt.Errorf("has unwind tables that can't be rewritten (%w)", err)
	}
	r.image = r.layout.Patch(patches, r.linker.Branch)
	r.updateProbes(r.input.Index.File.Probes(), r.linker.Site)
	moves := r.linker.Map()
	if r.data != nil {
		moves.Data = r.data.Copy(r.image)
		r.updateProbes(r.input.Index.File.Semaphores(), r.data.Moves.Address)
	}
	moves.Instrumented = instrumented
	if err := r.goModule.Write(r.image, r.linker, moves, r.workers); err != nil {
		return nil, err
	}
	return moves, nil
}

// updateProbes gives fields of the USDT notes their new addresses.
func (r *builder) updateProbes(fields iter.Seq2[uint64, uint32], moved func(addr uint32) uint32) {
	for offset, addr := range fields {
		binary.LittleEndian.PutUint32(r.image.Edit(r.input.Index.File.Section(elffile.ProbeSection))[offset:], moved(addr))
	}
}

// Package rewrite turns new code into the image of an output file. Instrumenting and optimizing
// both need that, and differ only in what else they add.
//
// The input keeps all its addresses, so everything new goes after it, in segments of its own:
//
//	| input, patched | moved data or counters | hot code, cold code | jump tables, unwind tables |
//
// Only a Go program's code may take the place of a table that is written anew.
// A section's address depends on the sizes of all those before it, and code can be linked only
// when everything that it refers to has an address. That sets the order of the steps here.
package rewrite

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/opt/globals"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/asm"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
	"github.com/postlink/postlink/engine/internal/rewrite/gotables"
	"github.com/postlink/postlink/engine/internal/rewrite/link"
	"github.com/postlink/postlink/engine/internal/rewrite/movedata"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Result is a linked output, in which all addresses are final.
type Result struct {
	Image *elfwrite.Image
	Map   *addrmap.Map
	// HotCode runs from the first hot fragment to the end of the last.
	HotCode vaddr.OutRange
	// CounterFile is the name of the file that an instrumented program counts in.
	CounterFile string
}

// Optimized links the reordered code, and the reordered data unless that is nil.
func Optimized(input *program.Program, text asm.Text, data *globals.Plan, workers parallel.Workers) (*Result, error) {
	segments := elfwrite.New(input.Index, workers)
	if data == nil {
		return placeCode(input, segments, text, link.Options{}, false).link(extras{}, workers)
	}
	moved := movedata.Place(input.Index.File, data, segments)
	return placeCode(input, segments, text, link.Options{MovedData: moved.Resolve}, false).link(extras{data: moved}, workers)
}

// placedCode is the new code once it has its addresses.
type placedCode struct {
	input     *program.Program
	segments  *elfwrite.Layout
	layout    *link.Layout
	hot, cold textSection
	// goModule is nil unless Go code moves.
	goModule *gotables.Module
}

// textSection is a section of new code, and the room for it in the file.
type textSection struct {
	link.Section
	room *elfwrite.Section
}

// placeCode starts the executable segment with the hot code, and then the cold. staysOpen says that the caller will add to that segment.
func placeCode(input *program.Program, segments *elfwrite.Layout, text asm.Text, options link.Options, staysOpen bool) *placedCode {
	c := &placedCode{input: input, segments: segments}
	if input.Index.Spread == index.Wide {
		text = text.Together()
	}
	text = gotables.Group(input.Go, input.Index, text)
	reserved := gotables.Reserve(input.Go, input.Index, segments, text.Hot)
	place := func() {
		c.hot = c.placeSection(".text.postlink", reserved.Lead(), text.Hot)
		c.goModule = reserved.PlaceMarks()
		c.cold = c.placeSection(".text.postlink.cold", 0, text.Cold)
	}
	if staysOpen || !reserved.Inset(place) {
		segments.LeaveRoomForTables(tableGrowth(input, text)+reserved.Growth(text), reserved.MovesTable())
		segments.StartSegment(elf.PF_R | elf.PF_X)
		place()
	}
	c.layout = link.NewLayout(input.Index, slices.Concat(c.hot.Fragments, c.cold.Fragments), options)
	return c
}

// Spread returns how far apart the output's code may come to lie. dataSize bounds the data or counters that go before the new code.
func Spread(input *program.Program, text asm.Text, dataSize uint64) index.Spread {
	x := input.Index
	// A far branch changes a register that Go's calls may keep, and the runtime's tables know nothing of it. See checkGoReach.
	if x.Arch.Far == nil || input.Go != nil {
		return index.Near
	}
	// This allows for the alignment of each new segment, and for the counters' runtime.
	const segments, rest = 4, 1 << 20
	gap, size := dataSize+tableGrowth(input, text), uint64(rest)
	for _, p := range x.File.Loads() {
		gap += segments * elffile.SegmentAlignment(p)
	}
	for _, name := range []string{".eh_frame", ".eh_frame_hdr"} {
		if table := x.File.Section(name); table != nil {
			gap += 2 * table.Size
		}
	}
	for _, f := range slices.Concat(text.Hot, text.Cold) {
		size += uint64(f.Size()) + uint64(link.MostPadding(f)) + uint64(f.PrefixSize) + 2*arch.LongestEntryPatch
	}
	return x.SpreadOf(gap, size)
}

// checkGoReach refuses a Go program unless a near branch leads from any of its code, as that now lies, to any other.
func (c *placedCode) checkGoReach() error {
	x := c.input.Index
	if c.input.Go == nil || x.Arch.Far == nil || len(x.Funcs) == 0 {
		return nil
	}
	start, end := vaddr.Unmoved(x.Funcs[0].Addr), max(c.cold.End, vaddr.Unmoved(x.Funcs[len(x.Funcs)-1].End()))
	if vaddr.Distance(start, end) < x.Arch.BranchReach {
		return nil
	}
	return errors.New("is a Go program for arm64 whose code and data span nearly 128 MiB or more, so that no branch would reach new code; " +
		"allocate its largest arrays at run time and load its largest embedded files from disk, or ship it as it is")
}

// tableGrowth returns a bound on what the code's jump tables and unwind tables add to the input's.
func tableGrowth(input *program.Program, text asm.Text) (size uint64) {
	if input.Index.File.Section(".eh_frame_hdr") == nil {
		size = uint64(unwind.HeaderSize(len(input.Unwind.FDEs)))
	}
	for _, f := range slices.Concat(text.Hot, text.Cold) {
		size += uint64(f.Unwind.MaxSize()) + f.MostTableBytes()
	}
	return size
}

// placeSection adds a section with lead bytes of padding, and then the fragments.
func (c *placedCode) placeSection(name string, lead uint32, fragments []*asm.Fragment) textSection {
	align := uint32(16)
	for _, f := range fragments {
		align = max(align, f.Align)
	}
	start := c.segments.Next(align)
	section := link.Place(c.input.Index, fragments, vaddr.Add(start, lead))
	section.Start = start
	return textSection{section, c.segments.Reserve(name, elf.SHT_PROGBITS, align, section.Size())}
}

// extras is what only one kind of rewrite has.
type extras struct {
	// data is nil unless data moves.
	data *movedata.Placed

	instrumented bool
	probes       link.Probes
	// runtimeFrames describe the runtime that the probes call.
	runtimeFrames []unwind.Placed
}

// link adds the read-only segment with the tables about the new code, fills that code in, and makes the input refer to it.
func (c *placedCode) link(e extras, workers parallel.Workers) (*Result, error) {
	c.segments.StartSegment(elf.PF_R)
	if err := c.segments.Fits(); err != nil {
		return nil, err
	}
	if err := c.checkGoReach(); err != nil {
		return nil, err
	}
	tables := c.layout.Tables(c.segments.Next(8))
	c.segments.Add(".rodata.postlink", 8, tables.Bytes)

	frames, frameSizes := c.input.Unwind.Shortened(c.layout.FrameEnds())
	frames, frameRules := frames.WithSigningDelayed(c.layout.UnsignedEntries())
	var err error
	var patches [][]link.Patch
	var moves *addrmap.Map
	workers.Run(
		func() { err = c.segments.AddFrames(frames, c.layout.Frames(e.runtimeFrames)) },
		func() { patches, moves = c.layout.Patches(workers), c.layout.Map(tables, workers) },
	)
	for _, text := range []textSection{c.hot, c.cold} {
		text.room.Runs = c.layout.Text(text.Section, tables, e.probes)
	}
	if err != nil {
		return nil, fmt.Errorf("has unwind tables that can't be rewritten (%w)", err)
	}

	file, image := c.input.Index.File, c.segments.Patch(patches, c.layout.Branch)
	for _, field := range append(frameSizes, frameRules...) {
		overwrite(file, image, field.Addr, binary.LittleEndian.AppendUint32(nil, field.Value))
	}
	updateUSDT(file, image, file.Probes(), c.layout.Site)
	moves.Instrumented = e.instrumented
	if err := c.goModule.Write(image, c.layout, moves, workers); err != nil {
		return nil, err
	}
	image.EndTables()
	if err := c.goModule.Link(image); err != nil {
		return nil, err
	}
	image.AddSFrame(moves)
	if e.data != nil {
		moves.Data = e.data.Copy(image)
		updateUSDT(file, image, file.Semaphores(), e.data.Moves.Address)
	}
	return &Result{Image: image, Map: moves, HotCode: c.hot.Code()}, nil
}

// overwrite changes bytes of the input. An .eh_frame that has moved was written with its changes already.
func overwrite(file *elffile.File, image *elfwrite.Image, addr vaddr.In, bytes []byte) {
	if section := file.SectionAt(addr); !image.Of(section).HasMoved() {
		copy(image.Edit(section)[addr-section.Start():], bytes)
	}
}

// updateUSDT writes new addresses into the notes that tell tracers where the program's static probes are.
// fields yields the offset of each field to change, and the address that it holds.
func updateUSDT(file *elffile.File, image *elfwrite.Image, fields iter.Seq2[uint64, vaddr.In], moved func(vaddr.In) vaddr.Out) {
	for offset, addr := range fields {
		binary.LittleEndian.PutUint64(image.Edit(file.Section(elffile.ProbeSection))[offset:], vaddr.Virtual(file.Base, moved(addr)))
	}
}

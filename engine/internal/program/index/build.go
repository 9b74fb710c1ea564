package index

import (
	"errors"
	"sync/atomic"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/machines"
	"github.com/postlink/postlink/engine/internal/base/memo"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// builder holds an index and what is needed only while it is made.
type builder struct {
	*Index
	workers parallel.Workers
	// memo may be nil.
	memo *memo.Memo
	// runtime is the zero value for a binary with no such runtime.
	runtime Runtime
	// mainSymbol holds each range's symbol, or 0.
	mainSymbol []uint32
	// markers are the symbols in code that name a place and not a function.
	markers []uint32
	// dataInCode are the spans that mapping symbols mark as data, in order.
	dataInCode []vaddr.InRange
	// halves holds, by site, the code addresses of which relocations say that an instruction has the page or the rest.
	// relaxedPages are the sites at which the linker has put a NOP in place of a page.
	halves       map[vaddr.In]vaddr.In
	relaxedPages map[vaddr.In]bool
	// absoluteSites has a bit for each address in code at which the linker wrote an absolute address.
	absoluteSites bitmap
	// relativeWords are the addresses of the PC-relative words in data.
	relativeWords []vaddr.In
	// biased holds the fields whose relocations name data, but whose values fall in code because of an addend, as
	// `table - 1970` may.
	biased map[vaddr.In]bool
	// fromGOT holds the fields that give an address as its distance from the GOT, as the large code model does.
	fromGOT map[vaddr.In]bool
	// got knows the variables in the GOT, and slots are the sections of all its slots.
	got   *arch.GOT
	slots [2]vaddr.InRange
	// startUses holds, by range, a bit for each Use with which code refers to its start.
	startUses []atomic.Uint32
	// innerWords are the numbers in data that equal an address inside a function, where no relocations tell.
	innerWords []cell

	// code spans all code sections, and image all that is loaded. imageEnds are the addresses of symbols such as etext
	// and _end.
	code      vaddr.InRange
	image     vaddr.InRange
	imageEnds []vaddr.In
	// profilerStart is gprof's start-up code, or None. Its use of the bounds of the code is left to findProfilerBound.
	profilerStart FuncID
	// markerAt holds a marker's symbol by its address.
	markerAt map[vaddr.In]uint32
	// cells are the code addresses stored in data, sorted by where they are stored. objects are the variables, in
	// address order.
	cells   []cell
	objects []object
	// unnamedArrays are the runs of cells outside the objects, in order.
	unnamedArrays []vaddr.InRange
	// installers are the functions that install signal handlers, and handlers those that may run in one.
	installers, handlers map[FuncID]bool
	// imports holds the GOT slots and PLT entries of each function that has some.
	imports map[imported][]vaddr.In
	// pltEntries holds the entry that jumps through each slot.
	pltEntries map[vaddr.In]vaddr.In
}

// Build indexes a binary. Checksum is left empty, since only a stored index needs it. The memo may be nil.
func Build(file *elffile.File, runtime Runtime, known *memo.Memo, workers parallel.Workers) (*Index, error) {
	if len(file.Symbols.List) == 0 {
		return nil, errors.New("has no symbol table; optimize it before it is stripped, or name its debug file with --input-debug-file")
	}
	b := &builder{
		Index: &Index{File: file, Arch: machines.Of(file)}, workers: workers, memo: known, runtime: runtime,
		biased: map[vaddr.In]bool{}, fromGOT: map[vaddr.In]bool{}, halves: map[vaddr.In]vaddr.In{}, relaxedPages: map[vaddr.In]bool{},
	}
	b.workers.Run(b.findFunctions, b.findObjects, b.readGOT)
	if err := b.findReferences(); err != nil {
		return nil, err
	}
	b.findWhatStays()
	return b.Index, nil
}

// Precompute gives a recording memo the results that Build will ask for, from an object file that was linked by itself.
func Precompute(file *elffile.File, into *memo.Memo) {
	b := &builder{Index: &Index{File: file, Arch: machines.Of(file)}, workers: 1, memo: into}
	b.findFunctions()
	b.decode()
	b.recordAliases()
	b.linkParts()
	b.findSwitches()
}

// findFunctions divides the code into ranges by the symbols. After it, the ranges' bounds and IDs are final.
func (b *builder) findFunctions() {
	b.workers.Run(func() { b.Names = buildNames(b.File, b.workers) }, b.findRanges)
	b.nameRanges()
	b.markRuntimeFuncs()
	b.findBounds()
}

// findReferences fills in Refs, Pointers, Labels, Tables and Switches. A function that has a reference
// which can't be followed is kept in place on the way. The first reason given is the one that the user
// sees, so the order of the passes matters even where their results don't depend on each other.
func (b *builder) findReferences() error {
	if err := b.readRelocations(); err != nil {
		return err
	}
	b.decode()
	b.pinUnmatchedHalves()
	b.addRuntimeJumpTables()
	b.linkParts()
	b.applyConventions()
	b.findDistancesFromGOT()
	b.classifyReferences()
	b.workers.Run(b.findCells, b.findImports)
	b.findNoReturnImports()
	b.keepDoubtfulLabels()
	b.findSwitches()
	b.findIndirectCallees()
	return nil
}

// findWhatStays looks for the ways in which a program depends on its code's place without a reference that we could patch.
func (b *builder) findWhatStays() {
	b.keepTypeHashes()
	b.findHiddenLabels()
	b.findUnnamedArrays()
	b.findSignalHandlers()
	b.keepListedInTables()
	b.keepInspected()
	b.keepSoughtFrames()
	b.keepTableSeekers()
	b.findMerelyListed()
	b.guessRelativeWords()
	// These come last, as they act on the flags that the passes above have set.
	b.fixUnpatchableRefs()
	b.keepFaultingEntries()
	b.keepPinnedPatchSites()
	b.findProfilerBound()
}

// keepInPlace keeps a range in place, and with it the function that it is a part of. The first reason given is the one
// reported.
func (b *builder) keepInPlace(id FuncID, why Reason) {
	if id != None && b.Funcs[id].Immovable == Movable {
		b.Funcs[id].Immovable = why
	}
	if owner := b.Owner(id); owner != id {
		b.keepInPlace(owner, why)
	}
}

// keepBytes is keepInPlace, and also forbids patching the range.
func (b *builder) keepBytes(id FuncID, why Reason) {
	b.keepInPlace(id, why)
	b.mark(id, Unpatchable)
}

func (b *builder) mark(id FuncID, flags Flags) {
	if id != None {
		b.Funcs[id].Flags |= flags
	}
}

// keepBytesIn keeps the bytes of all ranges that overlap a span, because the program looks at them.
func (b *builder) keepBytesIn(span vaddr.InRange) {
	for id := range b.rangesIn(span) {
		b.keepBytes(id, BytesInspected)
	}
}

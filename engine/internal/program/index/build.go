package index

import (
	"errors"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// builder holds an index and what is needed only while it is made.
type builder struct {
	*Index
	workers parallel.Workers
	// runtime is the zero value for a binary with no such runtime.
	runtime Runtime
	// mainSymbol holds each range's symbol, or 0.
	mainSymbol []uint32
	// markers are the symbols in code that name a place and not a function.
	markers []uint32
	// absoluteSites has a bit for each address in code at which the linker wrote an absolute address.
	absoluteSites bitmap
	// relativeWords are the addresses of the PC-relative words in data.
	relativeWords []uint32
	// biased holds the fields that equal an address in code though their relocations name data.
	biased map[uint32]bool
	// fromGOT holds the fields in each range that give an address as its distance from the GOT, as the large code model does.
	fromGOT map[FuncID][]Ref
	// innerWords are the numbers in data that equal an address inside a function, where no relocations tell.
	innerWords []cell

	// code spans all code sections. image spans all that is loaded, and imageEnds are the linker's symbols for its ends.
	code      vaddr.InRange
	image     vaddr.InRange
	imageEnds []uint32
	// profilerStart is gprof's start-up code, or None. It only sizes its tables by those bounds.
	profilerStart FuncID
	// markerAt holds a marker's symbol by its address.
	markerAt map[uint32]uint32
	// cells is in the order of the places, and objects in address order.
	cells   []cell
	objects []object
	// installers are the functions that install signal handlers, and handlers those that may run in one.
	installers, handlers map[FuncID]bool
	imports              map[imported][]uint32
}

// Build indexes a binary. It leaves Checksum to the caller, since only a stored index needs it.
func Build(file *elffile.File, runtime Runtime, workers parallel.Workers) (*Index, error) {
	if len(file.Symbols.List) == 0 {
		return nil, errors.New("has no symbol table; optimize it first and strip it afterwards")
	}
	b := &builder{Index: &Index{File: file}, workers: workers, runtime: runtime, biased: map[uint32]bool{}, fromGOT: map[FuncID][]Ref{}}
	workers.Run(func() { b.Names = buildNames(file, workers) }, b.findRanges)
	b.nameRanges()
	b.markRuntimeFuncs()
	b.findBounds()
	if err := b.readRelocations(); err != nil {
		return nil, err
	}
	b.decode()
	b.addRuntimeJumpTables()
	b.linkParts()
	b.applyConventions()
	b.classifyReferences()
	workers.Run(b.findCells, b.findObjects, b.findImports)
	b.keepDoubtfulLabels()
	b.findSwitches()
	b.keepTypeHashes()
	b.findHiddenLabels()
	b.findSignalHandlers()
	b.keepTabulated()
	b.keepInspected()
	b.guessRelativeWords()
	b.sealOpaque()
	b.keepFaultingEntries()
	b.keepPinnedPatchSites()
	return b.Index, nil
}

// keepInPlace keeps a function in place. Of several reasons, the first counts.
func (b *builder) keepInPlace(id FuncID, why Reason) {
	if id != None && b.Funcs[id].Immovable == Movable {
		b.Funcs[id].Immovable = why
	}
	if owner := b.Owner(id); owner != id {
		b.keepInPlace(owner, why)
	}
}

// keepBytes keeps a range in place and its bytes as they are.
func (b *builder) keepBytes(id FuncID, why Reason) {
	b.keepInPlace(id, why)
	b.mark(id, Unpatchable)
}

func (b *builder) mark(id FuncID, flags Flags) {
	if id != None {
		b.Funcs[id].Flags |= flags
	}
}

// bitmap is a set of addresses from one range.
type bitmap struct {
	start uint32
	words []uint64
}

func (m *bitmap) has(addr uint32) bool {
	i := addr - m.start
	return int(i/64) < len(m.words) && m.words[i/64]>>(i%64)&1 != 0
}

func (m *bitmap) add(addr uint32) {
	if i := addr - m.start; int(i/64) < len(m.words) {
		m.words[i/64] |= 1 << (i % 64)
	}
}

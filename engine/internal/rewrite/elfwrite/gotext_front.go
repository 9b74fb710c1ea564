package elfwrite

import (
	"debug/elf"
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// patchelf makes room in a dynamic program that is no PIE by shifting its contents, and would leave the view in section header 0
// behind (gotext.go). But it rebuilds all that lies before the first section of code or constants, or up to the end of .interp
// if only that changes. If the section headers start there, it first moves them to the end, all but number 0 (rewriteSectionsExecutable).
//
// Go's own linker leaves room for them after the program headers. In an external link they take the place of the loader's tables:
//
//	input    [headers][.interp][notes][.dynsym][.dynstr][.rela.plt]    [.init]
//	output   [headers    ][notes][.interp][section headers        ]    [.init]   ...   [.dynsym][.dynstr][.rela.plt]
//
// The notes stay in the first page, for core dumps. patchelf must find no spare room, or it puts .dynamic
// into a segment that can't be written. So a placeholder, which counts as constants, lies within header 0.

func (im *Image) patchelfMayShift() bool {
	return !im.file.IsPIC() && im.file.Segment(elf.PT_DYNAMIC) != nil
}

// afterProgramHeaders returns the file offset at which the program headers end.
func afterProgramHeaders(h elf.Header64) uint64 { return h.Phoff + uint64(h.Phnum)*elffile.SegmentSize }

// evictForSectionHeaders makes room for program headers of a size and, if the view needs that, for the section headers too.
// Otherwise it does nothing and returns false. The result does not depend on what is stripped.
func (im *Image) evictForSectionHeaders(programHeaders uint64) bool {
	// These bound the sections that a Go program gains: code, tables, placeholders and debug information.
	const addedSections, align = 14, 8
	old, loads := im.file.Header, im.file.Loads()
	if !im.patchelfMayShift() || old.Shoff == afterProgramHeaders(old) || old.Phoff != elffile.HeaderSize ||
		len(loads) < 2 || loads[0].Off != 0 || !inFileOrder(loads) || !im.movesGoWithSymbols() || im.mayWalkImage() {
		return false
	}
	first := loads[0]
	moves, end := im.planNotesFirst(first.Vaddr + elffile.HeaderSize + programHeaders)
	start := elffile.AlignUp(end, align) - first.Vaddr
	count := addedSections + len(slices.DeleteFunc(slices.Clone(im.inputs), func(s *Section) bool { return s.dropped }))
	room := extent{start, start + uint64(count)*elffile.SectionSize}
	if moves == nil || start+align > min(first.Filesz, elffile.PageSize) {
		return false
	}
	tables, ok := im.planEviction(im.file.Loaded[len(moves):], first.Vaddr+room.end, first.Vaddr+loads[1].Off, math.MaxUint64)
	if !ok || slices.ContainsFunc(tables, func(m eviction) bool { return m.distance > 0 }) {
		return false
	}
	im.carryOut(append(moves, tables...))
	// The type in header 0 is all zeros, as the placeholder is.
	const typeField = 4
	im.sectionHeaderRoom, im.placeholders = room, append(im.placeholders, newPlaceholder(".vacated", first.Vaddr+start+typeField, 1))
	return true
}

// planNotesFirst nudges the notes at the file's start to addr or beyond, and .interp behind them. It returns
// the address after that, or no moves if the file does not start with these or the program might look for one.
func (im *Image) planNotesFirst(addr uint64) (moves []eviction, end uint64) {
	const align = 8
	var interpreter *elffile.Section
	var distance uint64
	for _, s := range im.file.Loaded {
		if !isFoundBySegment(s) {
			break
		}
		if s.Addralign > align || !im.isFoundOnlyByHeaders(s) {
			return nil, 0
		}
		if s.Name == ".interp" {
			interpreter = s
			continue
		}
		// One PT_NOTE may cover several sections, so all move by the same distance.
		if distance == 0 {
			distance = elffile.AlignUp(max(addr, s.Addr+1)-s.Addr, align)
		}
		moves, end = append(moves, eviction{s, distance}), s.Addr+distance+s.Size
	}
	if interpreter == nil {
		return nil, 0
	}
	distance = elffile.AlignUp(max(addr, end, interpreter.Addr+1)-interpreter.Addr, align)
	return append(moves, eviction{interpreter, distance}), interpreter.Addr + distance + interpreter.Size
}

// roomInFront returns where the section headers can lie so that patchelf clears number 0, or 0 if there is no such place.
func (im *Image) roomInFront(header elf.Header64) uint64 {
	size := uint64(header.Shnum) * elffile.SectionSize
	if room := im.sectionHeaderRoom; size <= room.end-room.start {
		return room.start
	}
	old, start := im.file.Header, afterProgramHeaders(header)
	end, oldEnd := start+size, old.Shoff+uint64(old.Shnum)*elffile.SectionSize
	isInTheWay := func(s *elffile.Section) bool { return s.Data != nil && s.Off < end }
	if first := im.file.Loads()[0]; im.moved != nil || old.Shoff != afterProgramHeaders(old) || first.Off != 0 || first.Filesz < end ||
		slices.ContainsFunc(im.file.Loaded, isInTheWay) || slices.ContainsFunc(im.file.Data[min(oldEnd, end):end], func(b byte) bool { return b != 0 }) {
		return 0
	}
	return start
}

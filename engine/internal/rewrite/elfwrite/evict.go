package elfwrite

import (
	"cmp"
	"debug/elf"
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// tableTags are the dynamic entries through which the loader finds a table. Such a table can be evicted, if its entry follows it.
var tableTags = []elf.DynTag{
	elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_STRTAB, elf.DT_SYMTAB, elf.DT_VERSYM, elf.DT_VERNEED, elf.DT_VERDEF, elf.DT_RELA, elf.DT_JMPREL, dynamicRELR,
}

const dynamicRELR elf.DynTag = 36

// evict frees the addresses below addr for a longer program header table. A core dump holds only the first page of the
// file, and the build ID must be in it. So the notes and .interp are only nudged back, over the tables that follow them.
// Those go to the last segment, and leave a hole. So large tables are nudged too, if a small one after them can make the room.
//
//	input    [headers][notes][.dynsym][.gnu.version][.dynstr]
//	output   [headers     ][notes][.dynsym]         [.dynstr]   ...   [.gnu.version]
//
// If that would reach past limit, or the program itself might look for one of the sections, nothing moves and evict returns false.
func (im *Image) evict(addr, limit uint64) bool {
	const smallTable = 512
	moves, ok := im.planEviction(im.file.Loaded, addr, limit, smallTable)
	if !ok {
		moves, ok = im.planEviction(im.file.Loaded, addr, limit, math.MaxUint64)
	}
	im.carryOut(moves)
	return ok
}

// evictAfterNotes leaves the notes where they are, and opens a hole of size bytes after them, in the file's first page.
// It returns the hole's address, or 0 if it can't.
func (im *Image) evictAfterNotes(size uint64) uint64 {
	first, sections := im.file.Loads()[0], im.file.Loaded
	i := slices.IndexFunc(sections, func(s *elffile.Section) bool { return !s.Is(elf.SHT_NOTE) && s.Name != ".interp" })
	if i <= 0 || first.Off != 0 || !inFileOrder(im.file.Loads()) || im.mayWalkImage() {
		return 0
	}
	start := sections[i-1].Addr + sections[i-1].Size
	moves, ok := im.planEviction(sections[i:], start+size, first.Vaddr+elffile.PageSize, math.MaxUint64)
	if !ok || im.mayCountToNote(start) || slices.ContainsFunc(moves, func(m eviction) bool { return m.distance > 0 }) {
		return 0
	}
	im.carryOut(moves)
	return start
}

func (im *Image) carryOut(moves []eviction) {
	for _, m := range moves {
		old, s := m.section, im.Of(m.section)
		if m.distance == 0 {
			im.append(s)
		} else {
			s.Addr, s.Off, s.nudged = s.Addr+m.distance, s.Off+m.distance, true
		}
		for i, was := range im.file.Segments {
			if kind, p := elf.ProgType(was.Type), &im.segments[i]; kind != elf.PT_LOAD && kind != elf.PT_PHDR && was.Filesz > 0 && was.Vaddr-old.Addr < old.Size {
				p.Off, p.Vaddr, p.Paddr = p.Off+m.distance, p.Vaddr+m.distance, p.Paddr+m.distance
			}
		}
		if im.iplt.is(old) {
			im.followIPLT()
		}
		for _, tag := range tableTags {
			// An entry that has changed leads to a new table.
			if i := im.file.DynamicEntry(tag); i >= 0 && im.dynamic()[i] == im.file.Dynamic[i] && im.dynamic()[i].Val-old.Addr < old.Size {
				im.dynamic()[i].Val += s.Addr - old.Addr
			}
		}
	}
}

// eviction nudges a section back by a distance, or with a distance of 0 sends it to the last segment.
type eviction struct {
	section  *elffile.Section
	distance uint64
}

// planEviction clears the sections out of the way of addr. It nudges the tables that are larger than maxSize.
func (im *Image) planEviction(sections []*elffile.Section, addr, limit, maxSize uint64) (moves []eviction, ok bool) {
	const align = 8
	// One PT_NOTE may cover several sections, so neighbours move by the same distance.
	var distance uint64
	for _, s := range sections {
		isNote := isFoundBySegment(s)
		if s.Addr >= addr && (distance == 0 || !isNote || s.Addr >= limit) {
			break
		}
		switch {
		case im.Of(s).isEvicted():
			distance = 0
			continue
		case s.Addralign > align || !im.iplt.is(s) && !im.isFoundOnlyByHeaders(s):
			return nil, false
		case isNote || s.Size > maxSize:
			distance = cmp.Or(distance, elffile.AlignUp(addr-s.Addr, align))
			addr = s.Addr + distance + s.Size
		default:
			distance = 0
		}
		moves = append(moves, eviction{s, distance})
	}
	if addr > limit || im.emptyFrames != nil && addr > im.emptyFrames.Addr {
		return nil, false
	}
	return moves, true
}

// isFoundOnlyByHeaders reports whether a section can move with no change to code or data.
func (im *Image) isFoundOnlyByHeaders(s *elffile.Section) bool {
	// glibc's start files name their ABI note, and never read it.
	return (isFoundBySegment(s) || im.isFoundByTag(s)) && !im.refersTo(s.Addr, s.Addr+s.Size-1) && !im.hasSymbolIn(s, "__abi_tag")
}

// isFoundBySegment reports whether the section's readers find it through a program header.
func isFoundBySegment(s *elffile.Section) bool {
	for note := range s.Notes() {
		// A note of any other owner is the program's own. It may read that without a relocation or a symbol to show it.
		if !slices.Contains([]string{"GNU", "Go", "FDO"}, note.Owner) {
			return false
		}
	}
	return isReadOnly(s) && (s.Is(elf.SHT_NOTE) || s.Name == ".interp")
}

func isReadOnly(s *elffile.Section) bool {
	return s.Data != nil && s.Has(elf.SHF_ALLOC) && !s.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR)
}

// isFoundByTag reports whether the section's readers find it through a dynamic entry.
func (im *Image) isFoundByTag(s *elffile.Section) bool {
	return isReadOnly(s) && slices.ContainsFunc(tableTags, func(tag elf.DynTag) bool {
		addr, ok := im.file.DynamicValue(tag)
		// DT_RELASZ may cover the next section too, and then this one can't move alone.
		return ok && addr == s.Addr && (tag != elf.DT_RELA || im.dynamicValueIs(elf.DT_RELASZ, s.Size))
	})
}

func (im *Image) dynamicValueIs(tag elf.DynTag, want uint64) bool {
	value, _ := im.file.DynamicValue(tag)
	return value == want
}

// refersTo reports whether code or data holds an address from start up to and including end.
func (d *draft) refersTo(start, end uint64) bool {
	return d.anyRefTo(start, end, func(ref index.Ref) bool { return !ref.Use.IsBranch() })
}

// anyRefTo reports whether a reference from code or data, to an address from start up to and including end, matches. Guesses don't count.
// Nor does a page, since the other half has the address. But one that is just start may need no other half.
func (d *draft) anyRefTo(start, end uint64, matches func(index.Ref) bool) bool {
	base := d.file.Base
	isInside := func(target vaddr.In) bool { return vaddr.Virtual(base, target)-start <= end-start && start <= end }
	for _, refs := range [][]index.Ref{d.index.Refs, d.index.Pointers} {
		inside := parallel.Select(d.workers, len(refs), func(i int) bool { return isInside(refs[i].Target) })
		if slices.ContainsFunc(inside, func(i int) bool {
			isPartial := refs[i].Use == index.Page && vaddr.Virtual(base, refs[i].Target) != start
			return refs[i].Use != index.Guess && !isPartial && !d.isOverlooked(refs[i].Site) && matches(refs[i])
		}) {
			return true
		}
	}
	return slices.ContainsFunc(d.index.Derived, func(ref index.Ref) bool {
		return isInside(ref.Target) && !ref.Field.IsBits() && matches(ref)
	})
}

// hasSymbolIn reports whether the section has a symbol other than the known ones. It may be the only sign of a reference that decoding misses.
func (im *Image) hasSymbolIn(s *elffile.Section, known ...string) bool {
	symbols := &im.file.Symbols
	return len(parallel.Select(im.workers, len(symbols.List), func(i int) bool {
		sym := &symbols.List[i]
		if sym.Value-s.Addr >= s.Size && im.file.Home(sym) != s || sym.Type() == elf.STT_SECTION || sym.Type() == elf.STT_TLS {
			return false
		}
		return !slices.Contains(known, symbols.Name(uint32(i))) && !symbols.IsMapping(uint32(i))
	})) > 0
}

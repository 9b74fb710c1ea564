package elfwrite

import (
	"debug/elf"
	"math/bits"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// New segments need more program headers, and linkers leave no room for them. The ELF header can't move,
// because references to it can't always be found. That leaves three places for the longer table:
//
//	in place     [ELF header][longer table][sections]    ...  [new code][new data, evicted tables]
//	in a gap     [ELF header][excerpt][sections][table]  ...  [new code][new data]
//	at the end   [ELF header][excerpt][sections]         ...  [new code][new data][table]
//
// Every tool expects the first, but it works only if the sections in the way can be moved elsewhere (evict.go).
// Otherwise the table gets segments of its own, and an excerpt of it fills its old place.
//
// Linux before 5.18, and some programs, compute the table's address as the ELF header's address plus e_phoff.
// So its file offset must equal its distance from that header in memory. Nearly every file has such a place in
// the gap between two segments, or one can be opened after its notes. The end of the file is the last resort, as it takes padding of the size of .bss.

// movedTable is a program header table in two segments of its own, arranged so that it survives stripping:
//
//	[anchor] [spare room, table]
//
// eu-strip clears all bytes that no section covers, so the table is a section. GNU strip writes a table of its
// own at the file offset where the previous segment ends. The anchor is a segment of a few bytes that ends at
// a suitable offset, and the spare room takes strip's table.
type movedTable struct {
	anchor, table *Section
	segments      [2]elf.Prog64
	// excerpt covers the table's old place, so that strip keeps what is there.
	excerpt *Section
}

// makeRoom chooses the place of the program header table, and cuts the holes out of the input's segments.
func (im *Image) makeRoom() {
	header, isLoaded := im.file.HeaderAddress()
	// Only some holes split a segment, so the table may end up shorter than its room.
	splits := im.countSplits()
	// Evicted sections go to the last segment, which then needs a header even if it is empty now.
	inPlace := im.headerCount() + splits
	if len(im.lastSegment().sections) == 0 {
		inPlace++
	}
	size := uint64(inPlace) * elffile.SegmentSize
	fits := isLoaded && (im.evictForSectionHeaders(size) || im.growInPlace(size))
	// A core dump shows the build ID only if the table is in the first page. After a short first segment, it will be.
	var hole uint64
	if _, id := im.file.BuildID(); isLoaded && !fits && id != nil {
		if span := newMovedTable(uint64(inPlace) + 1).span(); im.file.Loads()[0].Filesz+span > elffile.PageSize {
			hole = im.evictAfterNotes(span)
		}
	}
	im.cutHoles(splits, hole)
	loads, count := im.keptLoads(), uint64(im.headerCount())
	switch {
	case !isLoaded:
		im.growUnloaded(loads, count*elffile.SegmentSize)
	case fits:
		im.coverTable(count * elffile.SegmentSize)
	default:
		im.moved = newMovedTable(count)
		if !im.placeInGap(loads, header, im.page) && !im.placeInWideGap(loads, header) && !im.placeInGap(loads, header, vaddr.Limit-1) {
			im.placeAtEnd(loads, header)
		}
		old, excerpt := im.file.Header.Phoff, im.moved.excerpt
		excerpt.Addr, excerpt.Off, excerpt.Size = header+old, old+im.shift(header+old), uint64(len(im.file.Segments))*elffile.SegmentSize
	}
}

// headerCount returns the number of program headers so far.
func (im *Image) headerCount() int {
	count := len(im.segments) + len(im.tails)
	if im.frameHeader != nil && im.file.Segment(elf.PT_GNU_EH_FRAME) == nil {
		count++
	}
	for _, l := range im.newSegments {
		if len(l.sections) > 0 {
			count++
		}
	}
	return count
}

// growUnloaded makes room in a file whose linker script does not load the headers.
// All segments can then move back in the file, with their addresses unchanged.
func (im *Image) growUnloaded(loads []elf.Prog64, size uint64) {
	first := im.inputEnd()
	for _, p := range loads {
		if p.Filesz > 0 {
			first = min(first, p.Off)
		}
	}
	im.slides = append(im.slides, slide{size: roomFor(im.file.Header.Phoff+size, first, loads)})
}

// roomFor returns how far segments that start at a file offset must move back to start at or after end, and stay aligned.
func roomFor(end, offset uint64, segments []elf.Prog64) uint64 {
	return elffile.AlignUp(max(end, offset)-offset, largestAlignment(segments))
}

func largestAlignment(segments []elf.Prog64) uint64 {
	align := uint64(elffile.PageSize)
	for _, p := range segments {
		align = max(align, elffile.SegmentAlignment(p))
	}
	return align
}

// growInPlace makes room for size bytes where the table is.
func (im *Image) growInPlace(size uint64) bool {
	first := im.file.Loads()[0]
	if first.Off != 0 || im.file.Header.Phoff != elffile.HeaderSize {
		return false
	}
	// A small library's first segment is shorter than the new table, and grows into the padding after it.
	limit := first.Filesz
	if first.Filesz == first.Memsz && limit < elffile.PageSize {
		limit = elffile.PageSize
		for _, s := range im.file.Loaded {
			switch {
			case s.Addr < first.Vaddr+first.Memsz:
			case s.Addr < first.Vaddr+elffile.PageSize:
				limit = first.Filesz
			case s.Data != nil:
				limit = max(min(limit, s.Off), first.Filesz)
			}
		}
	}
	return im.evict(first.Vaddr+elffile.HeaderSize+size, first.Vaddr+limit)
}

// coverTable makes the first segment long enough for a table of that size, and for the sections that it has nudged.
func (im *Image) coverTable(size uint64) {
	first := im.segmentAt(im.file.Loads()[0].Vaddr)
	end := elffile.HeaderSize + size
	for _, s := range im.inputs {
		if s.nudged {
			end = max(end, s.Off+s.Size)
		}
	}
	first.Filesz, first.Memsz = max(first.Filesz, end), max(first.Memsz, end)
}

// newMovedTable returns a table with room for count program headers, and for those of its own two segments.
func newMovedTable(count uint64) *movedTable {
	section := func(name string, align, size uint64) *Section {
		return &Section{Name: name, Section64: elf.Section64{Type: uint32(elf.SHT_PROGBITS), Flags: uint64(elf.SHF_ALLOC), Size: size, Addralign: align}}
	}
	t := &movedTable{anchor: section(".phdr.anchor", 1, 0), excerpt: section(".phdr.excerpt", 1, 0)}
	t.table = section(".phdr", 8, (count+uint64(len(t.segments)))*elffile.SegmentSize)
	return t
}

// span returns the most bytes that the anchor, the spare room and the table take.
func (t *movedTable) span() uint64 { return t.table.Addralign + 2*t.table.Size }

// place puts the anchor at an address and a file offset, and the table after it. header is the ELF header's address.
// It returns the address after the table.
func (t *movedTable) place(header, addr, offset uint64, flags elf.ProgFlag, align uint64) (end uint64) {
	spare := elffile.AlignUp(offset+1, t.table.Addralign)
	t.anchor.Addr, t.anchor.Off, t.anchor.Size = addr, offset, spare-offset
	t.table.Addr, t.table.Off = header+spare+t.table.Size, spare+t.table.Size
	t.segments[0] = segmentOf(elf.PT_LOAD, flags, align, t.anchor)
	t.segments[1] = segmentOf(elf.PT_LOAD, flags, align, &Section{Section64: elf.Section64{Addr: header + spare, Off: spare}}, t.table)
	return t.table.Addr + t.table.Size
}

// placeInWideGap puts the table at the end of the file, if the matching address lies before the input's second segment.
// That is so in a small file that is aligned for huge pages, which placeInGap would make 2 MiB larger.
func (im *Image) placeInWideGap(loads []elf.Prog64, header uint64) bool {
	// The table's address must not depend on what is stripped.
	wanted := im.maxPadding
	im.maxPadding = im.smallPadding()
	offset, align := elffile.AlignUp(im.placeNewSegments(), im.page), elffile.SegmentAlignment(loads[0])
	end := im.moved.place(header, header+offset, offset, elf.PF_R, align)
	if len(loads) > 1 && loads[0].Vaddr == header && loads[0].Memsz <= offset && offset < align && elffile.AlignUp(end, im.page) <= loads[1].Vaddr {
		return true
	}
	im.maxPadding, im.codeSlide = wanted, slide{}
	return false
}

// placeInGap puts the table right after the first of the input's segments that has enough unused addresses behind it,
// and for which the file grows by at most maxRoom.
func (im *Image) placeInGap(loads []elf.Prog64, header, maxRoom uint64) bool {
	for i := 0; inFileOrder(loads) && i+1 < len(loads); i++ {
		before, next := loads[i], loads[i+1]
		// The table shares a page with the segment before it, so both must map the same bytes there.
		if before.Vaddr-before.Off != header || before.Filesz != before.Memsz || next.Filesz == 0 || elf.ProgFlag(before.Flags&next.Flags)&elf.PF_R == 0 {
			break
		}
		end := im.moved.place(header, before.Vaddr+before.Memsz, before.Off+before.Filesz, elf.ProgFlag(before.Flags), elffile.SegmentAlignment(before))
		room := roomFor(end-header, next.Off, loads[i+1:])
		if elffile.AlignUp(end, im.page) > next.Vaddr {
			// It shares a page with the next one too.
			room = next.Vaddr - header - next.Off
		}
		if end <= next.Vaddr && next.Off+room >= end-header && room%largestAlignment(loads[i+1:]) == 0 && room <= maxRoom {
			im.slides = append(im.slides, slide{next.Vaddr, room})
			return true
		}
		// strip would close a wider gap in the file, and so change the offsets after it.
		if next.Vaddr-(before.Vaddr+before.Memsz) >= elffile.SegmentAlignment(next) {
			break
		}
	}
	return false
}

// placeAtEnd puts the table after all other segments.
func (im *Image) placeAtEnd(loads []elf.Prog64, header uint64) {
	// The file will be as long as the image anyway.
	im.maxPadding = vaddr.Limit
	addr := elffile.AlignUp(max(im.next, header+im.placeNewSegments()), im.page)
	// strip removes padding, but keeps each segment's offset equal to its address modulo its alignment.
	// If the anchor's alignment exceeds all the padding, strip has no other offset to choose.
	alignment := func(offset uint64) uint64 {
		for _, p := range loads {
			offset -= min(offset, p.Filesz)
		}
		return max(1<<bits.Len64(offset), im.alignmentFor(elf.PF_R))
	}
	// The anchor's address minus its offset must be a multiple of that alignment. If the header's address
	// is not, a rounder address below it serves, at the cost of more padding. 0 always does.
	origin := header
	if origin%alignment(addr-origin) != 0 {
		origin = uint64(im.file.Base)
	}
	for origin%alignment(addr-origin) != 0 {
		origin &= origin - 1
	}
	offset := addr - origin
	im.next = im.moved.place(header, addr, offset, elf.PF_R, im.alignmentFor(elf.PF_R))
	im.moved.segments[0].Align = alignment(offset)
}

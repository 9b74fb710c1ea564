package elfwrite

import (
	"debug/elf"
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// The new segments need more program headers, and linkers leave no room for them. The ELF header
// never moves, since references to it can't always be found, and it leads to the one whole table:
//
//	in place     [ELF header][longer table][sections]    ...  [new code][new data, evicted sections]
//	in a gap     [ELF header][excerpt][sections][table]  ...  [new code][new data]
//	at the end   [ELF header][excerpt][sections]         ...  [new code][new data][table]
//
// The first is what every tool expects, but it needs the sections behind the table to be free to move.
// Otherwise the table moves to segments of its own. Programs, and Linux before 5.18, look for it at the
// ELF header's address plus e_phoff, so its file offset must equal its distance from that header.
// Nearly every file has such a place in a gap between two segments. At the end, the file must
// first be padded by the size of .bss.

// movedTable is a program header table with segments of its own, in a form that every strip keeps:
//
//	[anchor] [spare room, table]
//
// eu-strip clears whatever no section covers, so the table is a section. GNU strip writes a new table where the segment
// before ends in the file, in front of the first section. So there is spare room for it, and the anchor ends in the right place.
type movedTable struct {
	anchor, table *Section
	segments      [2]elf.Prog64
	// excerpt covers the table's old place, so that strip keeps what is there.
	excerpt *Section
}

// insertion is room that is added to the file before one of the input's segments.
type insertion struct {
	// addr and offset are those of that segment. The input's bytes between from and offset are not loaded, and are left out.
	addr, from, offset uint64
	size               uint64
}

// shift returns how much later in the file the input's byte at addr now lies.
func (im *Image) shift(addr uint64) uint64 {
	if addr < im.inserted.addr {
		return 0
	}
	return im.inserted.size
}

// makeRoom finds the place for the program header table.
func (im *Image) makeRoom() {
	loads := im.file.Loads()
	count := uint64(len(im.segments))
	if im.frameHeader != nil && im.file.Segment(elf.PT_GNU_EH_FRAME) == nil {
		count++
	}
	for _, l := range im.loads {
		if len(l.sections) > 0 {
			count++
		}
	}
	// The last segment gets what is evicted, so it may be needed even though it is empty now.
	inPlace := count
	if len(im.loads[len(im.loads)-1].sections) == 0 {
		inPlace++
	}
	base, isLoaded := im.file.HeaderAddress()
	switch {
	case !isLoaded:
		im.growUnloaded(loads, count*elffile.SegmentSize)
	case !im.growInPlace(loads[0], inPlace*elffile.SegmentSize):
		if im.moved = newMovedTable(count); !im.placeInWideGap(loads, base) && !im.placeInGap(loads, base) {
			im.placeAtEnd(loads, base)
		}
		old, excerpt := im.file.Header.Phoff, im.moved.excerpt
		excerpt.Addr, excerpt.Off, excerpt.Size = base+old, old+im.shift(base+old), uint64(len(im.file.Segments))*elffile.SegmentSize
	}
}

// growUnloaded handles a file whose linker script leaves the headers out of memory, so that all else can slide.
func (im *Image) growUnloaded(loads []elf.Prog64, size uint64) {
	first := im.inputEnd()
	for _, p := range loads {
		if p.Filesz > 0 {
			first = min(first, p.Off)
		}
	}
	im.inserted = insertion{offset: first, size: roomFor(im.file.Header.Phoff+size, first, loads)}
}

// roomFor returns by how much segments that start at an offset must slide to lie after end.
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
func (im *Image) growInPlace(first elf.Prog64, size uint64) bool {
	end := im.file.Header.Phoff + size
	// A small library's first segment is shorter than the new table, and grows into the padding after it.
	reaches := end <= first.Filesz || first.Filesz == first.Memsz && end <= elffile.PageSize &&
		!slices.ContainsFunc(im.file.Loaded, func(s *elffile.Section) bool {
			return s.Addr >= first.Vaddr+first.Memsz && (s.Addr < first.Vaddr+elffile.PageSize || s.Data != nil && s.Off < end)
		})
	if first.Off != 0 || im.file.Header.Phoff != elffile.HeaderSize || !reaches || !im.evict(first.Vaddr+end) {
		return false
	}
	grown := &im.segments[slices.Index(im.segments, first)]
	grown.Filesz, grown.Memsz = max(grown.Filesz, end), max(grown.Memsz, end)
	return true
}

// newMovedTable returns a table for count program headers and its own.
func newMovedTable(count uint64) *movedTable {
	section := func(name string, align, size uint64) *Section {
		return &Section{Name: name, Section64: elf.Section64{Type: uint32(elf.SHT_PROGBITS), Flags: uint64(elf.SHF_ALLOC), Size: size, Addralign: align}}
	}
	t := &movedTable{anchor: section(".phdr.anchor", 1, 0), excerpt: section(".phdr.excerpt", 1, 0)}
	t.table = section(".phdr", 8, (count+uint64(len(t.segments)))*elffile.SegmentSize)
	return t
}

// place puts the anchor at an address and an offset, and returns the address after the table. base is the ELF header's address.
func (t *movedTable) place(base, addr, offset uint64, flags elf.ProgFlag, align uint64) (end uint64) {
	spare := elffile.AlignUp(offset+1, t.table.Addralign)
	t.anchor.Addr, t.anchor.Off, t.anchor.Size = addr, offset, spare-offset
	t.table.Addr, t.table.Off = base+spare+t.table.Size, spare+t.table.Size
	t.segments[0] = segmentOf(elf.PT_LOAD, flags, align, t.anchor)
	t.segments[1] = segmentOf(elf.PT_LOAD, flags, align, &Section{Section64: elf.Section64{Addr: base + spare, Off: spare}}, t.table)
	return t.table.Addr + t.table.Size
}

// placeInWideGap puts the table after all else in the file, if the address for that still lies before the second segment.
// That spares a small file with a large alignment from sliding by as much.
func (im *Image) placeInWideGap(loads []elf.Prog64, base uint64) bool {
	offset, align := elffile.AlignUp(im.placeNewSegments(), elffile.PageSize), elffile.SegmentAlignment(loads[0])
	end := im.moved.place(base, base+offset, offset, elf.PF_R, align)
	return len(loads) > 1 && loads[0].Vaddr == base && loads[0].Memsz <= offset && offset < align && elffile.AlignUp(end, elffile.PageSize) <= loads[1].Vaddr
}

// placeInGap puts the table right after the first of the input's segments that has enough unused addresses behind it.
func (im *Image) placeInGap(loads []elf.Prog64, base uint64) bool {
	isSorted := true
	for i := 1; i < len(loads); i++ {
		isSorted = isSorted && (loads[i].Filesz == 0 || loads[i-1].Off+loads[i-1].Filesz <= loads[i].Off)
	}
	for i := 0; isSorted && i+1 < len(loads); i++ {
		before, next := loads[i], loads[i+1]
		// The table shares a page with the segment before it, so both must map the same bytes there.
		if before.Vaddr-before.Off != base || before.Filesz != before.Memsz || next.Filesz == 0 || elf.ProgFlag(before.Flags&next.Flags)&elf.PF_R == 0 {
			break
		}
		end := im.moved.place(base, before.Vaddr+before.Memsz, before.Off+before.Filesz, elf.ProgFlag(before.Flags), elffile.SegmentAlignment(before))
		room := roomFor(end-base, next.Off, loads[i+1:])
		if elffile.AlignUp(end, elffile.PageSize) > next.Vaddr {
			// It shares a page with the next one too.
			room = next.Vaddr - base - next.Off
		}
		if end <= next.Vaddr && next.Off+room >= end-base && room%largestAlignment(loads[i+1:]) == 0 && room < vaddr.Limit {
			im.inserted = insertion{addr: next.Vaddr, from: before.Off + before.Filesz, offset: next.Off, size: room}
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
func (im *Image) placeAtEnd(loads []elf.Prog64, base uint64) {
	addr := elffile.AlignUp(max(im.next, base+im.placeNewSegments()), elffile.PageSize)
	// strip closes up the file, but keeps each segment's offset equal to its address modulo
	// its alignment. If the anchor's alignment exceeds all padding, it keeps the offset itself.
	alignment := func(offset uint64) uint64 {
		for _, p := range loads {
			offset -= min(offset, p.Filesz)
		}
		return max(1<<bits.Len64(offset), im.alignmentFor(elf.PF_R))
	}
	offset := addr - base
	if base%alignment(offset) != 0 {
		offset = addr
	}
	im.next = im.moved.place(base, addr, offset, elf.PF_R, im.alignmentFor(elf.PF_R))
	im.moved.segments[0].Align = alignment(offset)
}

package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// perf knows a sample by its file offset, and two of its short cuts decide where the new code lies in the file.
//
// To find a line or a USDT probe, it turns an offset into an address by adding the difference that .text has. So if
// it can, the new code mirrors .text: it gets the same difference. That takes padding for all that is in memory but not
// in the file, which is .bss and the holes. New tables fill that padding where they fit.
//
// To find a name, it gives the variables of .bss the offsets that they would have if .bss were in the file. Code in that
// shadow would be reported under their names. Mirrored code is clear of it. Other code goes before the data if it must:
//
//	mirrored   [.text][.data][new tables][padding][new code]
//	packed     [.text][new code][.data][new tables]
//
// GNU strip packs the segments in the order of their physical addresses, which nothing else on Linux reads.
// So code that would fall into the shadow gets a physical address just below that of the data.

// inputEnd returns the file offset after all that is loaded of the input.
func (im *Image) inputEnd() uint64 { return fileEnd(im.keptLoads()) }

func fileEnd(loads []elf.Prog64) (end uint64) {
	for _, p := range loads {
		if p.Filesz > 0 {
			end = max(end, p.Off+p.Filesz)
		}
	}
	return end
}

// LeaveRoomForTables comes before the segment of new code. The padding before mirrored code is .bss, and the holes of an .eh_frame
// and of a .gopclntab that follow .text. The new tables can fill it only if it is wide enough, so the code gets a higher address, which costs nothing.
// growth is at least what the tables that follow the code, up to [Image.EndTables], add to the input's.
func (l *Layout) LeaveRoomForTables(growth uint64, goTableMoves bool) {
	// This allows for the alignment of the tables and of the hole, and for a moved program header table.
	slack := 3 * l.page
	text, frames := l.file.Section(".text"), l.file.Section(".eh_frame")
	leaveHole := frames != nil && frames.Size >= slack
	if text == nil || !leaveHole && !goTableMoves {
		return
	}
	_, end := l.file.Extent()
	// These are what the new tables need, and what they have, without the hole.
	need, room := growth+slack, vaddr.Virtual(l.file.Base, end)-(fileEnd(l.file.Loads())+text.Addr-text.Off)
	if frames != nil && (!leaveHole || frames.Addr < text.Addr) {
		// growth is only a bound, and what it has too much becomes padding. That must be less than there is now.
		if int64(room) <= int64(need) && !goTableMoves {
			return
		}
		need += frames.Size
		if header := l.file.Section(".eh_frame_hdr"); header != nil {
			need += header.Size
		}
	}
	l.tablesGoFirst = true
	if int64(room) < int64(need) {
		l.next += elffile.AlignUp(need-room, l.alignmentFor(elf.PF_R))
	}
}

// EndTables follows the tables that LeaveRoomForTables was told of. What comes after them was not counted in their room.
func (im *Image) EndTables() {
	if im.tablesGoFirst {
		(&Layout{im.draft}).StartSegment(elf.PF_R)
	}
}

// placeNewSegments gives the new segments' sections their offsets, and returns the offset after them.
func (im *Image) placeNewSegments() uint64 {
	im.codeSlide = slide{}
	segments := slices.DeleteFunc(slices.Clone(im.newSegments), func(l *newSegment) bool { return len(l.sections) == 0 })
	end := im.pack(segments, im.inputEnd())
	at := slices.IndexFunc(segments, func(l *newSegment) bool { return l.flags&elf.PF_X != 0 })
	if at < 0 {
		return end
	}
	code, loads := segments[at], im.keptLoads()
	data := im.findData(loads)
	goesFirst := data > 0 && code.sections[0].Off < im.shadowEnd(loads, segments[:at])
	if code.physical = 0; goesFirst {
		code.physical = loads[data].Paddr - 1
	}
	if end, ok := im.mirror(segments, at); ok {
		return end
	}
	if goesFirst {
		codeEnd := im.pack(segments[at:at+1], im.endOfPage(max(fileEnd(loads[:data]), im.tableEndBefore(loads[data].Off)), loads[data-1].Flags))
		im.codeSlide = slide{loads[data].Vaddr, roomFor(codeEnd, loads[data].Off, loads[data:])}
		segments = slices.Delete(segments, at, at+1)
	}
	return im.pack(segments, im.inputEnd())
}

// pack puts the segments one after the other from an offset on, and returns the offset after them.
func (im *Image) pack(segments []*newSegment, at uint64) uint64 {
	for _, l := range segments {
		first := l.sections[0]
		at += (first.Addr - at) & (l.align - 1)
		start := at
		for _, s := range l.sections {
			s.Off = start + s.Addr - first.Addr
			if s.hasBytes() {
				at = s.Off + s.Size
			}
		}
		at = im.endOfPage(at, uint32(l.flags))
	}
	return at
}

// endOfPage returns where the file can go on after a segment that ends at offset.
func (im *Image) endOfPage(offset uint64, flags uint32) uint64 {
	if elf.ProgFlag(flags)&elf.PF_X != 0 && im.codeStartsPage(im.page) {
		return elffile.AlignUp(offset, im.page)
	}
	return offset
}

// mirror places the segments so that the one with the code mirrors .text, unless that takes too much padding.
func (im *Image) mirror(segments []*newSegment, code int) (end uint64, ok bool) {
	text, first := im.file.Section(".text"), segments[code].sections[0]
	if text == nil {
		return 0, false
	}
	offset := first.Addr - text.Addr + text.Off + im.shift(text.Addr)
	at, rest := im.pack(segments[:code], im.inputEnd()), segments[code:code+1:code+1]
	for _, l := range segments[code+1:] {
		if end := im.pack([]*newSegment{l}, at); end <= offset {
			at = end
		} else {
			rest = append(rest, l)
		}
	}
	return im.pack(rest, offset), offset-at <= im.maxPadding && (offset-first.Addr)%segments[code].align == 0
}

// findData returns the first writable segment after the old code, if the new code can go before it in the file, and otherwise 0.
// patchelf adds one before the code, for the loader's tables.
func (im *Image) findData(loads []elf.Prog64) int {
	sawCode := false
	i := slices.IndexFunc(loads, func(p elf.Prog64) bool {
		sawCode = sawCode || elf.ProgFlag(p.Flags)&elf.PF_X != 0
		return sawCode && elf.ProgFlag(p.Flags)&elf.PF_W != 0
	})
	if i <= 0 || loads[i].Filesz == 0 || loads[i].Paddr != loads[i].Vaddr || !inFileOrder(loads) {
		return 0
	}
	// Segments that share a page of memory must map the same page of the file.
	end := loads[i-1].Vaddr + loads[i-1].Memsz
	if im.moved != nil && im.moved.table.Addr < loads[i].Vaddr {
		end = max(end, im.moved.table.Addr+im.moved.table.Size)
	}
	if elffile.AlignUp(end, im.page) > loads[i].Vaddr {
		return 0
	}
	return i
}

// tableEndBefore returns the end of a moved program header table that lies before offset in the file, or 0.
func (im *Image) tableEndBefore(offset uint64) uint64 {
	if im.moved == nil || im.moved.table.Off >= offset {
		return 0
	}
	return im.moved.table.Off + im.moved.table.Size
}

// shadowEnd returns the offset after the variables of the input and of the new segments, as perf sees them.
func (im *Image) shadowEnd(loads []elf.Prog64, added []*newSegment) (end uint64) {
	for _, s := range im.file.Loaded {
		// lld pads the protected data with a section that holds no variable.
		if at := slices.IndexFunc(loads, func(p elf.Prog64) bool { return s.Addr-p.Vaddr < p.Memsz }); s.Data == nil && s.Name != ".relro_padding" {
			end = max(end, loads[at].Off+s.Addr+s.Size-loads[at].Vaddr)
		}
	}
	for _, l := range added {
		last := l.sections[len(l.sections)-1]
		end = max(end, last.Off+last.Size)
	}
	return end
}

// assignOffsets places the sections in the file, and returns the offset after them.
func (im *Image) assignOffsets(table []*Section) uint64 {
	at := im.placeNewSegments()
	for _, s := range im.inputs[1:] {
		if !s.isEvicted() && s.isLoaded() {
			s.Off = im.shifted(s.Off, s.Addr)
		}
	}
	for _, s := range im.placeholders {
		p := im.segmentAt(s.Addr)
		s.Off = p.Off + s.Addr - p.Vaddr + im.shift(s.Addr)
	}
	if im.moved != nil {
		at = max(at, im.moved.table.Off+im.moved.table.Size)
	}
	for _, s := range table[1:] {
		if s.isLoaded() {
			continue
		}
		s.Off = elffile.AlignUp(at, min(max(s.Addralign, 1), elffile.PageSize))
		if s.hasBytes() {
			at = s.Off + s.Size
		}
	}
	return at
}

// paddingForLines returns the most padding that mirroring .text is worth.
func (im *Image) paddingForLines() uint64 {
	switch {
	case im.perfFinds(".debug_info") || im.file.Section(elffile.ProbeSection) != nil:
		return max(16<<20, im.smallPadding())
	case im.perfFinds(".symtab"):
		return im.smallPadding()
	}
	return 0
}

// smallPadding is what a file gets with or without debug information, so that both have the same program headers.
func (im *Image) smallPadding() uint64 { return max(fileEnd(im.file.Loads())/16, 64<<10) }

// perfFinds reports whether a section of the input is in the output or in its debug file.
func (im *Image) perfFinds(name string) bool {
	s := im.file.Section(name)
	return s != nil && (!im.Of(s).stripped || im.debugLink != nil)
}

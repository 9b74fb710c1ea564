package elfwrite

import (
	"cmp"
	"debug/elf"
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Finished is an output in which every byte but the build ID is decided.
type Finished struct {
	image  *Image
	chunks []chunk

	// The debug file is made from these. table includes the stripped sections.
	header   elf.Header64
	segments []elf.Prog64
	table    []*Section
}

// Finish makes the headers and the symbol tables, and stores the map in a note.
func (im *Image) Finish(moves *addrmap.Map) (*Finished, error) {
	im.findMovedFunctions(moves)
	im.extendExports()
	im.maxPadding = im.paddingForLines()
	im.iplt = im.findIPLT(moves)
	im.makeRoom()
	note := im.addUnloaded(addrmap.NoteSection, elf.SHT_NOTE, 4)
	table := im.numberSections()
	im.workers.Run(
		func() { im.writeSymbols(moves) },
		func() { note.Set(elffile.EncodeNote(addrmap.NoteOwner, addrmap.NoteType, moves.Encode(im.workers))) },
	)
	im.linkSections(table)
	f := &Finished{image: im, table: table}
	table = withoutStripped(table)

	header, end := im.file.Header, im.assignOffsets(table)
	if err := im.Fits(); err != nil {
		return nil, err
	}
	segments := im.programHeaders()
	header.Entry, header.Phnum, header.Shnum = im.entry, uint16(len(segments)), uint16(len(table))
	header.Shstrndx = uint16(im.renumber(uint32(header.Shstrndx)))
	if im.moved != nil {
		header.Phoff = im.moved.table.Off
	}
	headers := make([]elf.Section64, len(table))
	for i, s := range table {
		headers[i] = s.Section64
		if int(s.Link) >= len(table) {
			// It links to a stripped section.
			headers[i].Link = 0
		}
	}
	headers[0], header.Shoff = im.goTextHeader(header)
	var inFront extent
	if size := uint64(len(headers)) * elffile.SectionSize; header.Shoff != 0 {
		inFront = extent{header.Shoff, header.Shoff + size}
	} else {
		header.Shoff = elffile.AlignUp(end, 8)
		end = header.Shoff + size
	}

	f.header, f.segments = header, segments
	f.add(0, unpatched, flat.Bytes([]elf.Header64{header}))
	f.add(header.Phoff, unpatched, flat.Bytes(segments))
	if im.moved != nil {
		f.add(im.moved.excerpt.Off, unpatched, flat.Bytes(im.excerptOf(segments)))
	}
	f.addBetweenSections(inFront)
	for _, s := range table[1:] {
		switch {
		case s.Runs != nil:
			f.addRuns(s)
		case s.Parts != nil:
			f.add(s.Off, unpatched, s.Parts...)
		case s.input != nil && s.isLoaded():
			f.add(s.Off, s.input.Start(), s.input.Data)
		case s.input != nil:
			f.add(s.Off, unpatched, s.input.Data)
		}
	}
	f.add(header.Shoff, unpatched, flat.Bytes(headers))
	f.add(end, unpatched, im.file.Trailer)
	return f, nil
}

// add cuts bytes for a file offset into chunks. addr is their address in the input if they still need the patches.
func (f *Finished) add(offset uint64, addr vaddr.In, parts ...[]byte) {
	for _, part := range parts {
		for data := range slices.Chunk(part, chunkSize) {
			f.chunks = append(f.chunks, chunk{offset: offset, data: data, addr: addr})
			offset += uint64(len(data))
			if addr != unpatched {
				addr = vaddr.Add(addr, uint32(len(data)))
			}
		}
	}
}

// addRuns takes a section's runs over, so that their memory is free once the chunks are written.
func (f *Finished) addRuns(s *Section) {
	offset := s.Off
	for _, run := range s.Runs {
		f.chunks, offset = append(f.chunks, chunk{offset: offset, run: run}), offset+uint64(run.Size)
	}
	s.Runs = nil
}

// extent is a run of the input's file offsets, which may need 64 bits.
type extent struct{ start, end uint64 }

// addBetweenSections copies the loaded bytes that belong to no section and no header, such as the traps between code sections.
func (f *Finished) addBetweenSections(sectionHeaders extent) {
	im, tableSize := f.image, uint64(len(f.segments))*elffile.SegmentSize
	if im.moved != nil {
		// An excerpt takes the old table's place.
		tableSize = uint64(len(im.file.Segments)) * elffile.SegmentSize
	}
	skipped := []extent{{0, elffile.HeaderSize}, sectionHeaders, {math.MaxUint64, math.MaxUint64}}
	if _, isLoaded := im.file.HeaderAddress(); isLoaded {
		skipped = append(skipped, extent{im.file.Header.Phoff, im.file.Header.Phoff + tableSize})
	}
	for _, s := range im.file.Loaded {
		if s.Data != nil {
			skipped = append(skipped, extent{s.Off, s.Off + s.Size})
		}
		if now := im.Of(s); now.nudged {
			skipped = append(skipped, extent{now.Off, now.Off + now.Size})
		}
	}
	slices.SortFunc(skipped, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	for _, p := range im.keptLoads() {
		shift := im.shift(p.Vaddr)
		at, limit := p.Off-shift, p.Off-shift+p.Filesz
		for _, s := range skipped {
			if end := min(s.start, limit, uint64(len(im.file.Data))); at < end {
				f.add(at+shift, unpatched, im.file.Data[at:end])
			}
			at = max(at, s.end)
		}
	}
}

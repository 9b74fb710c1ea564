package elfwrite

import (
	"cmp"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"io"
	"slices"
	"sort"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Finished is a file whose every byte is decided.
type Finished struct {
	image  *Image
	chunks []chunk
	// Size is that of the file.
	Size uint64

	// These are for the debug file, whose table goes on with the stripped sections.
	header   elf.Header64
	segments []elf.Prog64
	table    []*Section
}

// chunk is a run of the output that one worker writes at a time.
type chunk struct {
	offset uint64
	data   []byte
	// addr is the input address of data that takes patches, or 0.
	addr uint32
}

// chunkSize keeps a chunk in the cache from being patched to being written.
const chunkSize = 256 << 10

// Finish makes the headers and the symbol tables. The last segment must be read-only data.
func (im *Image) Finish(moves *addrmap.Map) (*Finished, error) {
	im.makeRoom()
	note := im.AddUnloaded(addrmap.NoteSection, elf.SHT_NOTE, 4)
	table := im.numberSections()
	im.workers.Run(
		func() { im.writeSymbols(moves) },
		func() { note.Set(elffile.EncodeNote(addrmap.NoteOwner, addrmap.NoteType, moves.Encode())) },
	)
	im.linkSections(table)
	f := &Finished{image: im, table: table}
	table = withoutStripped(table)

	header := im.file.Header
	header.Shoff = elffile.AlignUp(im.assignOffsets(table), 8)
	if err := im.Fits(); err != nil {
		return nil, err
	}
	segments := im.programHeaders()
	header.Entry, header.Phnum, header.Shnum = uint64(im.Entry), uint16(len(segments)), uint16(len(table))
	header.Shstrndx = uint16(im.renumber(uint32(header.Shstrndx)))
	if im.moved != nil {
		header.Phoff = im.moved.table.Off
	}
	headers := make([]elf.Section64, len(table))
	for i, s := range table {
		if headers[i] = s.Section64; int(s.Link) >= len(table) {
			headers[i].Link = 0
		}
	}

	f.header, f.segments = header, segments
	f.add(0, 0, flat.Bytes([]elf.Header64{header}))
	f.add(header.Phoff, 0, flat.Bytes(segments))
	if im.moved != nil {
		f.add(im.moved.excerpt.Off, 0, flat.Bytes(im.excerpt(segments)))
	}
	f.addBetweenSections()
	for _, s := range table[1:] {
		switch {
		case s.Parts != nil:
			f.add(s.Off, 0, s.Parts...)
		case s.input != nil && s.isLoaded():
			f.add(s.Off, s.input.Start(), s.input.Data)
		case s.input != nil:
			f.add(s.Off, 0, s.input.Data)
		}
	}
	f.add(header.Shoff, 0, flat.Bytes(headers), im.trailer())
	return f, nil
}

func (f *Finished) add(offset uint64, addr uint32, parts ...[]byte) {
	for _, part := range parts {
		for data := range slices.Chunk(part, chunkSize) {
			f.chunks = append(f.chunks, chunk{offset, data, addr})
			if offset += uint64(len(data)); addr != 0 {
				addr += uint32(len(data))
			}
		}
	}
	f.Size = max(f.Size, offset)
}

// addBetweenSections copies the loaded bytes that belong to no section and to no header.
func (f *Finished) addBetweenSections() {
	type span struct{ start, end uint64 }
	im, tableSize := f.image, uint64(len(f.segments))*elffile.SegmentSize
	if im.moved != nil {
		// An excerpt takes the old table's place.
		tableSize = uint64(len(im.file.Segments)) * elffile.SegmentSize
	}
	skipped := []span{{0, elffile.HeaderSize}, {im.inserted.from, im.inserted.offset}, {im.inputEnd(), im.inputEnd()}}
	if _, isLoaded := im.file.HeaderAddress(); isLoaded {
		skipped = append(skipped, span{im.file.Header.Phoff, im.file.Header.Phoff + tableSize})
	}
	for _, s := range im.file.Loaded {
		if s.Data != nil {
			skipped = append(skipped, span{s.Off, s.Off + s.Size})
		}
	}
	slices.SortFunc(skipped, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	at := uint64(0)
	for _, s := range skipped {
		if end := min(s.start, im.inputEnd()); at < end && at < im.inserted.offset {
			f.add(at, 0, im.file.Data[at:end])
		} else if at < end {
			f.add(at+im.inserted.size, 0, im.file.Data[at:end])
		}
		at = max(at, s.end)
	}
}

// patch applies the patches to data, a copy of the input from addr on.
func (im *Image) patch(data []byte, addr uint32) {
	end := addr + uint32(len(data))
	for _, list := range im.Patches {
		if len(list) == 0 || list[0].Addr >= end || list[len(list)-1].Addr+4 <= addr {
			continue
		}
		for _, p := range list[sort.Search(len(list), func(i int) bool { return list[i].Addr+4 > addr }):] {
			if p.Addr >= end {
				break
			}
			if p.Addr >= addr && p.Addr+4 <= end {
				binary.LittleEndian.PutUint32(data[p.Addr-addr:], p.Value)
				continue
			}
			for i := range uint32(4) {
				if at := p.Addr + i - addr; at < uint32(len(data)) {
					data[at] = byte(p.Value >> (8 * i))
				}
			}
		}
	}
}

// Write writes the file to out, which must be empty, with a build ID that is derived from its content.
func (f *Finished) Write(ctx context.Context, out io.WriterAt) error {
	im := f.image
	buffers := make([][]byte, im.workers.Count())
	sums := make([]xxh3.Uint128, len(f.chunks))
	err := im.workers.Try(len(f.chunks), func(worker, i int) error {
		c := f.chunks[i]
		if c.addr != 0 {
			buffers[worker] = append(buffers[worker][:0], c.data...)
			c.data = buffers[worker]
			im.patch(c.data, c.addr)
		}
		sums[i] = xxh3.Hash128(c.data)
		_, err := out.WriteAt(c.data, int64(c.offset))
		return cmp.Or(ctx.Err(), err)
	})
	note, section := im.file.BuildID()
	if err != nil || section == nil {
		return err
	}
	id := sha256.Sum256(flat.Bytes(sums))
	_, err = out.WriteAt(id[:min(len(id), len(note.Desc))], int64(im.Of(section).Off+note.Offset))
	return err
}

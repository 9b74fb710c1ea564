package elfwrite

import (
	"debug/elf"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// Strip takes a section that is not loaded out of the output. The debug file gets it, if there is one.
func (s *Section) Strip() { s.stripped = true }

// AddDebug adds a debug section that the input lacks. It is stripped if .debug_info is.
func (im *Image) AddDebug(name string, parts ...[]byte) {
	im.addUnloaded(name, elf.SHT_PROGBITS, 1, parts...).stripped = im.Of(im.file.Section(".debug_info")).stripped
}

// StripSymbols strips the symbol table and its names.
func (im *Image) StripSymbols() {
	symbols := im.file.Symbols.Section
	if symbols == nil {
		return
	}
	im.Of(symbols).Strip()
	if names := im.inputs[symbols.Link]; symbols.Link != uint32(im.file.Header.Shstrndx) && !names.isLoaded() {
		names.Strip()
	}
}

// LinkDebugFile adds the section through which debuggers find a separate debug file. It holds the
// file's name and its checksum, which [Written.WriteDebugFile] fills in.
func (im *Image) LinkDebugFile(name string) {
	const checksumSize = 4
	link := append([]byte(name), make([]byte, 4-len(name)%4+checksumSize)...)
	im.debugLink = im.addUnloaded(".gnu_debuglink", elf.SHT_PROGBITS, 4, link)
}

// withoutStripped cuts off the stripped sections, which end the table.
func withoutStripped(table []*Section) []*Section {
	if i := slices.IndexFunc(table, func(s *Section) bool { return s.stripped }); i >= 0 {
		return table[:i]
	}
	return table
}

// WriteDebugFile writes what objcopy --only-keep-debug would make of the unstripped output,
// and stores that file's checksum in the output.
func (w *Written) WriteDebugFile(debug io.Writer, output interface {
	io.ReaderAt
	io.WriterAt
},
) error {
	f := w.finished
	link := f.image.debugLink
	file := elffile.Plain{Header: f.header, Segments: slices.Clone(f.segments)}
	for i := range file.Segments {
		p := &file.Segments[i]
		p.Off, p.Filesz = p.Vaddr%max(p.Align, 1), 0
		// objcopy refuses a PT_PHDR that no segment loads, and eu-unstrip wants the other entries in their places.
		if elf.ProgType(p.Type) == elf.PT_PHDR {
			*p = elf.Prog64{}
		}
	}
	for _, s := range f.table {
		section := elffile.PlainSection{Section64: s.Section64, Parts: s.Parts}
		switch {
		case s.isLoaded() && elf.SectionType(s.Type) == elf.SHT_NOTE:
			// Notes are read back from the output, since only that has the new build ID.
			section.Parts = [][]byte{make([]byte, s.Size)}
			if _, err := output.ReadAt(section.Parts[0], int64(s.Off)); err != nil {
				return err
			}
		case s == link:
			// It only keeps the later sections' numbers.
			section = elffile.PlainSection{}
		case s.isLoaded():
			section.Type, section.Parts = uint32(elf.SHT_NOBITS), nil
		case s.Parts == nil:
			section.Parts = [][]byte{s.input.Data}
		}
		file.Sections = append(file.Sections, section)
	}
	checksum := crc32.NewIEEE()
	if err := file.Write(io.MultiWriter(debug, checksum)); err != nil {
		return err
	}
	_, err := output.WriteAt(binary.LittleEndian.AppendUint32(nil, checksum.Sum32()), int64(link.Off+link.Size-4))
	return err
}

package elffile

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// mendHeaders returns a copy of a section table with sound values in the fields that a rewrite can do without.
//
// The loader reads no section header, so a fault in one goes unnoticed. For one, patchelf lets the program
// headers of a Go program grow over the first.
func mendHeaders(table []byte, names uint16, fileSize uint64) []elf.Section64 {
	headers := slices.Clone(flat.Records[elf.Section64](table))
	for i := range headers {
		h := &headers[i]
		kind := elf.SectionType(h.Type)
		if i == 0 || kind == elf.SHT_NULL {
			*h = elf.Section64{}
			continue
		}
		if uint64(h.Name) >= headers[names].Size {
			h.Name = 0
		}
		if h.Link >= uint32(len(headers)) && kind != elf.SHT_SYMTAB && kind != elf.SHT_DYNSYM {
			h.Link = 0
		}
		if h.Size == 0 && h.Off > fileSize || kind == elf.SHT_NOBITS && h.Off >= vaddr.Limit {
			h.Off = fileSize
		}
		if h.Addralign&(h.Addralign-1) != 0 || h.Addralign >= vaddr.Limit {
			h.Addralign = guessAlignment(h)
		}
	}
	return headers
}

// guessAlignment takes a loaded section to need all the alignment that it has.
func guessAlignment(h *elf.Section64) uint64 {
	switch {
	// A note's alignment also says how it is padded.
	case elf.SectionType(h.Type) == elf.SHT_NOTE:
		return 4
	case h.Addr == 0:
		return 8
	}
	return min(h.Addr&-h.Addr, PageSize)
}

// Mended shows a file to the standard library's readers with the section headers that [Parse] would make of it.
func Mended(data []byte) io.ReaderAt {
	f := File{Data: data}
	if err := f.readHeader(); err != nil && !errors.Is(err, errObject) {
		return bytes.NewReader(data)
	}
	table, ok := f.slice(f.Header.Shoff, uint64(f.Header.Shnum)*SectionSize)
	if !ok {
		return bytes.NewReader(data)
	}
	// The old table may share bytes with something else, so the new one goes behind the file.
	f.Header.Shoff = uint64(len(data))
	return joinedReader{flat.Bytes([]elf.Header64{f.Header}), data[HeaderSize:], flat.Bytes(mendHeaders(table, f.Header.Shstrndx, uint64(len(data))))}
}

// joinedReader reads its parts as one file.
type joinedReader [][]byte

func (parts joinedReader) ReadAt(to []byte, offset int64) (n int, err error) {
	skip := uint64(offset)
	for _, part := range parts {
		start := min(skip, uint64(len(part)))
		n += copy(to[n:], part[start:])
		skip -= start
	}
	if n < len(to) {
		return n, io.EOF
	}
	return n, nil
}

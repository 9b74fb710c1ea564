package elffile

import (
	"bufio"
	"debug/elf"
	"io"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

// Plain is an ELF file to be written that is never loaded, such as a separate debug file. Its sections may lie anywhere in it.
type Plain struct {
	Header   elf.Header64
	Segments []elf.Prog64
	Sections []PlainSection
}

// PlainSection is a section header with its content. Write sets its offset, and its size unless it has no parts.
type PlainSection struct {
	elf.Section64
	Parts [][]byte
}

// Write writes the headers, and then the sections in order.
func (p *Plain) Write(out io.Writer) error {
	header, table := p.Header, make([]elf.Section64, len(p.Sections))
	header.Phoff, header.Phnum = 0, uint16(len(p.Segments))
	if len(p.Segments) > 0 {
		header.Phoff = HeaderSize
	}
	header.Shoff, header.Shnum = HeaderSize+uint64(len(p.Segments))*SegmentSize, uint16(len(table))
	parts := [][]byte{flat.Bytes([]elf.Header64{header}), flat.Bytes(p.Segments), flat.Bytes(table)}
	at := header.Shoff + uint64(len(table))*SectionSize
	for i := range table {
		s := &p.Sections[i]
		if elf.SectionType(s.Type) == elf.SHT_NULL {
			continue
		}
		table[i] = s.Section64
		table[i].Off = at
		if s.Parts == nil {
			continue
		}
		table[i].Off, table[i].Size = AlignUp(at, min(max(s.Addralign, 1), PageSize)), 0
		parts = append(append(parts, make([]byte, table[i].Off-at)), s.Parts...)
		for _, part := range s.Parts {
			table[i].Size += uint64(len(part))
		}
		at = table[i].Off + table[i].Size
	}
	// The buffer keeps its first error for Flush.
	buffered := bufio.NewWriterSize(out, 256<<10)
	for _, part := range parts {
		_, _ = buffered.Write(part)
	}
	return buffered.Flush()
}

// Package elffile reads a linked ELF file for the other stages.
//
// The input may be damaged, and may be gigabytes long. debug/elf would copy its tables, and leave each
// caller to check every offset. So [Parse] checks the headers once, and after that the file's slices
// and strings point straight into its bytes. Later stages can count on the loaded sections not
// overlapping, and on each showing the bytes that the loader maps at its address.
//
// The ELF structures hold 64-bit virtual addresses. The methods here take and return a vaddr.In,
// which counts from [File.Base]. The package knows no instruction and no relocation type.
package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

const (
	// MaxSymbols keeps symbol numbers and the memory spent on them in bounds.
	MaxSymbols = 1 << 28
	// MaxSections leaves room below the reserved section numbers for the sections that a rewrite adds.
	MaxSections = 65000
	// PageSize is the size of the smallest page. What two segments may share depends on [File.LargestPage].
	PageSize = 4096

	// HeaderSize, SegmentSize and SectionSize are the sizes of the ELF64 headers.
	HeaderSize, SegmentSize, SectionSize = 64, 56, 64
)

// File is a linked executable or shared library.
type File struct {
	Data   []byte
	Header elf.Header64
	// Base is what addresses count from. The ELF structures themselves hold virtual addresses.
	Base     vaddr.Base
	Segments []elf.Prog64
	Sections []Section
	// Symbols is .symtab, which a stripped file lacks, and DynamicSymbols is .dynsym, with its section numbers put right.
	Symbols, DynamicSymbols SymbolTable
	// Dynamic is the whole dynamic section, with the DT_NULL that ends it and any entries after that.
	Dynamic     []elf.Dyn64
	DynamicAddr vaddr.In
	// Loaded holds the sections that take up addresses, in address order.
	Loaded []*Section
	// Trailer is what was appended to the file after it was linked, such as an archive.
	Trailer []byte

	// likely holds the largest loaded section in each run of 1<<likelyShift addresses, which answers most questions without a search.
	likely      [likelyCount]*Section
	likelyShift uint8
}

const likelyCount = 256

// Damaged is the error for a file that breaks the format.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("is cut short or damaged (%s); link it again", fmt.Sprintf(format, args...))
}

// Is reports whether data starts as an ELF file does.
func Is(data []byte) bool { return bytes.HasPrefix(data, []byte(elf.ELFMAG)) }

// Parse checks the headers of data. Its errors are worded to follow the file's name: "is not an ELF file".
func Parse(data []byte) (*File, error) {
	f := &File{Data: data}
	for _, step := range []func() error{f.readHeader, f.readSegments, f.readSections, f.checkLoaded, f.readTables} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// ParseObject is Parse for an object file. The result has no segments, and only its sections and symbols may be used.
func ParseObject(data []byte) (*File, error) {
	f := &File{Data: data}
	// Only its type keeps the header of an object from passing.
	if err := f.readHeader(); !errors.Is(err, errObject) {
		return nil, cmp.Or(err, errors.New("is not an object file"))
	}
	if err := f.readSections(); err != nil {
		return nil, err
	}
	return f, f.readTables()
}

var errObject = errors.New("is not a linked program (its type is ET_REL); name an executable or a shared library")

func (f *File) readHeader() error {
	if !Is(f.Data) {
		return errors.New("is not an ELF file; name a linked Linux executable or shared library")
	}
	if len(f.Data) < HeaderSize {
		return Damaged("no whole header")
	}
	f.Header = flat.Records[elf.Header64](f.Data)[0]
	h := &f.Header
	switch machine, kind := elf.Machine(h.Machine), elf.Type(h.Type); {
	case elf.Class(h.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Data(h.Ident[elf.EI_DATA]) != elf.ELFDATA2LSB:
		return errors.New("is a 32-bit or big-endian file; only x86-64 and AArch64 are supported")
	case machine != elf.EM_X86_64 && machine != elf.EM_AARCH64:
		return fmt.Errorf("is for another machine (%v); only x86-64 and AArch64 are supported", machine)
	case kind != elf.ET_EXEC && kind != elf.ET_DYN && kind != elf.ET_REL:
		return fmt.Errorf("is not a linked program (its type is %v); name an executable or a shared library", kind)
	case h.Shoff == 0:
		return errors.New("has no section headers; use the file as the linker wrote it, before stripping")
	case h.Shnum == 0 || h.Shnum > MaxSections:
		return fmt.Errorf("has more than %d sections; link it with fewer output sections", MaxSections)
	case h.Phentsize != SegmentSize && kind != elf.ET_REL || h.Shentsize != SectionSize || h.Shstrndx >= h.Shnum:
		return Damaged("bad header")
	case kind == elf.ET_REL:
		return errObject
	}
	return nil
}

func (f *File) slice(offset, size uint64) ([]byte, bool) {
	if offset > uint64(len(f.Data)) || size > uint64(len(f.Data))-offset {
		return nil, false
	}
	return f.Data[offset : offset+size : offset+size], true
}

func (f *File) readSegments() error {
	table, ok := f.slice(f.Header.Phoff, uint64(f.Header.Phnum)*SegmentSize)
	if !ok {
		return Damaged("the program headers lie past its end")
	}
	f.Segments = slices.Clone(flat.Records[elf.Prog64](table))
	var end, fileEnd uint64
	for _, p := range f.Segments {
		if elf.ProgType(p.Type) != elf.PT_LOAD {
			continue
		}
		if _, ok := f.slice(p.Off, p.Filesz); !ok && p.Filesz > 0 || p.Filesz > p.Memsz || p.Vaddr < end {
			return Damaged("bad segment at %#x", p.Vaddr)
		}
		end = p.Vaddr + p.Memsz
		if end < p.Vaddr {
			return Damaged("bad segment at %#x", p.Vaddr)
		}
		fileEnd = max(fileEnd, p.Off+p.Filesz)
	}
	if end == 0 {
		return Damaged("nothing to load")
	}
	// The base is a multiple of the largest alignment, so that an address is aligned just when its virtual address is.
	// It lies strictly below the image, because many tables use address 0 for none.
	start := f.Segment(elf.PT_LOAD).Vaddr
	if end >= vaddr.Limit && start > 0 {
		f.Base = vaddr.Base((start - 1) &^ (maxAlignment - 1))
	}
	if end-uint64(f.Base) >= vaddr.Limit || fileEnd >= vaddr.Limit {
		return errors.New("spans more than 2 GiB when loaded, which is out of the reach of moved code; allocate its largest arrays at run time")
	}
	return nil
}

func (f *File) readSections() error {
	table, ok := f.slice(f.Header.Shoff, uint64(f.Header.Shnum)*SectionSize)
	if !ok {
		return Damaged("the section headers lie past its end")
	}
	headers := mendHeaders(table, f.Header.Shstrndx, uint64(len(f.Data)))
	f.Sections = make([]Section, len(headers))
	for i, h := range headers {
		s := &f.Sections[i]
		*s = Section{Section64: h, Index: i, base: f.Base}
		if h.Link >= uint32(len(headers)) {
			return Damaged("the symbols in section %d have no names", i)
		}
		if !s.Is(elf.SHT_NOBITS) && !s.Is(elf.SHT_NULL) {
			if s.Data, ok = f.slice(h.Off, h.Size); !ok {
				return Damaged("section %d lies past its end", i)
			}
		}
	}
	for i := range f.Sections {
		f.Sections[i].Name = cString(f.Sections[f.Header.Shstrndx].Data, headers[i].Name)
	}
	f.listLoaded()
	f.findTrailer()
	return nil
}

func (f *File) listLoaded() {
	f.Loaded, f.likely = nil, [likelyCount]*Section{}
	var end vaddr.In
	for i := range f.Sections {
		// .tbss is left out: it has an address, but the next section may have the same one.
		if s := &f.Sections[i]; s.Has(elf.SHF_ALLOC) && s.Size > 0 && (s.Data != nil || !s.Has(elf.SHF_TLS)) {
			f.Loaded, end = append(f.Loaded, s), max(end, s.End())
		}
	}
	f.likelyShift = uint8(bits.Len32(uint32(end / likelyCount)))
	for _, s := range f.Loaded {
		for i := s.Start() >> f.likelyShift; i <= (s.End()-1)>>f.likelyShift && i < likelyCount; i++ {
			if f.likely[i] == nil || s.Size > f.likely[i].Size {
				f.likely[i] = s
			}
		}
	}
	slices.SortStableFunc(f.Loaded, func(a, b *Section) int { return cmp.Compare(a.Addr, b.Addr) })
}

func (f *File) findTrailer() {
	end := f.Header.Shoff + uint64(len(f.Sections))*SectionSize
	for _, p := range f.Loads() {
		if p.Filesz > 0 {
			end = max(end, p.Off+p.Filesz)
		}
	}
	for i := range f.Sections {
		if s := &f.Sections[i]; s.Data != nil {
			end = max(end, s.Off+s.Size)
		}
	}
	f.Trailer = f.Data[end:]
}

// checkLoaded makes sure that the sections show the bytes that the loader maps.
func (f *File) checkLoaded() error {
	var end uint64
	for _, s := range f.Loaded {
		if s.Data == nil && s.Has(elf.SHF_EXECINSTR) {
			return errors.New("holds only debug information; name the program itself")
		}
		start, ok := f.Base.In(s.Addr)
		if s.Addr < end || !ok || s.Size >= vaddr.Limit-uint64(start) {
			return Damaged("section %q overlaps another", s.Name)
		}
		end = s.Addr + s.Size
	}
	for _, s := range f.Loaded {
		mapped := slices.ContainsFunc(f.Segments, func(p elf.Prog64) bool {
			if elf.ProgType(p.Type) != elf.PT_LOAD || s.Addr < p.Vaddr {
				return false
			}
			if s.Data == nil {
				return s.Addr+s.Size <= p.Vaddr+p.Memsz
			}
			return s.Addr+s.Size <= p.Vaddr+p.Filesz && s.Off-p.Off == s.Addr-p.Vaddr
		})
		if !mapped {
			return Damaged("section %q lies outside the segments", s.Name)
		}
	}
	return nil
}

func (f *File) readTables() error {
	for i := range f.Sections {
		switch s := &f.Sections[i]; elf.SectionType(s.Type) {
		case elf.SHT_SYMTAB:
			if s.Size/SymbolSize > MaxSymbols {
				return fmt.Errorf("has more than %d symbols; link it with -Wl,--discard-locals", MaxSymbols)
			}
			f.Symbols = f.symbolTable(s)
		case elf.SHT_DYNSYM:
			f.DynamicSymbols = f.symbolTable(s)
			f.DynamicSymbols.List = f.withTrueSections(f.DynamicSymbols.List)
		case elf.SHT_DYNAMIC:
			if s.Has(elf.SHF_ALLOC) {
				f.Dynamic, f.DynamicAddr = flat.Records[elf.Dyn64](s.Data), s.Start()
			}
		}
	}
	return nil
}

// Address converts a virtual address that is known to lie in the image. For any other, use Base.In.
func (f *File) Address(virtual uint64) vaddr.In { return vaddr.In(virtual - uint64(f.Base)) }

// IsPIC reports whether the file may be loaded at any address.
func (f *File) IsPIC() bool { return elf.Type(f.Header.Type) == elf.ET_DYN }

func cString(table []byte, offset uint32) string {
	if uint64(offset) >= uint64(len(table)) {
		return ""
	}
	text, _, _ := bytes.Cut(table[offset:], []byte{0})
	return flat.String(text)
}

// Package elffile is a checked view of a linked x86-64 ELF file. It copies
// next to nothing: its slices and strings point into the file's bytes.
package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

const (
	// MaxSymbols keeps symbol numbers and the memory spent on them in bounds.
	MaxSymbols = 1 << 28
	// MaxSections leaves room below the reserved section numbers for the sections that a rewrite adds.
	MaxSections = 65000
	// PageSize is the size of a small page.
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
	// Symbols is .symtab, which a stripped file lacks, and DynamicSymbols is .dynsym.
	Symbols, DynamicSymbols SymbolTable
	// Dynamic is the whole dynamic section, with its closing and spare entries.
	Dynamic     []elf.Dyn64
	DynamicAddr vaddr.In
	// Loaded holds the sections that take up addresses, in address order.
	Loaded []*Section
}

// Section is a section header with its name and content.
type Section struct {
	elf.Section64
	Index int
	Name  string
	base  vaddr.Base
	// Data is nil for a section that takes no room in the file.
	Data []byte
}

// Has reports whether the section has the flag.
func (s *Section) Has(flag elf.SectionFlag) bool { return elf.SectionFlag(s.Flags)&flag != 0 }

// Is reports whether the section has the type.
func (s *Section) Is(kind elf.SectionType) bool { return elf.SectionType(s.Type) == kind }

// Start is a loaded section's first address.
func (s *Section) Start() vaddr.In { return vaddr.In(s.Addr - uint64(s.base)) }

// End is the address after a loaded section.
func (s *Section) End() vaddr.In { return vaddr.Add(s.Start(), uint32(s.Size)) }

// Range returns the addresses of a loaded section.
func (s *Section) Range() vaddr.InRange { return vaddr.Between(s.Start(), s.End()) }

// IsCode reports whether the section holds loaded instructions.
func (s *Section) IsCode() bool {
	return s.Has(elf.SHF_ALLOC) && s.Has(elf.SHF_EXECINSTR) && s.Data != nil
}

// Damaged is the error for a file that breaks the format.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("is cut short or damaged (%s); link it again", fmt.Sprintf(format, args...))
}

// Is reports whether data starts as an ELF file does.
func Is(data []byte) bool { return bytes.HasPrefix(data, []byte(elf.ELFMAG)) }

// Parse checks the headers of data. Its errors read as a continuation of the file's name.
func Parse(data []byte) (*File, error) {
	f := &File{Data: data}
	for _, step := range []func() error{f.readHeader, f.readSegments, f.readSections, f.checkLoaded, f.readTables} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return f, nil
}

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
		return errors.New("is a 32-bit or big-endian file; only x86-64 is supported")
	case machine != elf.EM_X86_64:
		return fmt.Errorf("is for another machine (%v); only x86-64 is supported", machine)
	case kind != elf.ET_EXEC && kind != elf.ET_DYN:
		return fmt.Errorf("is not a linked program (its type is %v); name an executable or a shared library", kind)
	case h.Shoff == 0:
		return errors.New("has no section headers; use the file as the linker wrote it, before stripping")
	case h.Shnum == 0 || h.Shnum > MaxSections:
		return fmt.Errorf("has more than %d sections; link it with fewer output sections", MaxSections)
	case h.Phentsize != SegmentSize || h.Shentsize != SectionSize || h.Shstrndx >= h.Shnum:
		return Damaged("bad header")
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
		if end = p.Vaddr + p.Memsz; end < p.Vaddr {
			return Damaged("bad segment at %#x", p.Vaddr)
		}
		fileEnd = max(fileEnd, p.Off+p.Filesz)
	}
	if end == 0 {
		return Damaged("nothing to load")
	}
	// The base keeps every alignment, and lies below the image, since address 0 often stands for none.
	if start := f.Segment(elf.PT_LOAD).Vaddr; end >= vaddr.Limit && start > 0 {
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
	headers := flat.Records[elf.Section64](table)
	f.Sections = make([]Section, len(headers))
	for i, h := range headers {
		s := &f.Sections[i]
		*s = Section{Section64: h, Index: i, base: f.Base}
		if h.Link >= uint32(len(headers)) || h.Addralign&(h.Addralign-1) != 0 || h.Addralign >= vaddr.Limit {
			return Damaged("bad header of section %d", i)
		}
		if !s.Is(elf.SHT_NOBITS) && !s.Is(elf.SHT_NULL) {
			if s.Data, ok = f.slice(h.Off, h.Size); !ok {
				return Damaged("section %d lies past its end", i)
			}
		}
	}
	for i := range f.Sections {
		s := &f.Sections[i]
		s.Name = cString(f.Sections[f.Header.Shstrndx].Data, s.Section64.Name)
		// .tbss has an address but no room of its own.
		if s.Has(elf.SHF_ALLOC) && s.Size > 0 && (s.Data != nil || !s.Has(elf.SHF_TLS)) {
			f.Loaded = append(f.Loaded, s)
		}
	}
	slices.SortStableFunc(f.Loaded, func(a, b *Section) int { return cmp.Compare(a.Addr, b.Addr) })
	return nil
}

// checkLoaded makes sure that the sections show the bytes that the loader maps.
func (f *File) checkLoaded() error {
	var end uint64
	for _, s := range f.Loaded {
		if s.Data == nil && s.Has(elf.SHF_EXECINSTR) {
			return errors.New("holds only debug information; name the program itself")
		}
		if start, ok := f.Base.In(s.Addr); s.Addr < end || !ok || s.Size >= vaddr.Limit-uint64(start) {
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
		case elf.SHT_DYNAMIC:
			if s.Has(elf.SHF_ALLOC) {
				f.Dynamic, f.DynamicAddr = flat.Records[elf.Dyn64](s.Data), s.Start()
			}
		}
	}
	return nil
}

// Section returns the first section with the name, or nil.
func (f *File) Section(name string) *Section {
	for i := range f.Sections {
		if f.Sections[i].Name == name {
			return &f.Sections[i]
		}
	}
	return nil
}

// SectionAt returns the loaded section that holds addr, or nil.
func (f *File) SectionAt(addr vaddr.In) *Section {
	i := sort.Search(len(f.Loaded), func(i int) bool { return f.Loaded[i].End() > addr })
	if i == len(f.Loaded) || f.Loaded[i].Start() > addr {
		return nil
	}
	return f.Loaded[i]
}

// At returns the file's bytes from addr to the end of its section, or nil.
func (f *File) At(addr vaddr.In) []byte {
	if s := f.SectionAt(addr); s != nil && s.Data != nil {
		return s.Data[addr-s.Start():]
	}
	return nil
}

// Offset returns the file offset of addr, for which At must have bytes.
func (f *File) Offset(addr vaddr.In) uint32 {
	s := f.SectionAt(addr)
	return uint32(s.Off) + vaddr.Distance(s.Start(), addr)
}

// Segment returns the first program header of the type, or nil.
func (f *File) Segment(kind elf.ProgType) *elf.Prog64 {
	for i := range f.Segments {
		if elf.ProgType(f.Segments[i].Type) == kind {
			return &f.Segments[i]
		}
	}
	return nil
}

// Extent returns the first address of the loaded image and the one after it.
func (f *File) Extent() (start, end vaddr.In) {
	for _, p := range f.Segments {
		if elf.ProgType(p.Type) == elf.PT_LOAD {
			end = f.Address(p.Vaddr + p.Memsz)
		}
	}
	return f.Address(f.Segment(elf.PT_LOAD).Vaddr), end
}

// Address converts a virtual address that is known to lie in the image. For any other, use Base.In.
func (f *File) Address(virtual uint64) vaddr.In { return vaddr.In(virtual - uint64(f.Base)) }

// IsPIC reports whether the file may be loaded at any address.
func (f *File) IsPIC() bool { return elf.Type(f.Header.Type) == elf.ET_DYN }

// IsLibrary reports whether the file is a shared library and not a program.
func (f *File) IsLibrary() bool {
	flags, _ := f.DynamicValue(elf.DT_FLAGS_1)
	_, named := f.DynamicValue(elf.DT_SONAME)
	return f.IsPIC() && elf.DynFlag1(flags)&elf.DF_1_PIE == 0 && (named || f.Segment(elf.PT_INTERP) == nil)
}

// DynamicEntry returns the position in Dynamic of the first entry with the tag, or -1.
func (f *File) DynamicEntry(tag elf.DynTag) int {
	for i, d := range f.Dynamic {
		if elf.DynTag(d.Tag) == tag {
			return i
		}
		if elf.DynTag(d.Tag) == elf.DT_NULL {
			break
		}
	}
	return -1
}

// DynamicValue returns the value of the first dynamic entry with the tag.
func (f *File) DynamicValue(tag elf.DynTag) (uint64, bool) {
	if i := f.DynamicEntry(tag); i >= 0 {
		return f.Dynamic[i].Val, true
	}
	return 0, false
}

func cString(table []byte, offset uint32) string {
	if uint64(offset) >= uint64(len(table)) {
		return ""
	}
	text, _, _ := bytes.Cut(table[offset:], []byte{0})
	return flat.String(text)
}

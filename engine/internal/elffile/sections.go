package elffile

import (
	"debug/elf"
	"sort"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Section is a section header with its name and content.
type Section struct {
	elf.Section64
	Index int
	Name  string
	base  vaddr.Base
	// Data is nil for a section that takes no room in the file.
	Data []byte
	// Separate says that the section comes from the file's debug file, to which its offsets refer. See [File.Join].
	Separate bool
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

// IsPLT reports whether the section holds the linker's stubs, each of which jumps through a GOT slot.
func (s *Section) IsPLT() bool { return s.Name == ".iplt" || strings.HasPrefix(s.Name, ".plt") }

// Section returns the first section with the name, or nil. Header 0 is no section, whatever it is called.
func (f *File) Section(name string) *Section {
	for i := range f.Sections {
		if f.Sections[i].Name == name && i > 0 {
			return &f.Sections[i]
		}
	}
	return nil
}

// SectionAt returns the loaded section that holds addr, or nil.
func (f *File) SectionAt(addr vaddr.In) *Section {
	if s := f.likely[addr>>(f.likelyShift%32)%likelyCount]; s != nil && uint64(addr-s.Start()) < s.Size {
		return s
	}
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

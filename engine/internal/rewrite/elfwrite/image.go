// Package elfwrite writes the rewritten ELF file: the input's segments, patched,
// then new segments, then the sections that are not loaded.
package elfwrite

import (
	"debug/elf"
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

// Image is an output file in the making.
type Image struct {
	// Entry is the entry point.
	Entry vaddr.Out
	// Patches apply to the input's loaded sections. They must be set before the first Edit.
	Patches [][]emit.Patch

	index   *index.Index
	file    *elffile.File
	workers parallel.Workers
	// inputs runs parallel to the file's sections; added holds the new ones.
	inputs, added []*Section
	// segments are the input's program headers, and loads the new segments.
	segments []elf.Prog64
	loads    []*load
	// next is the first free address.
	next uint64
	// moved is nil if the program header table stays where it is.
	moved       *movedTable
	inserted    insertion
	frameHeader *Section
	debugLink   *Section
}

// Section is a section of the output.
type Section struct {
	elf.Section64
	Name string
	// Parts is the content. For a section of the input it is nil until that is changed.
	Parts [][]byte

	base  vaddr.Base
	input *elffile.Section
	// replaces is the section of the input whose link a new one takes over.
	replaces *elffile.Section
	dropped  bool
	stripped bool
	number   int
}

type load struct {
	flags    elf.ProgFlag
	align    uint64
	sections []*Section
	// pinned says that its file offset must equal its distance from the ELF header.
	pinned bool
}

// New starts an image that holds all of the input but what a rewrite makes stale.
func New(x *index.Index, workers parallel.Workers) *Image {
	file := x.File
	_, end := file.Extent()
	im := &Image{Entry: uint32(file.Header.Entry), index: x, file: file, workers: workers, segments: slices.Clone(file.Segments), next: uint64(end)}
	for i := range file.Sections {
		s := &file.Sections[i]
		stale := s.IsStaticRelocations() || s.Name == ".gnu_debuglink" && !s.Has(elf.SHF_ALLOC)
		im.inputs = append(im.inputs, &Section{Section64: s.Section64, Name: s.Name, input: s, dropped: stale})
	}
	return im
}

// StartSegment begins a new segment, on a page of its own of the size that the input was linked for.
func (im *Image) StartSegment(flags elf.ProgFlag) {
	align := im.alignmentFor(flags)
	// As linkers do, it keeps the offset within that page, so that the file needs no padding.
	offset := elffile.AlignUp(im.next, elffile.PageSize) % align
	if flags&elf.PF_X != 0 && im.codeStartsPage(align) {
		offset = 0
	}
	im.next = elffile.AlignUp(im.next, align) + offset
	im.loads = append(im.loads, &load{flags: flags, align: align})
}

// alignmentFor returns the alignment that all the input's segments have, or for code the largest that its code has.
func (im *Image) alignmentFor(flags elf.ProgFlag) uint64 {
	common, code := uint64(vaddr.Limit), uint64(0)
	for _, p := range im.file.Loads() {
		if common = min(common, elffile.SegmentAlignment(p)); elf.ProgFlag(p.Flags)&flags&elf.PF_X != 0 {
			code = max(code, elffile.SegmentAlignment(p))
		}
	}
	return max(common, code)
}

// codeStartsPage reports whether the input was padded to start its code on a page of that size, as huge pages need.
func (im *Image) codeStartsPage(size uint64) bool {
	return slices.ContainsFunc(im.file.Loads(), func(p elf.Prog64) bool {
		return elf.ProgFlag(p.Flags)&elf.PF_X != 0 && p.Off > 0 && p.Vaddr%size == 0
	})
}

// Next returns the address that a section with the alignment would get.
func (im *Image) Next(align uint32) vaddr.Out { return vaddr.Out(elffile.AlignUp(im.next, uint64(align))) }

// Reserve adds a section to the last segment. Unless it is SHT_NOBITS, the caller sets its Parts.
func (im *Image) Reserve(name string, kind elf.SectionType, align, size uint32) *Section {
	segment := im.loads[len(im.loads)-1]
	flags := elf.SHF_ALLOC
	if segment.flags&elf.PF_W != 0 {
		flags |= elf.SHF_WRITE
	}
	if segment.flags&elf.PF_X != 0 {
		flags |= elf.SHF_EXECINSTR
	}
	s := &Section{Name: name, Section64: elf.Section64{
		Type: uint32(kind), Flags: uint64(flags), Addr: elffile.AlignUp(im.next, uint64(align)), Size: uint64(size), Addralign: uint64(align),
	}}
	im.next = s.Addr + s.Size
	if size > 0 {
		segment.align = max(segment.align, uint64(align))
		segment.sections, im.added = append(segment.sections, s), append(im.added, s)
	}
	return s
}

// Add adds a section with its content to the last segment.
func (im *Image) Add(name string, align uint32, data []byte) *Section {
	s := im.Reserve(name, elf.SHT_PROGBITS, align, uint32(len(data)))
	s.Parts = [][]byte{data}
	return s
}

// AddUnloaded adds a section that is in the file only.
func (im *Image) AddUnloaded(name string, kind elf.SectionType, align uint32, parts ...[]byte) *Section {
	s := &Section{Name: name, Section64: elf.Section64{Type: uint32(kind), Addralign: uint64(align)}}
	s.Set(parts...)
	im.added = append(im.added, s)
	return s
}

// Of returns what becomes of a section of the input.
func (im *Image) Of(input *elffile.Section) *Section { return im.inputs[input.Index] }

// Edit returns the patched content of a section of the input, to be changed in place.
func (im *Image) Edit(input *elffile.Section) []byte {
	s := im.Of(input)
	if s.Parts == nil {
		data := slices.Clone(input.Data)
		if input.Has(elf.SHF_ALLOC) {
			im.patch(data, input.Start())
		}
		s.Parts = [][]byte{data}
	}
	return s.Parts[0]
}

// Set replaces the content of a section that is not loaded.
func (s *Section) Set(parts ...[]byte) {
	s.Parts, s.Size = append([][]byte{}, parts...), 0
	for _, part := range parts {
		s.Size += uint64(len(part))
	}
}

// Append adds to the content of a section that is not loaded.
func (s *Section) Append(data []byte) {
	if s.Parts == nil {
		s.Parts = [][]byte{s.input.Data}
	}
	s.Set(append(s.Parts, data)...)
}

func (s *Section) isLoaded() bool { return elf.SectionFlag(s.Flags)&elf.SHF_ALLOC != 0 }

func (s *Section) takesRoom() bool {
	return elf.SectionType(s.Type) != elf.SHT_NOBITS && elf.SectionType(s.Type) != elf.SHT_NULL
}

// Fits fails if the image has grown out of the reach of 32-bit displacements.
func (im *Image) Fits() error {
	if im.next >= vaddr.Limit {
		return errors.New("would be loaded above 2 GiB with its moved code; allocate its largest arrays at run time")
	}
	return nil
}

// Start returns the first address of a section that is loaded.
func (s *Section) Start() vaddr.Out { return vaddr.Out(s.Addr - uint64(s.base)) }

// End returns the address after a section that is loaded.
func (s *Section) End() vaddr.Out { return vaddr.Add(s.Start(), uint32(s.Size)) }

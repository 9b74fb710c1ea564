package elfwrite

import (
	"debug/elf"
	"errors"
	"slices"
	"sync"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Layout hands out the addresses of new segments and sections. It can't show or change the
// input's bytes, because how those must be patched depends on the addresses.
type Layout struct{ *draft }

// draft is the segments and sections of the output. A Layout hands it on to its Image.
type draft struct {
	index   *index.Index
	file    *elffile.File
	workers parallel.Workers
	// inputs has one element for each section of the input, and added has the new sections.
	inputs, added []*Section
	newSegments   []*newSegment
	// inset is new code among the input's segments, or nil. It is not in newSegments.
	inset *newSegment
	// page is the size of the largest pages with which the input can be loaded, and so the output must be.
	page uint64
	// next is the first free virtual address.
	next uint64
	// frameHeader is the new .eh_frame_hdr, or nil.
	frameHeader *Section
	// emptyFrames is the empty table that takes the place of a registered .eh_frame, or nil.
	emptyFrames *Section
	// placeholders are new sections among the input's, such as that one and those of the inset.
	placeholders []*Section
	// mayWalkImage is usesImageBounds, which reads all symbols and references, worked out once.
	mayWalkImage func() bool
	// tablesGoFirst says that the code's address leaves room in the file for the segment after it.
	tablesGoFirst bool
	// overlooked is data whose addresses say nothing of what the program reads. See [Layout.Overlook].
	overlooked vaddr.InRange
}

// newSegment is a loaded segment that the input does not have.
type newSegment struct {
	flags    elf.ProgFlag
	align    uint64
	sections []*Section
	// physical is its p_paddr, or 0 if that is its address. See offsets.go.
	physical uint64
}

// New starts an output with the input's sections. It drops those that a rewrite makes wrong:
// the relocations that the linker kept, the link to the input's debug file, and its MiniDebugInfo.
// What came from that debug file starts out stripped.
func New(x *index.Index, workers parallel.Workers) *Layout {
	file := x.File
	_, end := file.Extent()
	d := &draft{index: x, file: file, workers: workers, page: file.LargestPage(), next: vaddr.Virtual(file.Base, end)}
	d.mayWalkImage = sync.OnceValue(d.usesImageBounds)
	for i := range file.Sections {
		s := &file.Sections[i]
		stale := s.IsStaticRelocations() || s.IsDebugCompanion() || i > 0 && s.Is(elf.SHT_NULL)
		d.inputs = append(d.inputs, &Section{Section64: s.Section64, Name: s.Name, base: file.Base, input: s, dropped: stale, stripped: s.Separate})
	}
	return &Layout{d}
}

// StartSegment begins a new segment on a page of its own, of the page size that the input was linked for.
func (l *Layout) StartSegment(flags elf.ProgFlag) {
	align := l.alignmentFor(flags)
	// A segment's address and file offset must be equal modulo its alignment. Going on from the same offset
	// in the next page spares the file all padding, but the two segments then share a page of it.
	// Linkers do the same, unless they are told to keep all else out of the pages of code.
	offset := l.next % align
	touchesCode := flags&elf.PF_X != 0 || len(l.newSegments) > 0 && l.lastSegment().flags&elf.PF_X != 0
	switch {
	case flags&elf.PF_X != 0 && l.codeStartsPage(align):
		offset = 0
	case flags&elf.PF_W != 0 || touchesCode && l.codeStartsPage(l.page):
		offset = elffile.AlignUp(l.next, l.page) % align
	}
	l.next = elffile.AlignUp(l.next, align) + offset
	l.newSegments = append(l.newSegments, &newSegment{flags: flags, align: align})
}

// alignmentFor returns the alignment for a new segment: the smallest among the input's segments,
// or for code the largest among its code segments, which may have been aligned for huge pages.
func (d *draft) alignmentFor(flags elf.ProgFlag) uint64 {
	common, code := uint64(vaddr.Limit), uint64(0)
	for _, p := range d.file.Loads() {
		common = min(common, elffile.SegmentAlignment(p))
		if elf.ProgFlag(p.Flags)&flags&elf.PF_X != 0 {
			code = max(code, elffile.SegmentAlignment(p))
		}
	}
	return max(common, code)
}

// codeStartsPage reports whether the input was padded so that its code starts a page of that size, as huge pages and -z separate-code need.
func (d *draft) codeStartsPage(size uint64) bool {
	return slices.ContainsFunc(d.file.Loads(), func(p elf.Prog64) bool {
		return elf.ProgFlag(p.Flags)&elf.PF_X != 0 && p.Off > 0 && p.Vaddr%size == 0
	})
}

func (d *draft) lastSegment() *newSegment { return d.newSegments[len(d.newSegments)-1] }

// Next returns the address that a section with the alignment would get.
func (d *draft) Next(align uint32) vaddr.Out {
	return vaddr.Out(elffile.AlignUp(d.next, uint64(align)) - uint64(d.file.Base))
}

// Reserve adds a section to the last segment. Unless it is SHT_NOBITS, the caller sets its Parts.
// An empty section gets an address, but is left out of the file.
func (d *draft) Reserve(name string, kind elf.SectionType, align, size uint32) *Section {
	segment := d.lastSegment()
	flags := elf.SHF_ALLOC
	if segment.flags&elf.PF_W != 0 {
		flags |= elf.SHF_WRITE
	}
	if segment.flags&elf.PF_X != 0 {
		flags |= elf.SHF_EXECINSTR
	}
	s := &Section{Name: name, base: d.file.Base, Section64: elf.Section64{Type: uint32(kind), Flags: uint64(flags), Size: uint64(size), Addralign: uint64(align)}}
	d.append(s)
	if size > 0 {
		d.added = append(d.added, s)
	}
	return s
}

// append gives a section the next address in the last segment.
func (d *draft) append(s *Section) {
	s.Addr = elffile.AlignUp(d.next, max(s.Addralign, 1))
	d.next = s.Addr + s.Size
	if segment := d.lastSegment(); s.Size > 0 {
		segment.align, segment.sections = max(segment.align, s.Addralign), append(segment.sections, s)
	}
}

// Move puts a read-only section of the input into the last segment, with new content. Its old bytes leave the file, so nothing may refer to them.
func (d *draft) Move(old *elffile.Section, align uint32, data []byte) *Section {
	s := d.inputs[old.Index]
	s.Addralign = uint64(align)
	s.Set(data)
	d.append(s)
	return s
}

// Add adds a section with its content to the last segment.
func (d *draft) Add(name string, align uint32, data []byte) *Section {
	s := d.Reserve(name, elf.SHT_PROGBITS, align, uint32(len(data)))
	s.Parts = [][]byte{data}
	return s
}

// Fits fails if the output has grown so large that old and new code may be out of each other's reach.
func (d *draft) Fits() error {
	if d.next-uint64(d.file.Base) >= vaddr.Limit {
		if d.file.Base != 0 {
			return errors.New("would span more than 2 GiB with its moved code; allocate its largest arrays at run time")
		}
		return errors.New("would be loaded above 2 GiB with its moved code; allocate its largest arrays at run time")
	}
	// A program below 4 GiB may keep addresses in 32-bit words, which could not hold those of the new code.
	const lowMemory = 1 << 32
	if start, _ := d.file.Extent(); !d.file.IsPIC() && vaddr.Virtual(d.file.Base, start) < lowMemory && d.next > lowMemory {
		return errors.New("would cross the address 4 GiB with its moved code; link it at a lower or a higher address")
	}
	return nil
}

package elfwrite

import (
	"debug/elf"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/rewrite/link"
)

// Image is an output whose code has its addresses, and whose copy of the input refers to them.
// Its last segment is read-only, and can still take tables.
type Image struct {
	*draft
	// patches are applied as bytes are edited or written, so that no copy of the whole input is ever in memory.
	patches [][]link.Patch
	// entry is the virtual address of the entry point.
	entry uint64
	// sframe is the new .sframe, or nil.
	sframe *Section
	// debugLink is the new .gnu_debuglink, or nil.
	debugLink *Section
	// functions is indexed by function, and nil for one that stays.
	functions []*movedFunction
	// addedExports end the new .dynsym.
	addedExports []elffile.Symbol

	// segments are the input's program headers with the output's addresses and sizes, but still with the input's offsets.
	// tails are more of that kind, for what follows a hole in a segment, and for the inset.
	segments, tails []elf.Prog64
	// slides turn the input's offsets into the output's. codeSlide is the room for new code among the input's segments, if any.
	slides    []slide
	codeSlide slide
	// iplt is nil unless the input has such a table, and it can move.
	iplt *iplt
	// moved is nil if the program header table stays where it is.
	moved *movedTable
	// sectionHeaderRoom is a place for the section headers among the loader's tables. It is usually empty.
	sectionHeaderRoom extent
	// maxPadding is the most that the file may grow to let perf find the new code's lines.
	maxPadding uint64
}

// Patch ends the layout. The patches change the input's loaded sections: each list is in address order,
// and of two patches that overlap, the one in the later list counts. newEntry says where a jump to the entry point now leads.
func (l *Layout) Patch(patches [][]link.Patch, newEntry func(vaddr.In) vaddr.Out) *Image {
	if len(l.newSegments) == 0 || l.lastSegment().flags != elf.PF_R {
		l.StartSegment(elf.PF_R)
	}
	im := &Image{draft: l.draft, patches: patches, entry: l.file.Header.Entry, segments: slices.Clone(l.file.Segments)}
	// A library's entry point is often 0, which need not be an address in it.
	if old, ok := l.file.Base.In(im.entry); ok {
		im.entry = vaddr.Virtual(l.file.Base, newEntry(old))
	}
	return im
}

// Of returns the output's section for one of the input.
func (im *Image) Of(input *elffile.Section) *Section { return im.inputs[input.Index] }

// Edit returns the patched content of a section of the input, to be changed in place.
func (im *Image) Edit(input *elffile.Section) []byte {
	s := im.Of(input)
	if s.Parts == nil {
		data := slices.Clone(input.Data)
		if input.Has(elf.SHF_ALLOC) {
			im.applyPatches(data, input.Start())
		}
		s.Parts = [][]byte{data}
	}
	return s.Parts[0]
}

// dynamic returns the dynamic section, to be changed in place.
func (im *Image) dynamic() []elf.Dyn64 {
	return flat.Records[elf.Dyn64](im.Edit(im.file.SectionAt(im.file.DynamicAddr)))
}

// addUnloaded adds a section that is in the file, but not in memory.
func (im *Image) addUnloaded(name string, kind elf.SectionType, align uint32, parts ...[]byte) *Section {
	s := &Section{Name: name, Section64: elf.Section64{Type: uint32(kind), Addralign: uint64(align)}}
	s.Set(parts...)
	im.added = append(im.added, s)
	return s
}

// patchSize is the number of bytes in a patch's value.
const patchSize = 4

// applyPatches patches data, which is a copy of the input from start on.
func (im *Image) applyPatches(data []byte, start vaddr.In) {
	end := vaddr.Add(start, uint32(len(data)))
	for _, list := range im.patches {
		if len(list) == 0 || list[0].Addr >= end || list[len(list)-1].Addr+patchSize <= start {
			continue
		}
		for _, p := range list[sort.Search(len(list), func(i int) bool { return list[i].Addr+patchSize > start }):] {
			if p.Addr >= end {
				break
			}
			if p.Addr >= start && p.Addr+patchSize <= end {
				wire.PutFixed(data[p.Addr-start:][:patchSize], uint64(p.Value))
				continue
			}
			// The patch lies partly outside data. For a byte before start, the subtraction wraps around.
			for i := range uint32(patchSize) {
				if at := vaddr.Distance(start, p.Addr) + i; at < uint32(len(data)) {
					data[at] = byte(p.Value >> (8 * i))
				}
			}
		}
	}
}

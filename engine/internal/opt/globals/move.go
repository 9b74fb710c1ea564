package globals

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
)

// Place gives the clusters their addresses: in new segments of the image, or within their own sections.
func (l *Layout) Place(image *elfwrite.Image) {
	for _, flags := range []elf.ProgFlag{elf.PF_R, elf.PF_R | elf.PF_W} {
		started := false
		// What takes no room in the file must end its segment.
		for _, kind := range []elf.SectionType{elf.SHT_PROGBITS, elf.SHT_NOBITS} {
			for _, s := range l.sections {
				if s.inPlace || len(s.hot) == 0 || !s.Is(kind) || s.isWritable() != (flags&elf.PF_W != 0) {
					continue
				}
				if !started {
					image.StartSegment(flags)
					started = true
				}
				align := max(uint32(s.Addralign), LineSize)
				start := image.Next(align)
				s.output = image.Reserve(s.Name+".hot", kind, align, l.packFrom(s, start, vaddr.Limit)-start)
			}
		}
	}
	for _, s := range l.sections {
		if s.inPlace && len(s.hot) > 0 {
			l.permute(s)
		}
		for _, c := range s.clusters {
			for _, piece := range c.pieces {
				if c.addr != c.start {
					l.moves = append(l.moves, addrmap.Move{Old: piece.start, New: piece.start - c.start + c.addr, Size: piece.size()})
				}
			}
		}
	}
	l.moves = addrmap.SortData(l.moves)
}

// Resolve returns the new target of a reference to data. The layout must have been placed.
func (l *Layout) Resolve(ref *index.Ref) vaddr.Out { return l.addressOf(ref.Target) }

func (l *Layout) addressOf(addr vaddr.In) vaddr.Out { return l.moves.Address(addr) }

// Move copies the clusters to their places, makes the dynamic relocations follow, and returns the moves
// in output order. The image must have its patches, since the clusters hold pointers.
func (l *Layout) Move(image *elfwrite.Image) []addrmap.Move {
	for _, s := range l.sections {
		if s.Data == nil || len(s.hot) == 0 {
			continue
		}
		from := image.Edit(s.Section)
		to, start := from, s.Start()
		if s.inPlace {
			from = slices.Clone(from)
		} else {
			to, start = make([]byte, s.output.Size), uint32(s.output.Addr)
			s.output.Parts = [][]byte{to}
		}
		for _, m := range l.moves.From(s.Start()) {
			if s.holds(m.Old) {
				copy(to[m.New-start:], from[m.Old-s.Start():][:m.Size])
			}
		}
	}
	for _, table := range l.index.File.Loaded {
		if table.Is(elf.SHT_RELA) && len(l.moves) > 0 {
			relocations := flat.Records[elffile.Relocation](image.Edit(table))
			for i := range relocations {
				relocations[i].Addr = l.moves.Virtual(l.index.File.Base, relocations[i].Addr)
			}
		}
	}
	return slices.SortedFunc(slices.Values(l.moves), func(a, b addrmap.Move) int { return cmp.Compare(a.New, b.New) })
}

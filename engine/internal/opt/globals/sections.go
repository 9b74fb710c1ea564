package globals

import (
	"cmp"
	"debug/elf"
	"fmt"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// sections are those to reorder, in address order.
type sections []*section

// section is one of them, with all that is known of its content.
type section struct {
	*elffile.Section
	// objects, slots and clusters are in address order. The clusters cover all but padding.
	objects  []object
	slots    []slot
	clusters []*cluster
	// hot holds the clusters to pack, in their new order.
	hot     []*cluster
	inPlace bool
	// relro says that the loader makes the section read-only once it has relocated it.
	relro bool
	// ambiguous says that some address is known only as an offset in the section. See statics.go.
	ambiguous bool
	heat
}

func (p *planner) chooseSections() error {
	file := p.index.File
	relro := file.Segment(elf.PT_GNU_RELRO)
	for _, name := range p.Sections {
		s := file.Section(name)
		if s == nil {
			if !slices.Contains([]string{".rodata", ".data", ".bss", ".data.rel.ro"}, name) {
				return fmt.Errorf("has no section %q; name some of .rodata, .data, .bss and .data.rel.ro", name)
			}
			continue
		}
		if !s.Has(elf.SHF_ALLOC) || s.Has(elf.SHF_TLS|elf.SHF_EXECINSTR) || !s.Is(elf.SHT_PROGBITS) && !s.Is(elf.SHT_NOBITS) {
			return fmt.Errorf("has a section %q, but only plain data can be reordered, and never TLS; leave it out", name)
		}
		if s.Size == 0 || p.chosen.at(s.Start()) != nil {
			continue
		}
		// The loader makes only one range read-only after relocation, so data in it can't go to a new segment.
		relro := relro != nil && s.Addr-relro.Vaddr < relro.Memsz
		p.chosen = append(p.chosen, &section{Section: s, inPlace: p.InPlace || relro, relro: relro})
	}
	slices.SortFunc(p.chosen, func(a, b *section) int { return cmp.Compare(a.Addr, b.Addr) })
	return nil
}

// at returns the section that holds addr, or nil.
func (list sections) at(addr vaddr.In) *section {
	for _, s := range list {
		if s.has(addr) {
			return s
		}
	}
	return nil
}

func (s *section) has(addr vaddr.In) bool { return s.Start() <= addr && addr < s.End() }

// of returns the section in which the symbol is defined, or nil.
func (list sections) of(sym *elffile.Symbol) *section {
	for _, s := range list {
		if s.Index == int(sym.Shndx) {
			return s
		}
	}
	return nil
}

// objectFrom returns the position of the first object that ends after addr.
func (s *section) objectFrom(addr vaddr.In) int {
	return sort.Search(len(s.objects), func(i int) bool { return s.objects[i].End > addr })
}

func (s *section) objectAt(addr vaddr.In) *object {
	if i := s.objectFrom(addr); i < len(s.objects) && s.objects[i].Start <= addr {
		return &s.objects[i]
	}
	return nil
}

func (s *section) isWritable() bool { return s.Has(elf.SHF_WRITE) }

// isMoved reports whether a cluster has a new address. Reordering in place may leave one where it was.
func (s *section) isMoved(c *cluster) bool {
	return c.placed && (!s.inPlace || vaddr.At(s.Start(), c.to) != c.Start)
}

// moves lists the pieces of the clusters that have a new address.
func (s *section) moves() (moves []Move) {
	for _, c := range s.clusters {
		if !s.isMoved(c) {
			continue
		}
		for _, piece := range c.pieces {
			moves = append(moves, Move{From: piece, To: c.to + vaddr.OffsetFrom(c.Start, piece.Start)})
		}
	}
	return moves
}

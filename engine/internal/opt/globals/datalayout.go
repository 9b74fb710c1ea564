// Package globals packs the hot global data together.
//
// A missed reference to data has no old copy to land in. So a section is cut
// into clusters such that every reference points into the cluster that it
// belongs to, whichever object that is. A reference then follows the address
// that it holds, and a cluster that can't be vouched for stays.
package globals

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
)

// Options say which objects may move, and how they are ordered.
type Options struct {
	Sections []string
	Order    Order
	InPlace  bool
	// MaxSymbols and MaxBytes bound the hot objects that are packed. 0 is no bound.
	MaxSymbols, MaxBytes int
	// Only and Skip, if set, choose objects by name.
	Only, Skip *regexp.Regexp
	// Shuffle, if not 0, is the seed of a stress test in which all that can move does.
	Shuffle uint64
}

// Layout is a binary's data, cut into clusters that are ready to be placed.
type Layout struct {
	Options
	index *index.Index
	// sections, and in each the objects and clusters, are in address order.
	sections []*section
	// accesses counts the accesses to each address.
	accesses map[uint32]uint64
	// affinity counts how often one cluster was used straight after another.
	affinity map[[2]*cluster]uint64
	moves    addrmap.MovedData
}

type section struct {
	*elffile.Section
	objects []object
	slots   []slot
	// clusters cover all but padding. hot holds those to pack, in their new order.
	clusters, hot []*cluster
	// protected says that the section is read-only once it is relocated.
	inPlace, protected bool
	// ambiguous says that some address is given as an offset in the section, and so may belong to any static in it.
	ambiguous bool
	// output is the new section of the hot clusters, unless they stay in this one.
	output *elfwrite.Section
	heat
}

// object is a symbol with a size, or several that overlap.
type object struct {
	span
	// name is that of the largest.
	name *index.Name
	// named says that relocations name each of its symbols, and hidden that none of those has default visibility.
	named, hidden, exported bool
	// accessedBySection says that it is read or written through a relocation against its section.
	accessedBySection bool
	heat
}

// span is the addresses from start up to end.
type span struct{ start, end uint32 }

func (s span) size() uint32 { return s.end - s.start }

type heat struct{ reads, writes uint64 }

func (h heat) total() uint64 { return profile.Add(h.reads, h.writes) }

func (h *heat) add(other heat) {
	h.reads, h.writes = profile.Add(h.reads, other.reads), profile.Add(h.writes, other.writes)
}

// cluster is data that moves by one distance or not at all. Its span reaches from its first piece to its last.
type cluster struct {
	span
	// pieces are in address order. Other clusters lie between them.
	pieces  []span
	objects []*object
	stay    reason
	// A new address must be congruent to the old one modulo align.
	align, addr uint32
	heat
	// escapes says that the address is taken, so that there may be writes that no count shows.
	escapes bool
	// next is where the padding after it ends.
	next uint32
	// user is the hottest function that uses it, by its rank.
	user int
}

// bytes returns the size without the holes.
func (c *cluster) bytes() (total uint32) {
	for _, piece := range c.pieces {
		total += piece.size()
	}
	return total
}

// reason is why a cluster stays, or empty.
type reason string

const (
	exported     reason = "exported, or copied from a library"
	private      reason = "tied to compiler-private data with no bounds"
	marked       reason = "in a range between marker symbols"
	unpatchable  reason = "has a reference that can't be patched"
	relativeData reason = "holds offsets from its own address"
	packed       reason = "has packed relocations; link without -z pack-relative-relocs"
	farReference reason = "has a reference from far outside its bounds"
	static       reason = "may be what an address relative to its section means"
	scattered    reason = "tied to a distant object that its biased address points into"
	unwanted     reason = "left out on request"
	overBudget   reason = "beyond the bound on symbols or bytes"
	noRoom       reason = "no room in its section"
)

// Plan finds the clusters and their heat, and orders the hot ones. samples are the profile's memory samples.
func Plan(x *index.Index, functions []match.Function, samples []profile.Access, options Options) (*Layout, error) {
	if !x.HasRelocations {
		return nil, errors.New("has no relocations, without which data can't move; link it with -Wl,--emit-relocs")
	}
	for i := range x.File.Symbols.List {
		if name := x.File.Symbols.Name(uint32(i)); strings.HasPrefix(name, "__asan_register_") || strings.HasPrefix(name, "__hwasan_init") {
			return nil, errors.New("was built with AddressSanitizer, whose red zones can't follow moved data; drop --reorder-data")
		}
	}
	l := &Layout{Options: options, index: x, accesses: map[uint32]uint64{}, affinity: map[[2]*cluster]uint64{}}
	if err := l.chooseSections(); err != nil {
		return nil, err
	}
	relocations, err := l.readRelocations()
	if err != nil {
		return nil, err
	}
	l.findObjects(relocations.named)
	l.pinMarkers(relocations.markers)
	l.tieReferences(relocations.bySite)
	l.pinRelativeTables()
	l.pinStatics()
	for _, s := range l.sections {
		s.pinGaps()
		s.formClusters()
	}
	l.measureHeat(functions)
	l.addSamples(samples)
	l.chooseHot()
	return l, nil
}

func (l *Layout) chooseSections() error {
	file := l.index.File
	relro := file.Segment(elf.PT_GNU_RELRO)
	for _, name := range l.Sections {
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
		if s.Size == 0 || l.sectionAt(s.Start()) != nil {
			continue
		}
		// The loader protects only one range after relocation.
		protected := relro != nil && s.Addr-relro.Vaddr < relro.Memsz
		l.sections = append(l.sections, &section{Section: s, inPlace: l.InPlace || protected, protected: protected})
	}
	slices.SortFunc(l.sections, func(a, b *section) int { return cmp.Compare(a.Addr, b.Addr) })
	return nil
}

func (l *Layout) sectionAt(addr uint32) *section {
	for _, s := range l.sections {
		if s.holds(addr) {
			return s
		}
	}
	return nil
}

func (s *section) holds(addr uint32) bool { return s.Start() <= addr && addr < s.End() }

// sectionOf returns the chosen section in which the symbol is defined, or nil.
func (l *Layout) sectionOf(sym *elffile.Symbol) *section {
	for _, s := range l.sections {
		if s.Index == int(sym.Shndx) {
			return s
		}
	}
	return nil
}

// objectFrom returns the position of the first object that ends after addr.
func (s *section) objectFrom(addr uint32) int {
	return sort.Search(len(s.objects), func(i int) bool { return s.objects[i].end > addr })
}

func (s *section) objectAt(addr uint32) *object {
	if i := s.objectFrom(addr); i < len(s.objects) && s.objects[i].start <= addr {
		return &s.objects[i]
	}
	return nil
}

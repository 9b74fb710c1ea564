// Package globals decides how to pack the hot global data together, so that it takes fewer cache lines and pages.
//
// Moving data is riskier than moving code. A missed reference to code lands in the old copy and only runs
// slower; a missed reference to data reads or writes the wrong variable. Nor does a reference always point
// into the object that it belongs to. For table[i-1], a compiler uses the address table-4:
//
//	[ count ][ table ...... ]
//	      ^ this address belongs to table, but lies in count
//
// So each section is cut into clusters: objects that must keep their distances, as count and table here.
// Every reference then points into its own cluster, and can simply follow the address that it holds.
// A cluster for which that can't be shown is pinned, which means that it keeps its address.
//
// [Decide] returns a [Plan], and changes nothing. Package rewrite/movedata carries it out.
package globals

import (
	"cmp"
	"debug/elf"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Options say which objects may move, and how they are ordered.
type Options struct {
	Sections []string
	Order    Order
	// InPlace reorders each section within its own addresses. Otherwise the hot objects go to a new section.
	InPlace bool
	// MaxSymbols and MaxBytes bound the hot objects that are packed. 0 is no bound.
	MaxSymbols, MaxBytes int
	// Only, if set, matches the names of the only objects to pack. Those that Skip matches stay.
	Only, Skip *regexp.Regexp
	// Shuffle, if not 0, is the seed of a stress test which moves all that can move, in a random order.
	Shuffle uint64
}

// Plan says which data moves where.
type Plan struct {
	// Sections are those with hot data, in the order in which their new sections must be added.
	Sections []SectionPlan

	// These are kept for the report.
	chosen   sections
	accesses map[vaddr.In]uint64
}

// SectionPlan says what becomes of one section's data.
type SectionPlan struct {
	Input *elffile.Section
	// InPlace says that the destination is the section itself. Otherwise it is a new one, with this alignment and size.
	InPlace     bool
	Align, Size uint32
	Moves       []Move
}

// Move sends bytes of the input to an offset in the destination.
type Move struct {
	From vaddr.InRange
	To   vaddr.Offset
}

// planner holds what the steps of Decide share.
type planner struct {
	Options
	index  *index.Index
	chosen sections
	// accesses counts the accesses to each address.
	accesses map[vaddr.In]uint64
	// affinity counts how often one cluster was used straight after another.
	affinity map[[2]*cluster]uint64
}

// Decide finds the clusters, and packs those that the functions' counts or the profile's memory samples show to be hot.
func Decide(x *index.Index, functions []match.Function, samples []profile.Access, options Options) (*Plan, error) {
	if !x.HasRelocations {
		return nil, errors.New("has no relocations, without which data can't move; link it with -Wl,--emit-relocs")
	}
	for i := range x.File.Symbols.List {
		if name := x.File.Symbols.Name(uint32(i)); strings.HasPrefix(name, "__asan_register_") || strings.HasPrefix(name, "__hwasan_init") {
			return nil, errors.New("was built with AddressSanitizer, whose red zones can't follow moved data; drop --reorder-data")
		}
	}
	p := &planner{Options: options, index: x, accesses: map[vaddr.In]uint64{}, affinity: map[[2]*cluster]uint64{}}
	if err := p.chooseSections(); err != nil {
		return nil, err
	}
	relocations, err := p.readRelocations()
	if err != nil {
		return nil, err
	}
	p.findObjects(relocations.named)
	p.pinMarkers(relocations.markers)
	p.tieReferences(relocations)
	p.pinRelativeTables()
	p.pinStatics()
	for _, s := range p.chosen {
		s.pinGaps()
		s.formClusters()
	}
	p.measureHeat(functions)
	p.addSamples(samples)
	p.chooseHot()
	return &Plan{Sections: p.place(), chosen: p.chosen, accesses: p.accesses}, nil
}

// place finds places for the hot clusters of every section.
func (p *planner) place() (plans []SectionPlan) {
	// Read-only data gets one segment and writable data another. What has no bytes in the file must end its segment.
	rank := func(s *section) (rank int) {
		if s.isWritable() {
			rank += 2
		}
		if s.Is(elf.SHT_NOBITS) {
			rank++
		}
		return rank
	}
	_, end := p.index.File.Extent()
	room := vaddr.Distance(end, vaddr.Limit)
	for _, s := range slices.SortedStableFunc(slices.Values(p.chosen), func(a, b *section) int { return cmp.Compare(rank(a), rank(b)) }) {
		if len(s.hot) == 0 {
			continue
		}
		plan := SectionPlan{Input: s.Section, InPlace: s.inPlace}
		if s.inPlace {
			p.permute(s)
		} else {
			plan.Align, plan.Size = max(uint32(s.Addralign), LineSize), p.pack(s, room)
			room -= plan.Size
		}
		plan.Moves = s.moves()
		plans = append(plans, plan)
	}
	return plans
}

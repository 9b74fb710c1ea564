package llvmsample

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/profile"
)

// Profile is a sample profile that is to be written.
type Profile struct {
	Functions map[string]*Body
	// Idle names functions that are known not to have run. The compiler takes those for cold, and other
	// functions without counts for new ones.
	Idle []string
}

// Place is a line, counted from the first of its function, and one of its blocks.
type Place struct{ Line, Discriminator uint32 }

// Call is a callee at a place.
type Call struct {
	Place
	Callee string
}

// Body holds the counts of a function, or of one inlined call.
type Body struct {
	// Entries is written only for a function.
	Entries uint64
	// Work is the number of bytes of code that ran, without those of the inlined calls.
	Work    uint64
	Lines   map[Place]uint64
	Calls   map[Call]uint64
	Inlined map[Call]*Body
}

// NewBody returns a body with no counts.
func NewBody() *Body {
	return &Body{Lines: map[Place]uint64{}, Calls: map[Call]uint64{}, Inlined: map[Call]*Body{}}
}

const (
	sectionSymbols = 3
	sectionOffsets = 4
	// namesKeepUnique tells the compiler to look names up with the suffix of -funique-internal-linkage-names.
	namesKeepUnique = 4 << 32
)

// Encode returns the extensible binary form, the only one that has room for Idle. It also lets each
// compilation read just the functions that it needs.
func (p *Profile) Encode() []byte {
	w := writer{numbers: map[string]uint64{}, totals: map[*Body]uint64{}}
	for name, body := range p.Functions {
		w.survey(name, body)
	}
	names, namesFlags := uleb(nil, uint64(len(w.numbers))), uint64(0)
	for i, name := range slices.Sorted(maps.Keys(w.numbers)) {
		w.numbers[name], names = uint64(i), append(append(names, name...), 0)
		if strings.Contains(name, ".__uniq.") {
			namesFlags = namesKeepUnique
		}
	}
	offsets, mostEntries := uleb(nil, uint64(len(p.Functions))), uint64(0)
	for _, name := range slices.Sorted(maps.Keys(p.Functions)) {
		body := p.Functions[name]
		offsets = uleb(offsets, w.numbers[name], uint64(len(w.bodies)))
		w.bodies, mostEntries = uleb(w.bodies, body.Entries), max(mostEntries, body.Entries)
		w.write(name, body)
	}
	var symbols []byte
	for _, name := range slices.Compact(slices.Sorted(slices.Values(p.Idle))) {
		symbols = append(append(symbols, name...), 0)
	}
	return join([]section{
		{sectionSummary, 0, summary(w.counts, mostEntries, len(p.Functions))},
		{sectionNames, namesFlags, names},
		{sectionOffsets, 0, offsets},
		{sectionProfiles, 0, w.bodies},
		{sectionSymbols, 0, symbols},
	})
}

type writer struct {
	// numbers gives each name's place in the table of names.
	numbers map[string]uint64
	// totals holds each body's work with that of its inlined calls.
	totals map[*Body]uint64
	// counts are those of all lines.
	counts []uint64
	bodies []byte
}

// survey collects a body's names, and returns its total.
func (w *writer) survey(name string, body *Body) uint64 {
	w.numbers[name] = 0
	for call := range body.Calls {
		w.numbers[call.Callee] = 0
	}
	total := body.Work
	for call, inlined := range body.Inlined {
		total = profile.Add(total, w.survey(call.Callee, inlined))
	}
	w.totals[body] = total
	return total
}

func (w *writer) write(name string, body *Body) {
	calls := slices.SortedFunc(maps.Keys(body.Calls), Call.compare)
	places := slices.Collect(maps.Keys(body.Lines))
	for _, call := range calls {
		places = append(places, call.Place)
	}
	slices.SortFunc(places, Place.compare)
	places = slices.Compact(places)

	w.bodies = uleb(w.bodies, w.numbers[name], w.totals[body], uint64(len(places)))
	for _, place := range places {
		n := 0
		for n < len(calls) && calls[n].Place == place {
			n++
		}
		w.counts = append(w.counts, body.Lines[place])
		w.bodies = uleb(w.bodies, uint64(place.Line), uint64(place.Discriminator), body.Lines[place], uint64(n))
		for _, call := range calls[:n] {
			w.bodies = uleb(w.bodies, w.numbers[call.Callee], body.Calls[call])
		}
		calls = calls[n:]
	}
	w.bodies = uleb(w.bodies, uint64(len(body.Inlined)))
	for _, call := range slices.SortedFunc(maps.Keys(body.Inlined), Call.compare) {
		w.bodies = uleb(w.bodies, uint64(call.Line), uint64(call.Discriminator))
		w.write(call.Callee, body.Inlined[call])
	}
}

func (p Place) compare(o Place) int {
	return cmp.Or(cmp.Compare(p.Line, o.Line), cmp.Compare(p.Discriminator, o.Discriminator))
}

func (c Call) compare(o Call) int {
	return cmp.Or(c.Place.compare(o.Place), strings.Compare(c.Callee, o.Callee))
}

// summary tells for several shares of all counts how many of the hottest lines make them up, and the least count
// among those. From that the compiler takes what is hot and what is cold.
func summary(counts []uint64, mostEntries uint64, functions int) []byte {
	const whole = 1000000
	shares := []uint64{10000, 100000, 200000, 300000, 400000, 500000, 600000, 700000, 800000, 900000, 950000, 990000, 999000, 999900, 999990, 999999}
	slices.Sort(counts)
	slices.Reverse(counts)
	var total, most uint64
	for _, count := range counts {
		total, most = profile.Add(total, count), max(most, count)
	}
	out := uleb(nil, total, most, mostEntries, uint64(len(counts)), uint64(functions), uint64(len(shares)))
	var sum, least, taken uint64
	for _, share := range shares {
		high, low := bits.Mul64(total, share)
		wanted, _ := bits.Div64(high, low, whole)
		for taken < uint64(len(counts)) && (sum < wanted || taken > 0 && counts[taken] == least) {
			sum, least, taken = profile.Add(sum, counts[taken]), counts[taken], taken+1
		}
		out = uleb(out, share, least, taken)
	}
	return out
}

type section struct {
	kind, flags uint64
	data        []byte
}

// join puts the header before the sections. LLVM reads them in the order of its table.
func join(sections []section) []byte {
	const entrySize = 32
	out := binary.LittleEndian.AppendUint64(uleb(nil, magic<<8|formExtensible, version), uint64(len(sections)))
	offset := uint64(len(out) + entrySize*len(sections))
	for _, s := range sections {
		for _, field := range []uint64{s.kind, s.flags, offset, uint64(len(s.data))} {
			out = binary.LittleEndian.AppendUint64(out, field)
		}
		offset += uint64(len(s.data))
	}
	for _, s := range sections {
		out = append(out, s.data...)
	}
	return out
}

func uleb(out []byte, values ...uint64) []byte {
	for _, value := range values {
		out = binary.AppendUvarint(out, value)
	}
	return out
}

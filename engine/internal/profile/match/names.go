package match

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/program/index"
)

// matchPlainNames matches each record whose name only one function has, if that has the same code.
// That is nearly all of a fresh profile.
func (m *matcher) matchPlainNames() {
	m.workers.Each(len(m.records), func(_, r int) {
		header, found := m.p.Header(r), index.None
		if named := m.x.Named(header.Name); len(named) == 1 && !isNumberedByLinker(header.Name, header.File) {
			found = m.x.EntryAt(named[0].Addr)
			if found != index.None && (m.x.Funcs[found].Hash != header.Hash || header.File != "" && header.File != m.x.FileOf(&named[0])) {
				found = index.None
			}
		}
		m.records[r].Func = found
	})
	m.pending = make([]recordID, 0, len(m.records))
	for r := range m.records {
		if m.isUnmatched(r) {
			m.remaining = append(m.remaining, r)
		} else {
			m.assign(r, m.records[r].Func, ByName)
		}
	}
}

// identity is what a record and a symbol are compared by. Leaving fields empty makes a looser key.
type identity struct {
	name, file string
	hash       uint64
}

type symbol struct {
	identity
	f index.FuncID
}

func (m *matcher) symbolOf(n *index.Name, name string) symbol {
	s := symbol{identity{name: name, file: sourceFile(m.x.FileOf(n))}, m.x.EntryAt(n.Addr)}
	if s.f != index.None {
		s.hash = m.x.Funcs[s.f].Hash
	}
	return s
}

func (m *matcher) identityOf(r recordID) identity {
	header := m.p.Header(r)
	return identity{header.Name, sourceFile(header.File), header.Hash}
}

// matchNamesakes handles shared names and names whose suffixes changed. It groups records and symbols by
// ever looser keys, and matches each group that leaves no choice. The rest become candidates for the search.
func (m *matcher) matchNamesakes(s *search) {
	var plain []recordID
	var symbols []symbol
	last := ""
	for _, r := range m.remaining {
		header := m.p.Header(r)
		if isNumberedByLinker(header.Name, header.File) {
			continue
		}
		plain = append(plain, r)
		if header.Name != last {
			named := m.x.Named(header.Name)
			for i := range named {
				symbols = append(symbols, m.symbolOf(&named[i], header.Name))
			}
			last = header.Name
		}
	}
	whole := func(id identity) identity { return id }
	m.settleTwins(s, groupBy(plain, m.identityOf, symbols, whole))
	if len(m.unmatchedNonTwins()) == 0 {
		return
	}

	identities, symbols := m.canonicalNames()
	groups := func(key func(identity) identity) []group {
		return groupBy(m.unmatchedNonTwins(), func(r recordID) identity { return identities[r] }, symbols, key)
	}
	m.settleTwins(s, groups(whole))
	m.followBuilds(m.unmatchedNonTwins())
	byFile := func(id identity) identity { return identity{name: id.name, file: id.file} }
	for _, g := range groups(byFile) {
		if g.file != "" {
			m.settle(g, true)
		}
	}
	for _, g := range groups(func(id identity) identity { return identity{name: id.name, hash: id.hash} }) {
		m.settle(g, false)
	}
	for _, g := range groups(byFile) {
		m.settle(g, true)
	}
	for _, g := range groups(func(id identity) identity { return identity{name: id.name} }) {
		// Statics of two different files need more in common than a name.
		if identities[g.records[0]].file == "" || g.lacksFile {
			m.settle(g, false)
		}
	}
	for _, g := range groups(func(id identity) identity { return identity{name: stem(id.name)} }) {
		s.proposeAll(g.records, g.funcs, sameName)
	}
}

// unmatchedNonTwins returns the records that looser evidence may match. A twin can only be one of its identical namesakes.
func (m *matcher) unmatchedNonTwins() []recordID {
	return slices.DeleteFunc(slices.Clone(m.unmatched()), func(r recordID) bool { return m.records[r].twin })
}

// canonicalNames returns the canonical identities of the remaining records, and the symbols that share a stem with one.
func (m *matcher) canonicalNames() (map[recordID]identity, []symbol) {
	identities, stems := map[recordID]identity{}, map[string]bool{}
	for _, r := range m.remaining {
		id := m.identityOf(r)
		stems[stem(id.name)], id.name = true, canonical(id.name)
		identities[r] = id
	}
	wanted := make([]bool, len(m.x.Names))
	m.workers.Each(len(wanted), func(_, i int) {
		n := &m.x.Names[i]
		wanted[i] = m.x.EntryAt(n.Addr) != index.None && stems[stem(m.x.Text(n))]
	})
	var symbols []symbol
	for i := range wanted {
		if n := &m.x.Names[i]; wanted[i] {
			symbols = append(symbols, m.symbolOf(n, canonical(m.x.Text(n))))
		}
	}
	return identities, symbols
}

// group holds the records and the functions that have one key.
type group struct {
	identity
	records []recordID
	funcs   []index.FuncID
	// lacksFile says that the source file of some function is not known.
	lacksFile bool
}

func groupBy(records []recordID, identityOf func(recordID) identity, symbols []symbol, key func(identity) identity) []group {
	var groups []group
	positions := make(map[identity]int, len(records))
	for _, r := range records {
		k := key(identityOf(r))
		at, known := positions[k]
		if !known {
			at, positions[k], groups = len(groups), len(groups), append(groups, group{identity: k})
		}
		groups[at].records = append(groups[at].records, r)
	}
	for _, s := range symbols {
		if at, known := positions[key(s.identity)]; known && s.f != index.None {
			groups[at].funcs = append(groups[at].funcs, s.f)
			groups[at].lacksFile = groups[at].lacksFile || s.file == ""
		}
	}
	for i := range groups {
		slices.Sort(groups[i].funcs)
		groups[i].funcs = slices.Compact(groups[i].funcs)
	}
	return groups
}

// settle matches a group's records if only one function is possible, and reports whether it did.
// With shared, a group's only function is taken even if it has a record already.
func (m *matcher) settle(g group, shared bool) bool {
	if !shared || len(g.funcs) != 1 {
		g.funcs = slices.DeleteFunc(slices.Clone(g.funcs), func(f index.FuncID) bool { return !m.isFree(f) })
		if len(g.funcs) != 1 || !m.areBuilds(g.records[0], g.records[len(g.records)-1]) {
			return false
		}
	}
	for _, r := range g.records {
		m.assign(r, g.funcs[0], ByName)
	}
	return true
}

// settleTwins settles groups of one name, file and code. Only the call graph can tell such twins apart.
func (m *matcher) settleTwins(s *search, groups []group) {
	for _, g := range groups {
		if len(g.funcs) > 0 && !m.settle(g, true) {
			for _, r := range g.records {
				m.records[r].twin = true
			}
			s.proposeAll(g.records, g.funcs, sameName)
		}
	}
}

// areBuilds reports whether two records are different builds of one symbol, as a merged profile may hold.
// Such records are next to each other in the profile.
func (m *matcher) areBuilds(r, other recordID) bool {
	a, b := m.p.Header(r), m.p.Header(other)
	return a.Name == b.Name && a.Rank == b.Rank && a.File == b.File && a.FileRank == b.FileRank
}

// followBuilds gives each of the records to the function that another build of its symbol went to.
func (m *matcher) followBuilds(records []recordID) {
	follow := func(r, other recordID) {
		if m.isUnmatched(r) && other >= 0 && other < len(m.records) && !m.isUnmatched(other) && m.areBuilds(r, other) {
			step := m.records[other].Step
			if step == ByHash {
				step = ByCalls
			}
			m.assign(r, m.records[other].Func, step)
		}
	}
	for _, r := range records {
		follow(r, r-1)
	}
	for _, r := range slices.Backward(records) {
		follow(r, r+1)
	}
}

func (m *matcher) matchTwinsByRank() {
	m.matchByRank(slices.DeleteFunc(slices.Clone(m.unmatched()), func(r recordID) bool { return !m.records[r].twin }))
}

// matchByRank is for namesakes that nothing else tells apart: it takes their order to be unchanged.
func (m *matcher) matchByRank(records []recordID) {
	type place struct {
		name, file string
		rank       uint32
	}
	placeOf := func(name, file string, rank, fileRank uint32) place {
		if file == "" || fileRank == 0 {
			return place{name, "", rank}
		}
		return place{name, file, fileRank}
	}
	m.followBuilds(records)
	places, last := map[place]index.FuncID{}, ""
	for _, r := range records {
		header := m.p.Header(r)
		if header.Name != last {
			for _, n := range m.x.Named(header.Name) {
				places[placeOf(header.Name, m.x.FileOf(&n), n.Rank, n.FileRank)] = m.x.EntryAt(n.Addr)
				places[placeOf(header.Name, "", n.Rank, 0)] = m.x.EntryAt(n.Addr)
			}
			last = header.Name
		}
		f, found := places[placeOf(header.Name, header.File, header.Rank, header.FileRank)]
		if found && m.isUnmatched(r) && m.isFree(f) && (!m.records[r].twin || m.x.Funcs[f].Hash == header.Hash) {
			m.assign(r, f, ByName)
		}
	}
	m.followBuilds(records)
}

// namesake returns the function that a record was matched with by name, or else one of its name that no record took.
func (m *matcher) namesake(r recordID) index.FuncID {
	if found := m.records[r]; !m.isUnmatched(r) && (found.Step == ByName || found.Step == ByBlocks) {
		return found.Func
	}
	// Trying only the one of the same rank keeps this linear where many functions share a name.
	header := m.p.Header(r)
	if n := m.x.Ranked(header.Name, header.Rank); n != nil && m.isFree(m.x.EntryAt(n.Addr)) {
		return m.x.EntryAt(n.Addr)
	}
	return index.None
}

// recordNamed returns the record that a call names, if possible a build that has a function.
func (m *matcher) recordNamed(name string, rank uint32) (r recordID, found bool) {
	first, end := m.p.Ranked(name, rank)
	for r = first; r+1 < end && m.isUnmatched(r); {
		r++
	}
	return r, first < end
}

// callee returns the function that a recorded call leads to now, or None.
func (m *matcher) callee(name string, rank uint32) index.FuncID {
	if r, found := m.recordNamed(name, rank); found {
		return m.records[r].Func
	}
	if n := m.x.Ranked(name, rank); n != nil {
		return m.x.EntryAt(n.Addr)
	}
	return index.None
}

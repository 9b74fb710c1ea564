package dwarf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/internal/paths"
)

// HasSplitUnits reports whether some of a file's DWARF is in .dwo files. It leaves damage for Update to report.
func HasSplitUnits(file *elffile.File) bool {
	units, _ := readUnits(contentOf(file, ".debug_info"), unitCompile)
	abbrevs := contentOf(file, ".debug_abbrev")
	return slices.ContainsFunc(units, func(u unit) bool {
		root, err := u.readRoot(abbrevs)
		return err == nil && root.find(atDwoName, atGNUDwoName) != nil
	})
}

// splitID returns the number that pairs a skeleton with its split unit.
func (s *source) splitID() uint64 { return cmp.Or(s.id, s.root.number(atGNUDwoID)) }

// newSplitID returns an ID for a unit that changes, so that no debugger pairs it with the old .dwo file or another layout's package.
func (u *updater) newSplitID(m *member) uint64 {
	return xxh3.HashSeed(wire.AppendFixed(wire.AppendFixed(nil, 8, m.splitID()), 8, m.offset), u.layoutID())
}

func (e *editor) setSplitID(root *entry, id uint64) {
	if e.idAt != 0 {
		wire.PutFixed(e.out.info.data[e.idAt:][:8], id)
	} else if a := root.find(atGNUDwoID); a != nil && a.width == 8 {
		a.value, a.raw = id, nil
	}
}

// splitEdit is a split unit that changes.
type splitEdit struct {
	source
	dwo splitUnit
	id  uint64
	// file is the new .dwo file, and name what the skeleton calls it. Otherwise the unit has a position in the package.
	file     *splitFile
	name     table
	position int
	abbrevs  []byte
}

// openSplitUnits loads the split units that must change. The others keep their tables in the binary.
func (u *updater) openSplitUnits(ctx context.Context) error {
	for _, m := range u.members {
		u.addressBases = append(u.addressBases, m.root.number(atAddrBase, atGNUAddrBase))
		u.rangeBases = append(u.rangeBases, m.root.number(atGNURangesBase))
	}
	slices.Sort(u.addressBases)
	slices.Sort(u.rangeBases)
	return u.workers.Try(len(u.members), func(_, i int) error {
		m := u.members[i]
		if err := ctx.Err(); err != nil || !m.isSkeleton() {
			return err
		}
		if u.needs != nil {
			u.needs(u.splitPath(m))
		}
		// A split unit that is left as it is stays true of the old code, which stays too. New code then has only the skeleton's lines.
		if u.fixedUnits || !m.hasMovedCode && !u.namesMovedData(m) {
			m.splitRanges = u.splitRangesOf(m)
			return nil
		}
		strings, err := u.findSplit(m)
		if err == nil {
			m.split.id = u.newSplitID(m)
			err = m.split.open(m, strings)
		}
		return m.named(err)
	})
}

// upToNext returns the part of a section from a base to the next one, since GNU's tables have no header that tells their size.
func upToNext(section []byte, base uint64, bases []uint64) []byte {
	end := uint64(len(section))
	if i, _ := slices.BinarySearch(bases, base+1); i < len(bases) {
		end = min(end, bases[i])
	}
	return section[min(base, end):end]
}

// addressTableOf returns just the table of a skeleton.
func (u *updater) addressTableOf(m *member) oldAddresses {
	base := m.root.find(atAddrBase, atGNUAddrBase)
	if base == nil {
		return nil
	}
	if r := tableAt(u.addr.data, base.value, m.encoding, addressHeaderRest); m.version == 5 && r.Fixed(addressHeaderRest)&0xffff == 5 {
		return r.Rest()
	}
	return upToNext(u.addr.data, base.value, u.addressBases)
}

func (u *updater) namesMovedData(m *member) bool {
	for t := u.addressTableOf(m); len(t) >= addressSize && len(u.moves.data) > 0; t = t[addressSize:] {
		if addr, _ := t.at(0); u.moves.data.Virtual(u.moves.imageBase, addr) != addr {
			return true
		}
	}
	return false
}

// keptAddressesOf returns the table for a split unit that is not read: each address keeps its slot, and follows moved data.
func (u *updater) keptAddressesOf(m *member) (kept oldAddresses, err error) {
	if !u.namesMovedData(m) {
		return u.addressTableOf(m), nil
	}
	for t := u.addressTableOf(m); len(t) >= addressSize; t = t[addressSize:] {
		old, _ := t.at(0)
		addr := u.moves.data.Virtual(u.moves.imageBase, old)
		if addr != old && u.threadLocals != nil && old < u.threadLocals.Memsz {
			return nil, errors.New("an address of moved data that only its .dwo file can tell from an offset in thread-local storage")
		}
		kept = wire.AppendFixed(kept, addressSize, addr)
	}
	return kept, nil
}

// splitRangesOf returns the part of .debug_ranges that may hold the lists of a split unit that is not read.
func (u *updater) splitRangesOf(m *member) *table {
	if base := m.root.find(atGNURangesBase); base != nil {
		return &table{data: upToNext(u.ranges.data, base.value, u.rangeBases)}
	}
	return nil
}

// findSplit loads the split unit that a skeleton stands for, from the package if there is one. It returns the unit's strings.
func (u *updater) findSplit(m *member) ([]byte, error) {
	switch p, err := u.inPackage(); {
	case err != nil:
		return nil, err
	case p != nil:
		i, ok := p.byID[m.splitID()]
		if !ok {
			return nil, fmt.Errorf("no other half in %s, which may be from another build", p.path)
		}
		m.split = &splitEdit{dwo: p.units[i], position: i}
		return p.strings, nil
	}
	name, path := m.text(m.root.find(atDwoName, atGNUDwoName)), u.splitPath(m)
	source := path
	if spare := filepath.Join(u.spare, filepath.Base(name)); u.spare != "" && !exists(path) && exists(spare) {
		source = spare
	}
	file, dwo, err := readSplitFile(source)
	if err != nil {
		return nil, fmt.Errorf("its other half in a file that can't be read: %w", err)
	}
	if dwo.id != m.splitID() {
		return nil, fmt.Errorf("no other half in %s, which may be from another build", path)
	}
	ending := splitEnding(paths.Folder(path), u.output)
	rename := func(name string) string { return paths.Suffixed(strings.TrimSuffix(name, ".dwo"), ending) }
	file.path = rename(path)
	m.split = &splitEdit{dwo: dwo, file: file, name: table{data: append([]byte(rename(name)), 0)}}
	return file.strings, nil
}

// open finds the split unit's tables.
func (s *splitEdit) open(m *member, strings []byte) (err error) {
	parts := &s.dwo.parts
	units, err := readUnits(parts[splitInfo], unitCompile)
	if err != nil || len(units) != 1 || units[0].encoding != m.encoding {
		return errors.New("another half that does not match it")
	}
	sections := &stringSections{str: strings, offsets: parts[splitStrOffsets]}
	s.source = source{
		unit: &units[0], member: m, abbrevSection: parts[splitAbbrev], strings: func() *stringSections { return sections },
		addresses: m.addresses, base: m.base, hasBase: m.hasBase,
	}
	if m.version < 5 {
		s.ranges = lists{encoding: m.encoding, old: m.ranges.old, bias: m.root.number(atGNURangesBase)}
		s.locations = lists{encoding: m.encoding, old: parts[splitLoc], format: gnuSplit, hasExpressions: true}
		m.splitRanges = &s.out.ranges.table
		return nil
	}
	// The table of strings starts with its length, its version and two spare bytes.
	s.stringBase = uint64(lengthSize(m.offsetSize) + 4)
	s.ranges = lists{encoding: m.encoding, old: parts[splitRnglists], format: taggedSplit, isIndexed: true}
	s.locations = lists{encoding: m.encoding, old: parts[splitLoclists], format: taggedSplit, isIndexed: true, hasExpressions: true}
	for _, l := range []*lists{&s.ranges, &s.locations} {
		if len(l.old) > 0 && err == nil {
			err = l.useTable(uint64(lengthSize(m.offsetSize) + listHeaderRest))
		}
	}
	return err
}

// redirectSkeleton pairs the skeleton with the new split unit.
func (s *splitEdit) redirectSkeleton(e *editor, root *entry) {
	e.setSplitID(root, s.id)
	if name := root.find(atDwoName, atGNUDwoName); s.file != nil {
		root.replace(name, attribute{spec: e.spec(name.name, formStrp), base: &s.name.base})
	}
	if e.version < 5 && root.find(atGNURangesBase) == nil {
		root.add(attribute{spec: e.offsetSpec(atGNURangesBase)})
	}
}

// write writes the split unit, which shares its table of addresses with the skeleton.
func (s *splitEdit) write(skeleton *editor) error {
	e := &editor{source: &s.source, worker: skeleton.worker, abbrevs: &skeleton.splitAbbrevs, slack: skeleton.slack, files: skeleton.files, hasAddressTable: skeleton.hasAddressTable}
	if err := e.abbrevs.read(s.abbrevSection, s.unit); err != nil {
		return err
	}
	e.prepareRoot = func(root *entry) { e.setSplitID(root, s.id) }
	if err := e.run(); err != nil {
		return err
	}
	// Type units may share the table, and go on using its old codes. Any table after it must keep its place.
	before := s.abbrevSection[:s.abbrevOffset]
	if len(before)+len(e.abbrevs.old)+1 < len(s.abbrevSection) {
		before = s.abbrevSection
	}
	wire.PutFixed(s.out.info.data[s.abbrevAt:][:s.offsetSize], uint64(len(before)))
	s.abbrevs = slices.Concat(before, e.abbrevs.encode())
	return nil
}

// finish puts the new unit and its tables in the place of the old ones.
func (s *splitEdit) finish() error {
	parts := &s.dwo.parts
	replace := func(kind splitKind, w *listWriter) {
		w.base, parts[kind] = uint64(len(w.header)), slices.Concat(w.header, w.data)
	}
	if s.version < 5 {
		replace(splitLoc, &s.out.locations)
	} else {
		replace(splitRnglists, &s.out.ranges)
		replace(splitLoclists, &s.out.locations)
	}
	s.dwo.id, parts[splitInfo], parts[splitAbbrev] = s.id, s.out.info.data, s.abbrevs
	return s.out.info.resolve(nil)
}

// SplitFile is a file of split DWARF that the output needs.
type SplitFile struct {
	// Path is beside the .dwo file that it is made from, or "" for the output's package.
	Path  string
	Write func(io.Writer) error
}

// splitFiles returns the new .dwo files, or the new package if the input has one.
func (u *updater) splitFiles() (list []SplitFile, err error) {
	p, err := u.inPackage()
	written := map[string]bool{}
	grown := map[*byte][]byte{}
	for _, m := range u.members {
		switch s := m.split; {
		case s == nil:
		case s.file == nil:
			p.units[s.position], grown[&s.abbrevSection[0]] = s.dwo, s.abbrevs
		case written[s.file.path]:
			return nil, fmt.Errorf("several units would need %s", s.file.path)
		default:
			written[s.file.path] = true
			list = append(list, SplitFile{s.file.path, func(out io.Writer) error { return s.file.write(out, u.machine, &s.dwo) }})
		}
	}
	if p != nil {
		// Type units go on sharing the abbreviations of their compilation unit.
		for i := range p.units {
			if part := &p.units[i].parts[splitAbbrev]; p.units[i].isType && len(*part) > 0 && len(grown[&(*part)[0]]) >= len(*part) {
				*part = grown[&(*part)[0]]
			}
		}
		list = append(list, SplitFile{Write: func(out io.Writer) error { return p.write(out, u.machine) }})
	}
	return list, err
}

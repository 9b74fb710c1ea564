package dwarf

import (
	"cmp"
	"context"
	"debug/elf"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Rewrite says what has moved, and where the files of split DWARF are.
type Rewrite struct {
	Index *index.Index
	Moves *addrmap.Map
	// Package is the path of the input's .dwp file, if it has one. Otherwise .dwo files are looked for, also in Folder.
	Package, Folder string
	// Spare, if set, is a folder that is searched last for .dwo files. The new file is still
	// written where the binary says that the old one is.
	Spare string
	// FixedUnits says that the split units can be neither read nor changed.
	FixedUnits bool
	// Output is the path of the new binary, after which new .dwo files are named.
	Output string
	// Needs, if set, is told of each .dwo file that the input refers to, by any worker.
	Needs   func(path string)
	Workers parallel.Workers
}

// updater holds the sections that a rewrite changes, and what is needed to change them.
type updater struct {
	info, types, abbrev, line, addr, ranges, rnglists, loc, loclists section
	aranges, frame, gdbIndex, names, macro                           section
	// pubs are the four sections like .debug_pubnames.
	pubs [4]section
	// These are read only if they must grow.
	str, lineStr section

	moves   *moves
	machine elf.Machine
	workers parallel.Workers
	// members are the units of .debug_info, which are also in infoUnits, and then those of .debug_types.
	members, infoUnits []*member
	strings            func() *stringSections
	ambiguousNames     func() map[string]bool

	// These are only needed for split units.
	addressBases, rangeBases []uint64
	layoutID                 func() uint64
	inPackage                func() (*dwp, error)
	folder, output           string
	needs                    func(path string)
	spare                    string
	fixedUnits               bool
	threadLocals             *elf.Prog64
}

func (u *updater) byName() map[string]*section {
	return map[string]*section{
		".debug_info": &u.info, ".debug_types": &u.types, ".debug_abbrev": &u.abbrev, ".debug_line": &u.line, ".debug_addr": &u.addr,
		".debug_ranges": &u.ranges, ".debug_rnglists": &u.rnglists, ".debug_loc": &u.loc, ".debug_loclists": &u.loclists,
		".debug_aranges": &u.aranges, ".debug_frame": &u.frame, ".gdb_index": &u.gdbIndex, ".debug_names": &u.names, ".debug_macro": &u.macro,
		".debug_pubnames": &u.pubs[0], ".debug_pubtypes": &u.pubs[1], ".debug_gnu_pubnames": &u.pubs[2], ".debug_gnu_pubtypes": &u.pubs[3],
	}
}

// staysRight reports whether a section holds no address, and no offset in a section that we write anew.
func staysRight(name string) bool {
	return slices.Contains([]string{"str", "line_str", "str_offsets", "macinfo", "sup", "gdb_scripts", ".gnu_debugaltlink"}, strings.TrimPrefix(name, ".debug_"))
}

func (u *updater) listSections(enc encoding) (ranges, locations *section) {
	if enc.version == 5 {
		return &u.rnglists, &u.loclists
	}
	return &u.ranges, &u.loc
}

// Update changes the image's debug sections. It returns the files that the output
// needs beside itself. Its errors say what in the input can't be updated.
func Update(ctx context.Context, r Rewrite, image *elfwrite.Image) ([]SplitFile, error) {
	file := r.Index.File
	u := &updater{machine: elf.Machine(file.Header.Machine), workers: r.Workers, folder: r.Folder, spare: r.Spare, output: r.Output, needs: r.Needs}
	u.fixedUnits, u.threadLocals = r.FixedUnits, file.Segment(elf.PT_TLS)
	inputs, err := u.load(file)
	if err != nil || len(inputs) == 0 {
		return nil, err
	}
	u.moves = newMoves(r.Index, r.Moves, r.Workers)
	u.ambiguousNames = sync.OnceValue(func() map[string]bool { return ambiguousNames(&file.Symbols) })
	u.layoutID = sync.OnceValue(func() uint64 { return xxh3.Hash(r.Moves.Encode(1)) })
	u.inPackage = sync.OnceValues(func() (*dwp, error) { return readPackage(r.Package) })

	split, err := u.updateUnits(ctx)
	if err == nil {
		err = u.updateTables(r.Moves)
	}
	if err != nil {
		return nil, err
	}
	return split, u.store(file, image)
}

// load reads the sections that may change.
func (u *updater) load(file *elffile.File) (inputs []*elffile.Section, err error) {
	sections := u.byName()
	for _, s := range Sections(file) {
		if sections[s.Name] != nil && file.Section(s.Name) == s {
			inputs = append(inputs, s)
		} else if !staysRight(s.Name) && s.Size > 0 {
			return nil, fmt.Errorf("the section %.200q is in a format that postlink does not know", s.Name)
		}
	}
	u.strings = sync.OnceValue(func() *stringSections {
		return &stringSections{contentOf(file, ".debug_str"), contentOf(file, ".debug_line_str"), contentOf(file, ".debug_str_offsets")}
	})
	return inputs, u.workers.Try(len(inputs), func(_, i int) (err error) {
		sections[inputs[i].Name].data, err = uncompressed(inputs[i])
		return inSection(inputs[i].Name, err)
	})
}

// contentOf returns nil for a section that is missing or damaged.
func contentOf(file *elffile.File, name string) (data []byte) {
	if s := file.Section(name); s != nil {
		data, _ = uncompressed(s)
	}
	return data
}

func inSection(name string, err error) error {
	if err != nil {
		return fmt.Errorf("%s has %w", name, err)
	}
	return nil
}

func (u *updater) store(file *elffile.File, image *elfwrite.Image) error {
	sections := u.byName()
	sections[".debug_str"], sections[".debug_line_str"] = &u.str, &u.lineStr
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		switch s, input := sections[name], file.Section(name); {
		case s.parts == nil || input == nil && s.size == 0:
		case input == nil:
			image.AddDebug(name, s.parts...)
		case input.Has(elf.SHF_COMPRESSED):
			parts, err := compressLike(input, s, u.workers)
			if err != nil {
				return err
			}
			image.Of(input).Set(parts...)
		default:
			image.Of(input).Set(s.parts...)
		}
	}
	return nil
}

// openUnits reads the root entries.
func (u *updater) openUnits(workers []*worker) error {
	units, err := readUnits(u.info.data, unitCompile)
	types, typesErr := readUnits(u.types.data, unitType)
	if err := cmp.Or(err, typesErr); err != nil {
		return err
	}
	units = append(units, types...)
	u.members = make([]*member, len(units))
	u.infoUnits = u.members[:len(units)-len(types)]
	return u.workers.Try(len(units), func(worker, i int) error {
		m := &member{source: source{unit: &units[i]}}
		u.members[i] = m
		return m.named(u.open(m, &workers[worker].translator))
	})
}

// updateUnits writes all units anew, with their tables. Any unit may refer to another, so none can be skipped.
func (u *updater) updateUnits(ctx context.Context) ([]SplitFile, error) {
	workers := make([]*worker, u.workers.Count())
	for i := range workers {
		workers[i] = &worker{translator: translator{moves: u.moves}, hasNameIndex: len(u.names.data) > 0}
	}
	if err := u.openUnits(workers); err != nil || len(u.members) == 0 {
		return nil, err
	}
	u.assignCopies()
	if err := u.openSplitUnits(ctx); err != nil {
		return nil, err
	}
	groups, err := u.formGroups()
	if err != nil {
		return nil, err
	}
	if err := u.workers.Try(len(groups), func(worker, i int) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return u.writeGroup(groups[i], workers[worker])
	}); err != nil {
		return nil, err
	}

	for _, s := range []*section{&u.info, &u.types, &u.abbrev, &u.line, &u.addr, &u.ranges, &u.rnglists, &u.loc, &u.loclists} {
		s.set()
	}
	for i, m := range u.members {
		if i < len(u.infoUnits) {
			u.place(m, &u.info)
		} else {
			u.place(m, &u.types)
		}
	}
	for _, m := range u.members {
		if m.lines != nil {
			if err := m.lines.resolve(nil); err != nil {
				return nil, err
			}
		}
	}
	if err := u.workers.Try(len(u.members), func(_, i int) error { return u.resolve(u.members[i]) }); err != nil {
		return nil, err
	}
	return u.splitFiles()
}

// unitAround returns the unit that holds an old offset in .debug_info, or nil.
func (u *updater) unitAround(offset uint64) *member {
	i := sort.Search(len(u.infoUnits), func(i int) bool { return u.infoUnits[i].offset > offset })
	if i == 0 || offset >= uint64(len(u.info.data)) {
		return nil
	}
	return u.infoUnits[i-1]
}

// newOffset returns where a unit or an entry of .debug_info has gone. A tombstone comes back unchanged.
func (u *updater) newOffset(old uint64) uint64 {
	m := u.unitAround(old)
	if m == nil {
		return old
	}
	return m.out.info.base + m.out.offsets.find(old-m.offset)
}

// updateTables updates the sections that lead to a unit from an address or a name, and those that lead to the caller's frame.
func (u *updater) updateTables(moves *addrmap.Map) error {
	sections := u.byName()
	follow := map[string]func(old []byte) ([][]byte, error){
		".debug_aranges": u.followAranges, ".gdb_index": u.followGDBIndex, ".debug_names": u.followNames, ".debug_macro": u.followMacros,
		".debug_pubnames": u.followPubs(0), ".debug_pubtypes": u.followPubs(0), ".debug_gnu_pubnames": u.followPubs(1), ".debug_gnu_pubtypes": u.followPubs(1),
		".debug_frame": func(old []byte) ([][]byte, error) {
			return unwind.DebugFrames(old, u.moves.imageBase, &u.moves.traits, moves, u.workers)
		},
	}
	names := slices.Sorted(maps.Keys(follow))
	return u.workers.Try(len(names), func(_, i int) error {
		s := sections[names[i]]
		if len(s.data) == 0 {
			return nil
		}
		parts, err := follow[names[i]](s.data)
		s.set(parts...)
		return inSection(names[i], err)
	})
}

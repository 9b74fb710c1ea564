package dwarf

import (
	"cmp"
	"context"
	"debug/elf"
	"fmt"
	"maps"
	"slices"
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
	// Output is the path of the new binary, after which new .dwo files are named.
	Output string
	// Needs, if set, is told of each .dwo file that the input refers to, by any worker.
	Needs   func(path string)
	Workers parallel.Workers
}

// updater holds the sections that depend on addresses, and what is needed to change them.
type updater struct {
	info, abbrev, line, addr, ranges, rnglists, loc, loclists, aranges, frame, gdbIndex section

	moves   *moves
	machine elf.Machine
	workers parallel.Workers
	// addressBases are the starts of all address tables, in order.
	addressBases []uint64
	// These are only needed for split units and for errors.
	strings        func() *stringSections
	layoutID       func() uint64
	inPackage      func() (*dwp, error)
	folder, output string
	needs          func(path string)
	spare          string
	names          stringSections
}

type stringSections struct{ str, lineStr, offsets section }

func (u *updater) byName() map[string]*section {
	return map[string]*section{
		".debug_info": &u.info, ".debug_abbrev": &u.abbrev, ".debug_line": &u.line, ".debug_addr": &u.addr,
		".debug_ranges": &u.ranges, ".debug_rnglists": &u.rnglists, ".debug_loc": &u.loc, ".debug_loclists": &u.loclists,
		".debug_aranges": &u.aranges, ".debug_frame": &u.frame, ".gdb_index": &u.gdbIndex,
	}
}

// holdsNoAddresses reports whether a section stays right as long as units and entries keep their offsets.
func holdsNoAddresses(name string) bool {
	return slices.Contains([]string{
		"str", "line_str", "str_offsets", "types", "names", "pubnames", "pubtypes", "gnu_pubnames", "gnu_pubtypes",
		"macinfo", "macro", "sup", "gdb_scripts", ".gnu_debugaltlink",
	}, strings.TrimPrefix(name, ".debug_"))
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
	inputs, err := u.load(file)
	if err != nil || len(inputs) == 0 {
		return nil, err
	}
	u.moves = newMoves(r.Index, r.Moves, r.Workers)
	u.layoutID = sync.OnceValue(func() uint64 { return xxh3.Hash(r.Moves.Encode()) })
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
		} else if !holdsNoAddresses(s.Name) && s.Size > 0 {
			return nil, fmt.Errorf("the section %.200q is in a format that postlink does not know", s.Name)
		}
	}
	u.strings = sync.OnceValue(func() *stringSections {
		read := func(name string) (data []byte) {
			if s := file.Section(name); s != nil {
				data, _ = uncompressed(s)
			}
			return data
		}
		u.names.str.data, u.names.lineStr.data, u.names.offsets.data = read(".debug_str"), read(".debug_line_str"), read(".debug_str_offsets")
		return &u.names
	})
	return inputs, u.workers.Try(len(inputs), func(_, i int) (err error) {
		sections[inputs[i].Name].data, err = uncompressed(inputs[i])
		return inSection(inputs[i].Name, err)
	})
}

func inSection(name string, err error) error {
	if err != nil {
		return fmt.Errorf("%s has %w", name, err)
	}
	return nil
}

func (u *updater) store(file *elffile.File, image *elfwrite.Image) error {
	sections := u.byName()
	sections[".debug_str"], sections[".debug_str_offsets"] = &u.names.str, &u.names.offsets
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		switch s, input := sections[name], file.Section(name); {
		case s.parts == nil:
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

// groups reads the root entries, and groups the units by the tables that they share.
func (u *updater) groups() ([]*group, error) {
	units, err := readUnits(u.info.data, unitCompile)
	if err != nil {
		return nil, err
	}
	units = slices.DeleteFunc(units, func(u unit) bool { return u.isType() })
	members := make([]member, len(units))
	err = u.workers.Try(len(units), func(_, i int) (err error) {
		members[i].unit = &units[i]
		if members[i].root, err = units[i].readRoot(u.abbrev.data); err != nil {
			return fmt.Errorf("the unit at %#x has %w", units[i].offset, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var groups []*group
	shared := map[tables]*group{}
	for i := range members {
		m := &members[i]
		key := m.tables()
		u.addressBases = append(u.addressBases, key.addresses)
		g := shared[key]
		if g == nil || m.isSkeleton() {
			g = &group{updater: u}
			groups = append(groups, g)
			if key.addresses != 0 && !m.isSkeleton() {
				shared[key] = g
			}
		}
		g.members = append(g.members, m)
	}
	slices.Sort(u.addressBases)
	return groups, nil
}

// updateUnits edits the units in parallel. What they add goes after the old content of each section, so no other unit changes.
func (u *updater) updateUnits(ctx context.Context) ([]SplitFile, error) {
	groups, err := u.groups()
	if err != nil {
		return nil, err
	}
	scratches := make([]*scratch, u.workers.Count())
	for i := range scratches {
		scratches[i] = &scratch{translator: translator{moves: u.moves}}
	}
	if err := u.workers.Try(len(groups), func(worker, i int) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return groups[i].run(scratches[worker])
	}); err != nil {
		return nil, err
	}

	var editors []*editor
	changed := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return !g.changed })
	for _, g := range changed {
		if err := g.place(); err != nil {
			return nil, err
		}
		editors = append(editors, g.editors...)
	}
	if err := u.workers.Try(len(changed), func(_, i int) error { return changed[i].finish() }); err != nil {
		return nil, err
	}
	if len(editors) > 0 {
		slices.SortFunc(editors, func(a, b *editor) int { return cmp.Compare(a.offset, b.offset) })
		u.info.set()
		var at uint64
		for _, e := range editors {
			u.info.append(u.info.data[at:e.offset], e.out)
			at = e.offset + uint64(len(e.out))
		}
		u.info.append(u.info.data[at:])
	}
	return u.splitFiles(changed)
}

// updateTables updates the sections that lead from an address to a unit, or to the caller's frame.
func (u *updater) updateTables(moves *addrmap.Map) error {
	var errs [3]error
	u.workers.Run(func() {
		if len(u.aranges.data) > 0 {
			data, err := followAranges(u.aranges.data, &translator{moves: u.moves})
			u.aranges.set(data)
			errs[0] = inSection(".debug_aranges", err)
		}
	}, func() {
		if len(u.gdbIndex.data) > 0 {
			parts, err := followGDBIndex(u.gdbIndex.data, &translator{moves: u.moves})
			u.gdbIndex.set(parts...)
			errs[1] = inSection(".gdb_index", err)
		}
	}, func() {
		if len(u.frame.data) > 0 {
			data, err := unwind.DebugFrames(u.frame.data, u.moves.imageBase, moves.Fragments, u.workers)
			u.frame.append(data)
			errs[2] = inSection(".debug_frame", err)
		}
	})
	return cmp.Or(errs[:]...)
}

package dwarf

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// compiled runs a command that writes $1, and returns a reader of that file's sections.
func compiled(f testing.TB, command string) func(name string) []byte {
	path := filepath.Join(f.TempDir(), "out")
	if output, err := exec.Command("sh", "-c", command, "sh", path).CombinedOutput(); err != nil {
		f.Fatalf("%v\n%s", err, output)
	}
	file, err := elf.Open(path)
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { file.Close() })
	return func(name string) (data []byte) {
		if s := file.Section(name); s != nil {
			data, _ = s.Data()
		}
		return data
	}
}

// entryHead is what an update must keep of an entry.
type entryHead struct {
	tag         uint64
	hasChildren bool
	// targets number the entries that it refers to, within their unit.
	targets string
}

// entryHeads walks a unit as a debugger would. It also counts the entries that have a range list.
func entryHeads(u *unit, abbrevSection []byte) (heads []entryHead, lists int, err error) {
	var table abbrevTable
	if err := table.read(abbrevSection, u); err != nil {
		return nil, 0, err
	}
	numbers, targets := map[uint64]int{}, map[int][]uint64{}
	r := wire.At(u.data, uint64(u.rootAt))
	for r.More() {
		var d entry
		at := r.Pos
		numbers[uint64(at)] = len(heads) + 1
		if code := r.ULEB(); code != 0 {
			a := table.find(code)
			if a == nil {
				return nil, 0, errNoAbbrev
			}
			if err := d.read(&r, at, a, u.encoding); err != nil {
				return nil, 0, err
			}
		}
		for _, a := range d.attributes {
			if a.role == isReference && a.name != atHighPC && a.name != atGNULocationView && at != u.rootAt {
				targets[len(heads)] = append(targets[len(heads)], a.value)
			} else if a.role == isRangeList {
				lists++
			}
		}
		heads = append(heads, entryHead{tag: d.tag, hasChildren: d.hasChildren})
	}
	for i, offsets := range targets {
		for _, offset := range offsets {
			if numbers[offset] == 0 {
				return nil, 0, errors.New("a reference to no entry")
			}
			heads[i].targets += fmt.Sprint(numbers[offset], " ")
		}
	}
	return heads, lists, readError(&r)
}

// checkEntries checks that each sound unit has the same entries after the update, and
// that they refer to each other as before. It returns how many more of them have a range list.
func checkEntries(t testing.TB, u *updater) (newLists int) {
	before, _ := readUnits(u.info.data, unitCompile)
	after, err := readUnits(u.info.content(), unitCompile)
	if err != nil || len(after) != len(before) {
		t.Fatalf("%d units became %d: %v", len(before), len(after), err)
	}
	for i := range before {
		want, oldLists, err := entryHeads(&before[i], u.abbrev.data)
		if err != nil {
			continue
		}
		got, lists, err := entryHeads(&after[i], u.abbrev.content())
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("the entries of the unit at %#x were\n%v\nand are\n%v (%v)", before[i].offset, want, got, err)
		}
		newLists += lists - oldLists
	}
	return newLists
}

// checkLookupTables checks that the new tables can be read and name no old code, so that a second update changes nothing.
func checkLookupTables(t testing.TB, u *updater) {
	again, moved := swapped(0)
	again.aranges.data, again.gdbIndex.data = u.aranges.content(), u.gdbIndex.content()
	err := again.updateTables(moved)
	if err != nil || !bytes.Equal(again.aranges.content(), again.aranges.data) || !bytes.Equal(again.gdbIndex.content(), again.gdbIndex.data) {
		t.Fatalf("a second update changes .debug_aranges or .gdb_index: %v", err)
	}
}

// FuzzUpdate checks that any sections are refused or updated, that the entries and their
// references stay, and that the tables for lookup by address name none of the old code.
func FuzzUpdate(f *testing.F) {
	open := func(s [12][]byte) (*updater, *addrmap.Map) {
		u, moved := swapped(0)
		u.info.data, u.abbrev.data, u.line.data, u.addr.data = s[0], s[1], s[2], s[3]
		u.ranges.data, u.rnglists.data, u.loc.data, u.loclists.data = s[4], s[4], s[5], s[5]
		u.aranges.data, u.frame.data, u.gdbIndex.data, u.names.data = s[6], s[7], s[8], s[9]
		u.pubs[2].data, u.macro.data = s[10], s[11]
		return u, moved
	}
	for _, compiler := range compilers() {
		read := library(f, compiler, 0)
		s := [12][]byte{
			read(".debug_info"), read(".debug_abbrev"), read(".debug_line"), read(".debug_addr"),
			append(read(".debug_ranges"), read(".debug_rnglists")...), append(read(".debug_loc"), read(".debug_loclists")...),
			read(".debug_aranges"), read(".debug_frame"), read(".gdb_index"), read(".debug_names"), read(".debug_gnu_pubnames"),
			read(".debug_macro"),
		}
		// Mutating a seed that is refused, or whose code lies outside the moved range, would test little.
		u, moved := open(s)
		if _, err := u.updateUnits(f.Context()); err != nil || u.updateTables(moved) != nil || checkEntries(f, u) == 0 {
			f.Fatalf("%s: the update gives no entry of the seed a new shape: %v", compiler, err)
		}
		for _, table := range []*section{&u.line, &u.aranges, &u.frame, &u.gdbIndex} {
			if newAddresses(table.content(), 0) == 0 {
				f.Fatalf("%s: the update does not reach all of the seed's tables", compiler)
			}
		}
		f.Add(s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9], s[10], s[11])
	}
	f.Fuzz(func(t *testing.T, info, abbrev, line, addr, ranges, locations, aranges, frame, gdbIndex, names, pubs, macros []byte) {
		u, moved := open([12][]byte{info, abbrev, line, addr, ranges, locations, aranges, frame, gdbIndex, names, pubs, macros})
		if _, err := u.updateUnits(t.Context()); err != nil {
			return
		}
		checkEntries(t, u)
		if u.updateTables(moved) == nil {
			checkLookupTables(t, u)
		}
	})
}

// withCopies makes the updater believe that each 16 bytes of the code are inlined at the next, and that some code is kept.
func withCopies(u *updater) {
	for callee := vaddr.In(oldCode); callee < oldCode+codeSize-32; callee += 16 {
		at := vaddr.At(vaddr.Out(newData+dataSize), vaddr.OffsetFrom(oldCode, callee))
		u.moves.inlines = append(u.moves.inlines, &inlinedCopy{calleeSymbol: "_ZN1a1bEv", namesakes: []string{"_ZN1a1bEv", "c"}, Inline: &addrmap.Inline{
			Caller: oldCode, Callee: callee, Call: vaddr.Sized(callee+16, 5), Returns: []vaddr.Out{at + 16},
			Rets:   []addrmap.Ret{{Addr: callee + 12, First: at, Last: at + 8}},
			Pieces: []addrmap.Piece{{Old: callee, New: at, OldSize: 8, Size: 8}, {Old: callee + 8, New: at + 8, OldSize: 2, Size: 5, Kind: addrmap.TailCall}},
		}})
	}
	part := &u.moves.parts[0]
	u.moves.byCallee, part.oldBody, part.kept = u.moves.inlines, part.InRange, []vaddr.InRange{vaddr.Sized(part.Start+8, codeSize-8)}
}

// FuzzAddedEntries checks that sound units stay sound when they get inlined calls and old bodies, and that any index of names is refused or extended.
func FuzzAddedEntries(f *testing.F) {
	open := func(info, abbrev, line, addr, ranges, locations, gdbIndex, names []byte) *updater {
		u, _ := swapped(0)
		u.gdbIndex.data, u.names.data = gdbIndex, names
		withCopies(u)
		u.info.data, u.abbrev.data, u.line.data, u.addr.data = info, abbrev, line, addr
		u.ranges.data, u.rnglists.data, u.loc.data, u.loclists.data = ranges, ranges, locations, locations
		return u
	}
	for _, compiler := range compilers() {
		read := library(f, compiler, 0)
		info, abbrev, line, addr := read(".debug_info"), read(".debug_abbrev"), read(".debug_line"), read(".debug_addr")
		ranges, locations := append(read(".debug_ranges"), read(".debug_rnglists")...), append(read(".debug_loc"), read(".debug_loclists")...)
		gdbIndex, names := read(".gdb_index"), read(".debug_names")
		u := open(info, abbrev, line, addr, ranges, locations, gdbIndex, names)
		if _, err := u.updateUnits(f.Context()); err != nil || !slices.ContainsFunc(u.members, func(m *member) bool { return len(m.copied) > 0 && len(m.out.names) > 0 }) {
			f.Fatalf("%s: the seed gets no inlined call: %v", compiler, err)
		}
		if err := u.updateTables(&addrmap.Map{}); err != nil || len(names) > 0 && len(u.names.content()) <= len(names) {
			f.Fatalf("%s: the seed's index gets no name: %v", compiler, err)
		}
		f.Add(info, abbrev, line, addr, ranges, locations, gdbIndex, names)
	}
	f.Fuzz(func(t *testing.T, info, abbrev, line, addr, ranges, locations, gdbIndex, names []byte) {
		u := open(info, abbrev, line, addr, ranges, locations, gdbIndex, names)
		if _, err := u.updateUnits(t.Context()); err != nil {
			return
		}
		after, err := readUnits(u.info.content(), unitCompile)
		if err != nil || len(after) != len(u.members) {
			t.Fatalf("%d units became %d: %v", len(u.members), len(after), err)
		}
		for i, m := range u.members {
			if _, _, err := entryHeads(m.unit, abbrev); err != nil {
				continue
			}
			if _, _, err := entryHeads(&after[i], u.abbrev.content()); err != nil {
				t.Fatalf("the unit at %#x now has %v", m.offset, err)
			}
		}
		if u.updateTables(&addrmap.Map{}) != nil {
			return
		}
		for r := (wire.Reader{Data: u.names.content()}); r.More(); {
			if _, err := u.readNameIndex(&r); err != nil {
				t.Fatalf(".debug_names now has %v", err)
			}
		}
	})
}

// FuzzSplit checks that a package or .dwo file that can be read can be written.
func FuzzSplit(f *testing.F) {
	read := compiled(f, `clang++-19 -O2 -g -gsplit-dwarf -c testdata/other.cc -o "$1.o" && llvm-dwp-19 "$1.dwo" -o "$1"`)
	f.Add(read(unitIndex), read(splitInfo.name()), read(splitAbbrev.name()), read(splitStrOffsets.name()))
	f.Fuzz(func(t *testing.T, index, info, abbrev, other []byte) {
		sections := map[string][]byte{unitIndex: index, splitInfo.name(): info, splitAbbrev.name(): abbrev}
		for kind := splitLine; kind < splitKinds; kind++ {
			sections[kind.name()] = other
		}
		if p := (&dwp{byID: map[uint64]int{}}); p.readIndex(sections, unitIndex) == nil {
			if err := p.write(io.Discard, elf.EM_X86_64); err != nil {
				t.Error(err)
			}
		}
		sections[splitStrings] = other
		if c := (collector{offsets: map[string]uint64{}}); c.add(sections) == nil {
			if err := c.write(io.Discard, elf.EM_X86_64); err != nil {
				t.Error(err)
			}
		}
		if file, half, err := parseSplitFile(sections); err == nil {
			if err := file.write(io.Discard, elf.EM_X86_64, &half); err != nil {
				t.Error(err)
			}
		}
	})
}

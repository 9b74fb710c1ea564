package dwarf

import (
	"debug/elf"
	"io"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
)

// swapped moves the code from 0x1000 to 0x2000, with each pair of 16-byte blocks exchanged.
func swapped() (*moves, *addrmap.Map) {
	fragment := addrmap.Fragment{Function: 0x1000, Start: 0x9000, Size: 0x1000}
	for offset := uint32(0); offset < fragment.Size; offset += 16 {
		fragment.Pieces = append(fragment.Pieces, addrmap.Piece{Old: 0x1000 + offset ^ 16, New: 0x9000 + offset, OldSize: 16, Size: 16})
	}
	x := extent{start: 0x1000, end: 0x2000, padEnd: 0x2000}
	x.gather([]*addrmap.Fragment{&fragment}, true)
	return &moves{extents: []extent{x}, data: []addrmap.Move{{Old: 0x4000, New: 0xb000, Size: 0x100}}}, &addrmap.Map{Fragments: []addrmap.Fragment{fragment}}
}

// compiled runs a command that writes $1, and returns a reader of that file's sections.
func compiled(f *testing.F, command string) func(name string) []byte {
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

// FuzzUpdate checks that any sections are refused or updated, and that no entry changes its offset.
func FuzzUpdate(f *testing.F) {
	for _, compiler := range []string{"g++ -gdwarf-4 -fuse-ld=gold -Wl,--gdb-index", "clang++-19 -gdwarf-5"} {
		read := compiled(f, compiler+` -O2 -fno-exceptions -fno-asynchronous-unwind-tables -shared -fPIC testdata/other.cc -o "$1"`)
		f.Add(read(".debug_info"), read(".debug_abbrev"), read(".debug_line"), read(".debug_addr"),
			append(read(".debug_ranges"), read(".debug_rnglists")...), append(read(".debug_loc"), read(".debug_loclists")...),
			read(".debug_aranges"), read(".debug_frame"), read(".gdb_index"))
	}
	moved, addresses := swapped()
	f.Fuzz(func(t *testing.T, info, abbrev, line, addr, ranges, locations, aranges, frame, index []byte) {
		u := &updater{
			moves: moved, workers: 1, strings: func() *stringSections { return &stringSections{} },
			layoutID: func() uint64 { return 1 }, inPackage: func() (*dwp, error) { return &dwp{}, nil },
		}
		u.info.data, u.abbrev.data, u.line.data, u.addr.data, u.aranges.data, u.frame.data, u.gdbIndex.data = info, abbrev, line, addr, aranges, frame, index
		u.ranges.data, u.rnglists.data, u.loc.data, u.loclists.data = ranges, ranges, locations, locations
		_ = u.updateTables(addresses)
		if _, err := u.updateUnits(t.Context()); err == nil && u.info.parts != nil && u.info.size != uint64(len(info)) {
			t.Errorf(".debug_info went from %d to %d bytes", len(info), u.info.size)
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
			if err := p.write(io.Discard); err != nil {
				t.Error(err)
			}
		}
		if file, half, err := parseSplitFile(sections); err == nil {
			if err := file.write(io.Discard, &half); err != nil {
				t.Error(err)
			}
		}
	})
}

package dwarf

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// Code and data move to addresses that no other number in a small library looks like.
const (
	oldCode, newCode, codeSize = 0x1000, 0x765_4000, 0x1000
	oldData, newData, dataSize = 0x3000, newCode + codeSize, 0x2000
)

// swapped returns an updater with no sections yet, for a move in which each pair of 16-byte blocks is exchanged.
func swapped(base vaddr.Base) (*updater, *addrmap.Map) {
	fragment := addrmap.Fragment{Function: oldCode, Start: newCode, Size: codeSize}
	for offset := vaddr.Offset(0); offset < codeSize; offset += 16 {
		fragment.Pieces = append(fragment.Pieces, addrmap.Piece{
			Old: vaddr.At(fragment.Function, offset^16), New: vaddr.At(fragment.Start, offset), OldSize: 16, Size: 16,
		})
	}
	part := movedPart{InRange: vaddr.Sized(fragment.Function, codeSize), padEnd: oldCode + codeSize}
	part.gather([]*addrmap.Fragment{&fragment}, nil, true)
	// A fragment gets a record in .debug_frame only if old records cover all of it, so the map has small ones.
	var moved addrmap.Map
	for pair := range slices.Chunk(fragment.Pieces, 2) {
		moved.Fragments = append(moved.Fragments, addrmap.Fragment{Function: oldCode, Start: pair[0].New, Size: 32, Pieces: pair})
	}
	return &updater{
		moves:   &moves{imageBase: base, traits: amd64.Arch().Traits, parts: []movedPart{part}, data: []addrmap.Move{{Old: oldData, New: newData, Size: dataSize}}},
		workers: 1, strings: func() *stringSections { return &stringSections{} },
		ambiguousNames: func() map[string]bool { return map[string]bool{"": true} },
		layoutID:       func() uint64 { return 1 }, inPackage: func() (*dwp, error) { return &dwp{}, nil },
	}, &moved
}

// content returns the section as it would be written.
func (s *section) content() []byte {
	if s.parts == nil {
		return s.data
	}
	return slices.Concat(s.parts...)
}

func compilers() []string {
	return []string{"g++ -gdwarf-4 -ggnu-pubnames -B/usr/lib/llvm-19/bin", "g++ -gdwarf-5 -g3 -B/usr/lib/llvm-19/bin", "clang++-19 -gdwarf-5 -gdwarf-aranges -gpubnames"}
}

// library links a small library whose code lies in the moved range. One of its
// functions is discarded, so that the debug information has tombstones.
func library(t testing.TB, compiler string, base vaddr.Base) func(name string) []byte {
	return compiled(t, fmt.Sprintf(`echo '__attribute__((visibility("hidden"))) int discarded(int x) { return x * x; }' |
		%s -O2 -fno-exceptions -fno-asynchronous-unwind-tables -ffunction-sections -shared -fPIC testdata/other.cc -x c++ - \
		-gno-record-gcc-switches -fuse-ld=lld -Wl,--gdb-index,--gc-sections,-z,separate-code,--image-base=%#x -o "$1"`, compiler, base))
}

// newAddresses counts the 8-byte words in data that point into the new code or data.
func newAddresses(data []byte, base vaddr.Base) (count int) {
	for ; len(data) >= 8; data = data[1:] {
		if addr, ok := base.Out(binary.LittleEndian.Uint64(data)); ok && addr >= newCode && addr < newData+dataSize {
			count++
		}
	}
	return count
}

// listed returns the code that the lists of all entries name, in the updated sections.
func listed(t *testing.T, updated *updater) (code []vaddr.InRange) {
	u, _ := swapped(updated.moves.imageBase)
	for name, s := range u.byName() {
		s.data = updated.byName()[name].content()
	}
	if err := u.openUnits([]*worker{{translator: translator{moves: u.moves}}}); err != nil {
		t.Fatal(err)
	}
	for _, m := range u.members {
		var abbrevs abbrevTable
		err := abbrevs.read(u.abbrev.data, m.unit)
		var items []item
		for r := wire.At(m.data, uint64(m.rootAt)); r.More() && err == nil; {
			var d entry
			if a := abbrevs.find(r.ULEB()); a != nil {
				err = d.read(&r, 0, a, m.encoding)
			}
			if a := d.find(atLocation); a != nil && a.role == isLocationList {
				items, err = m.locations.read(items, a, &m.source, u.moves.imageBase)
			} else if err == nil {
				items, _, err = m.codeOf(&d, items, u.moves.imageBase)
			}
		}
		if err != nil {
			t.Fatal(err)
		}
		for _, it := range items {
			code = append(code, it.code)
		}
	}
	return code
}

// TestBase links one library at 0 and at a high address. After the update, the two must differ only in the upper half of their addresses.
func TestBase(t *testing.T) {
	const high = 0x7a5b_0000_0000
	const upperHalf, zeros = "\x5b\x7a\x00\x00", "\x00\x00\x00\x00"
	for _, compiler := range compilers() {
		t.Run(compiler, func(t *testing.T) {
			update := func(base vaddr.Base) *updater {
				u, moved := swapped(base)
				read := library(t, compiler, base)
				for name, s := range u.byName() {
					s.data = read(name)
				}
				_, err := u.updateUnits(t.Context())
				if err := cmp.Or(err, u.updateTables(moved)); err != nil {
					t.Fatal(err)
				}
				return u
			}
			atZero, atHigh := update(0), update(high)
			want, got := listed(t, atZero), listed(t, atHigh)
			if !slices.Equal(got, want) || !slices.ContainsFunc(got, func(r vaddr.InRange) bool { return r.Start >= newCode }) {
				t.Errorf("the lists name\n%x\nand with the base\n%x", want, got)
			}
			for _, name := range []string{".debug_line", ".debug_aranges", ".debug_frame", ".gdb_index"} {
				want, got := atZero.byName()[name].content(), atHigh.byName()[name].content()
				if strings.ReplaceAll(string(got), upperHalf, zeros) != string(want) {
					t.Errorf("%s depends on the base", name)
				}
				// That comparison would miss an address that was written without the base.
				wantCount := newAddresses(want, 0)
				if low := newAddresses(got, 0); low > 0 || wantCount == 0 || newAddresses(got, high) != wantCount {
					t.Errorf("%s has %d new addresses with the base and %d without, want %d with it", name, newAddresses(got, high), low, wantCount)
				}
			}
		})
	}
}

func TestTombstonesAreNotLive(t *testing.T) {
	for _, base := range []vaddr.Base{0, 0x7fe0_0000, 0x7f00_0000_0000} {
		for _, start := range []uint64{0, 1, math.MaxUint64 - 1, math.MaxUint64, uint64(base) + 1<<32 + oldCode} {
			if r := liveRange(base, start, start+16); isLive(r) {
				t.Errorf("with the base %#x, %#x becomes %x", base, start, r)
			}
		}
	}
}

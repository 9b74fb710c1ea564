package unwind

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// thrower searches LSDAs the way that a personality routine does, without the package's LSDA reader.
type thrower struct {
	table *Table
	pad   func(vaddr.In) vaddr.Out
	// The last answer, and the addresses that it holds for.
	answer string
	holds  vaddr.InRange
}

func newThrower(table *Table, pad func(vaddr.In) vaddr.Out) *thrower {
	return &thrower{table: table, pad: pad}
}

func (th *thrower) throwAt(addr vaddr.In) string {
	if addr < th.holds.Start || addr >= th.holds.End {
		th.holds = vaddr.Between(addr, addr+1)
		th.answer = th.search(addr)
	}
	return th.answer
}

func (th *thrower) search(addr vaddr.In) string {
	fde := th.table.Overlapping(addr, addr+1)[0]
	if fde.LSDA == 0 {
		th.holds.End = fde.End
		return "pass"
	}
	r := th.table.image.readerAt(th.table.image.Memory(fde.LSDA), fde.LSDA)
	base, types := fde.Start, 0
	if e := encoding(r.Byte()); e != omit {
		base = r.pointer(e, fde.Start)
	}
	typeEncoding := encoding(r.Byte())
	if typeEncoding != omit {
		types = int(r.ULEB())
		types += r.Pos
	}
	e := encoding(r.Byte())
	actions := int(r.ULEB())
	actions += r.Pos
	for r.Pos < actions && r.Err == nil {
		start, size, pad, action := fde.Start+vaddr.In(r.number(e)), vaddr.In(r.number(e)), vaddr.In(r.number(e)), int(r.ULEB())
		if addr < start {
			break
		}
		if addr >= start+size {
			continue
		}
		if th.holds.End = start + size; pad == 0 {
			return "pass"
		}
		text := fmt.Sprintf("routine %#x pad %#x", th.table.cies[fde.cie].personality, th.pad(base+pad))
		if action != 0 {
			r.Pos = actions + action - 1
			text += chainText(r, types, typeEncoding, fde.Start)
		}
		return text
	}
	return "terminate"
}

func chainText(r reader, types int, e encoding, function vaddr.In) (text string) {
	typeText := func(filter int) string {
		entry := r
		entry.Pos = types - filter*e.size()
		if addr := entry.pointer(e, function); addr != 0 {
			return fmt.Sprintf(" %#x/%#x", addr, e&indirect)
		}
		return " any"
	}
	for {
		filter := int(r.SLEB())
		text += fmt.Sprint(", filter ", filter)
		if filter > 0 {
			text += typeText(filter)
		} else if spec := r; filter < 0 {
			spec.Pos = types - filter - 1
			for allowed := spec.ULEB(); allowed != 0; allowed = spec.ULEB() {
				text += typeText(int(allowed))
			}
		}
		from := r.Pos
		distance := int(r.SLEB())
		if distance == 0 {
			return text
		}
		r.Pos = from + distance
	}
}

// runOnNewTables cuts every function into fragments that stay where they are,
// erases the program's tables, and runs it on new ones.
func runOnNewTables(t *testing.T, m *image, seed uint64) string {
	random := rand.New(rand.NewPCG(seed, 0))
	var placed []Placed
	for _, ranges := range m.functions() {
		frame := m.load(t, ranges)
		for _, r := range ranges {
			for start := r.Start; frame != nil && start < r.End; {
				size := min(1+random.Uint32N(max(64, r.Size()/2)), vaddr.Distance(start, r.End))
				// No fragment may start with a landing pad.
				for vaddr.Add(start, size) < r.End && slices.ContainsFunc(frame.sites, func(s CallSite) bool { return s.Pad == vaddr.Add(start, size) }) {
					size++
				}
				description := frame.Describe([]addrmap.LocalPiece{{Old: start, OldSize: size, Size: size}})
				placed = append(placed, Placed{vaddr.Unmoved(start), size, &description, vaddr.Unmoved})
				start = vaddr.Add(start, size)
			}
		}
	}
	// Of FDEs with one start the search finds the last, which is the new one.
	out := must(m.table.Write(vaddr.Out(m.Section(".room").Addr), placed, 0))
	for _, name := range []string{".eh_frame", ".eh_frame_hdr", ".gcc_except_table"} {
		clear(m.contents(m.Section(name)))
	}
	copy(m.memory(asInput(out.ExceptAddr)), out.Except)
	copy(m.memory(asInput(out.FramesAddr)), out.Frames)
	if copy(m.memory(asInput(out.HeaderAddr)), out.Header) < len(out.Header) {
		t.Fatal("testdata/room.s is too small")
	}
	headers := m.data[binary.LittleEndian.Uint64(m.data[32:]):]
	for i, p := range m.Progs {
		if p.Type == elf.PT_GNU_EH_FRAME {
			addr, size := uint64(out.HeaderAddr), uint64(len(out.Header))
			header := elf.Prog64{Type: uint32(p.Type), Flags: uint32(p.Flags), Vaddr: addr, Filesz: size, Memsz: size, Align: 4}
			must(binary.Encode(headers[i*binary.Size(header):], binary.LittleEndian, header))
		}
	}
	return command(t, writeTemp(t, "program", m.data))
}

func TestCompiledExceptions(t *testing.T) {
	const want = "leave 1\nleave 2\nleave C 0\nint 0\nleave 3\ndouble\n" +
		"leave 1\nleave 2\nleave C 1\nleave 3\nerror xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\nother\n" +
		"leave 1\nleave 2\nleave C 2\nleave 3\nown\n" +
		"leave 1\nunexpected\nleave 2\nleave C 3\nleave 3\nown\n" +
		"sum 28\nleave 1\nleave 2\nleave C 4\nleave 3\nterminate\n"
	for _, build := range []string{
		"g++ -O2",
		"g++ -O2 -fno-pie -no-pie -fuse-ld=gold",
		"g++ -O2 -fPIC -mcmodel=large -fuse-ld=mold",
		"g++ -Os -fno-dwarf2-cfi-asm",
		"clang++-19 -O2 -fuse-ld=lld",
		"clang++-19 -O2 -fbasic-block-sections=all -fuse-ld=lld",
		"clang++-19 -O2 -fbasic-block-sections=all -fno-pie -no-pie",
		"clang++-19 -O2 -stdlib=libc++ -rtlib=compiler-rt -unwindlib=libunwind -lgcc_s",
	} {
		t.Run(build, func(t *testing.T) {
			m := compileThrower(t, build)
			m.sharedActions = strings.Contains(build, "-fbasic-block-sections")
			rows := readelfRows(t, m.path)
			checkRows(t, m, rows)
			for seed := range uint64(3) {
				checkShuffle(t, m, rows, m.functions(), seed)
				if got := runOnNewTables(t, openImage(m.path), seed); got != want {
					t.Errorf("seed %d printed\n%swant\n%s", seed, got, want)
				}
			}
		})
	}
}

func TestRustPanics(t *testing.T) {
	path := filepath.Join(t.TempDir(), "panic")
	command(t, "rustc", "-O", "-Clink-arg=testdata/room.s", "-Clink-arg=-Wl,--strip-debug", "testdata/panic.rs", "-o", path)
	if got, want := runOnNewTables(t, openImage(path), 1), "leave 0\nleave 1\ncaught true\n"; got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
}

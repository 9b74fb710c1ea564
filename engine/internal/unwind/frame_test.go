package unwind

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// part is assembly text for an FDE of 16 bytes, with cfi in its middle.
func part(cfi string) string {
	return ".text; 9: .cfi_startproc; .skip 8; " + cfi + "; .skip 8; .cfi_endproc\n"
}

// catching is a part with an LSDA.
func catching(lsda string) string {
	return part(".cfi_personality 0x1b, routine; .cfi_lsda 0x1b, 1f") + ".section .rodata; 1: " + lsda + "\n"
}

// lsdaText puts a header before the tables of an LSDA.
func lsdaText(typeEncoding encoding, sites, actions, types, specs string) string {
	return fmt.Sprintf(".byte 0xff, %d; .uleb128 4f-2f; 2: .byte 1; .uleb128 3f-5f; 5: .uleb128 %s; 3: .sleb128 %s; %s; 4: %s",
		typeEncoding, sites, actions, types, specs)
}

// assembleParts links parts one after the other, and returns the range of them all.
func assembleParts(t testing.TB, parts ...string) (*image, []vaddr.InRange) {
	m := assemble(t, strings.Join(parts, "")+".data; routine: .quad 0; other: .quad 0; A: .quad 0; B: .quad 0\n")
	start := vaddr.In(m.Section(".text").Addr)
	return m, []vaddr.InRange{vaddr.Sized(start, uint32(m.Section(".text").Size))}
}

func TestRefusals(t *testing.T) {
	catchOne := func(e encoding, types string) string { return catching(lsdaText(e, "0,4,8,1", "1,0", types, "")) }
	allow := func(list string) string {
		return catching(lsdaText(pcrel4, "0,4,8,1", "-1,0", ".long B-., A-.", ".byte "+list))
	}
	for name, c := range map[string]struct {
		source, reason string
		pic            bool
	}{
		"uncovered middle":  {source: part("") + "nop\n" + part(""), reason: "only part"},
		"uncovered tail":    {source: part("") + "nop\n", reason: "only part"},
		"signal frame":      {source: part(".cfi_signal_frame"), reason: "signal frame"},
		"two routines":      {source: part(".cfi_personality 0x1b, routine") + part(".cfi_personality 0x1b, other"), reason: "personality"},
		"expression on rip": {source: part(".cfi_escape 0x0f, 2, 0x80, 0"), reason: "instruction pointer"},
		"bregx on rip":      {source: part(".cfi_escape 0x16, 3, 3, 0x92, 16, 0"), reason: "instruction pointer"},
		"CFA on rip":        {source: part(".cfi_def_cfa_register rip"), reason: "instruction pointer"},
		"address":           {source: part(".cfi_val_encoded_addr rbx, 0x1b, A"), reason: "holds an address"},
		"set_loc":           {source: part(".cfi_escape 1, 0, 0, 0, 0"), reason: "absolute location"},
		"unknown opcode":    {source: part(".cfi_escape 0x2a"), reason: "unknown CFI opcode 0x2a"},
		"nothing to pop":    {source: part(".cfi_escape 0x0b"), reason: "never remembered"},
		"site outside":      {source: catching(".byte 0xff, 0xff, 1, 4, 0, 17, 0, 0"), reason: "outside its FDE"},
		"sites unsorted":    {source: catching(".byte 0xff, 0xff, 1, 8, 4, 1, 0, 0, 0, 1, 0, 0"), reason: "out of order"},
		"pad outside":       {source: catching(".byte 0xff, 0xff, 1, 4, 0, 1, 16, 0"), reason: "landing pad"},
		"cut short":         {source: catching(".byte 0xff, 0xff, 1, 8, 0, 1"), reason: "ends early"},
		"action loop":       {source: catching(lsdaText(pcrel4, "0,4,8,1", "0,-1", "", "")), reason: "loop"},
		"types conflict":    {source: catchOne(pcrel4, ".long A-.") + catchOne(pcrel4, ".long B-."), reason: "different meanings"},
		"any against type":  {source: catchOne(pcrel4, ".long 0") + catchOne(pcrel4, ".long B-."), reason: "different meanings"},
		"indirection":       {source: catchOne(pcrel4, ".long A-.") + catchOne(pcrel4|indirect, ".long A-."), reason: "different meanings"},
		"specs conflict":    {source: allow("1, 0") + allow("2, 0"), reason: "different meanings"},
		"absolute type":     {source: catchOne(udata4, ".long A"), pic: true, reason: "dynamic relocation"},
		"unfilled type":     {source: catchOne(absptr, ".quad 0"), reason: "dynamic relocation"},
		"absolute pad base": {source: catching(".byte 0; .quad 9b; .byte 0xff, 1, 0"), pic: true, reason: "dynamic relocation"},
	} {
		t.Run(name, func(t *testing.T) {
			m, ranges := assembleParts(t, c.source)
			m.table.image.PIC = c.pic
			if _, err := m.table.Load(ranges); err == nil || !strings.Contains(err.Error(), c.reason) {
				t.Errorf("got %v, want %q", err, c.reason)
			}
		})
	}
}

func TestCoverage(t *testing.T) {
	m, all := assembleParts(t, part(""), "int3; int3; ret\n")
	start := all[0].Start
	m.table.image.IsPadding = func(code []byte) bool { return bytes.Count(code, []byte{0xcc}) == len(code) }
	for _, c := range []struct {
		ranges []vaddr.InRange
		want   string
	}{
		{[]vaddr.InRange{vaddr.Between(start, start+18)}, "FDE"},
		{[]vaddr.InRange{vaddr.Between(start+4, start+16), vaddr.Between(start, start+4)}, "FDE"},
		{[]vaddr.InRange{vaddr.Between(start+16, start+19)}, "none"},
		{[]vaddr.InRange{vaddr.Between(start, start+19)}, errPartlyCovered.Error()},
		{[]vaddr.InRange{vaddr.Between(start, start+16), vaddr.Between(start+18, start+19)}, errPartlyCovered.Error()},
		{[]vaddr.InRange{vaddr.Between(start, start+15)}, "an FDE reaches outside the function"},
		{[]vaddr.InRange{vaddr.Between(start+1, start+16)}, "an FDE reaches outside the function"},
	} {
		got := "none"
		if frame, err := m.table.Load(c.ranges); err != nil {
			got = err.Error()
		} else if frame.Describe(nil).hasFDE {
			got = "FDE"
		}
		if got != c.want {
			t.Errorf("%x gives %q, want %q", c.ranges, got, c.want)
		}
	}
}

func TestUnlikePartsMerge(t *testing.T) {
	m, ranges := assembleParts(t,
		part(".cfi_def_cfa_offset 16"),
		catching(lsdaText(udata4, "0,4,8,3, 6,2,9,0", "0,0, 1,-3", ".long B, A", "")),
		catching(lsdaText(pcrel|sdata8, "2,4,8,3", "2,0, -2,-3", ".quad B-., A-.", ".byte 0, 1, 2, 0")),
		catching(".byte 0x1c; .quad 9b-20-.; .byte 0xff, 3, 13; .long 1, 9, 2; .byte 0"),
		catching(".byte 0xff, 0xff, 1, 0"),
		".text; .cfi_startproc simple; .cfi_def_cfa rbp, 16; .skip 16; .cfi_endproc\n",
	)
	var got [][3]vaddr.In
	for _, fde := range m.table.FDEs {
		if fde.LSDA == 0 {
			continue
		}
		l := m.table.openLSDA(fde)
		for _, site := range l.appendSites(nil) {
			got = append(got, [3]vaddr.In{site.Start - ranges[0].Start, site.End - ranges[0].Start, site.Pad - ranges[0].Start})
		}
		if l.Err != nil {
			t.Fatal(l.failure())
		}
	}
	if want := [][3]vaddr.In{{16, 20, 24}, {22, 24, 25}, {34, 38, 40}, {49, 58, 30}}; !slices.Equal(got, want) {
		t.Errorf("call sites are %v, want %v", got, want)
	}
	rows := readelfRows(t, m.path)
	for seed := range uint64(20) {
		checkShuffle(t, m, rows, [][]vaddr.InRange{ranges}, seed)
	}
}

// pieces lays out pieces of the given kind, offset from base and size.
func pieces(base vaddr.In, specs ...[3]uint32) (list []addrmap.LocalPiece) {
	for _, s := range specs {
		list = append(list, addrmap.LocalPiece{Kind: addrmap.Kind(s[0]), Old: vaddr.Add(base, s[1]), Offset: vaddr.Offset(sizeOf(list)), Size: s[2]})
	}
	return list
}

const copied, added = uint32(addrmap.Copy), uint32(addrmap.Added)

func TestProgramIsMinimal(t *testing.T) {
	m, ranges := assembleParts(t,
		part(".cfi_def_cfa_offset 16; .cfi_offset rbx, -16"),
		part(".cfi_remember_state; .cfi_def_cfa_offset 32; .cfi_escape 0x2e, 24; .cfi_restore_state"),
	)
	got := must(m.table.Load(ranges)).Describe(pieces(ranges[0].Start,
		[3]uint32{copied, 10, 2}, [3]uint32{copied, 8, 2}, [3]uint32{added, 16, 5}, [3]uint32{copied, 0, 3}, [3]uint32{added, 32, 1},
	)).program
	want := []byte{
		opDefCFAOffset, 16, opOffset | 3, 2,
		opAdvance | 4, opDefCFAOffset, 8, opRestore | 3, // where parts meet, the second counts
		opAdvance | 8, opArgsSize, 24, // at the end, the last row; restore_state leaves the arguments
	}
	if !bytes.Equal(got, want) {
		t.Errorf("program is % x, want % x", got, want)
	}
}

func TestEqualCallSitesJoin(t *testing.T) {
	m, ranges := assembleParts(t, catching(".byte 0xff, 0xff, 1, 12, 0,2,15,0, 4,2,15,0, 6,2,15,0"), part(""))
	base := ranges[0].Start
	frame := must(m.table.Load(ranges))
	got := frame.Describe(pieces(base,
		[3]uint32{copied, 4, 4}, [3]uint32{added, 0, 3}, [3]uint32{added, 2, 2}, [3]uint32{copied, 0, 6}, [3]uint32{copied, 20, 4}, [3]uint32{copied, 16, 4},
	)).sites
	if want := []fragmentSite{{0, 7, base + 15, 0}, {9, 11, base + 15, 0}, {13, 15, base + 15, 0}, {15, 23, 0, 0}}; !slices.Equal(got, want) {
		t.Errorf("call sites are %v, want %v", got, want)
	}
	if frame.Describe(pieces(base, [3]uint32{copied, 16, 16})).cie.lsda {
		t.Error("code that lets every exception pass got an LSDA")
	}
	if !frame.Describe(pieces(base, [3]uint32{copied, 8, 8})).cie.lsda {
		t.Error("code that lets no exception pass got no LSDA")
	}
}

// manyHandlers is a function of n calls, each with its own stack depth, and a chain through the handlers of all before it.
func manyHandlers(t testing.TB, n int) (table *Table, ranges []vaddr.InRange, reversed []addrmap.LocalPiece) {
	m, ranges := assembleParts(t, fmt.Sprintf(`.text; .cfi_startproc; .cfi_personality 0x1b, routine; .cfi_lsda 0x1b, 1f
		.rept %[1]d; .skip 8; .cfi_adjust_cfa_offset 8; .endr; .cfi_endproc
		.section .rodata; 1: .byte 0xff, 0xff, 1; .uleb128 3f-2f
		2: i = 0; .rept %[1]d; .uleb128 8*i, 5, 8*i+6, 2*i+1; i = i+1; .endr
		3: .byte 0, 0; .rept %[1]d; .sleb128 0, -3; .endr
		`, n))
	for i := range uint32(n) {
		reversed = append(reversed, addrmap.LocalPiece{Old: ranges[0].End - vaddr.In(8*i+8), Offset: vaddr.Offset(8 * i), OldSize: 8, Size: 8})
	}
	return m.table, ranges, reversed
}

func rewrite(table *Table, ranges []vaddr.InRange, pieces []addrmap.LocalPiece) Output {
	m := move{before: table}
	m.add(must(table.Load(ranges)), pieces)
	return must(table.Write(movedTables, m.placed, 1))
}

func TestOutputIsLinearInCallSites(t *testing.T) {
	size := func(n int) int {
		out := rewrite(manyHandlers(t, n))
		return len(out.Except) + len(out.Frames)
	}
	// Larger offsets take more bytes.
	if small, large := size(3000), size(30000); large < 10*small || large > 13*small {
		t.Errorf("ten times the call sites take %d bytes, against %d", large, small)
	}
}

func BenchmarkCallSites(b *testing.B) {
	for _, n := range []int{1000, 10000, 100000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			table, ranges, pieces := manyHandlers(b, n)
			b.ReportAllocs()
			for b.Loop() {
				rewrite(table, ranges, pieces)
			}
		})
	}
}

func TestCallSitesEndAtTheNextLSDA(t *testing.T) {
	const header = ".byte 0xff, 0xff, 1; .uleb128 3f-2f; 2: "
	m, ranges := assembleParts(t, catching(header+".byte 0, 5, 0, 0; .skip 2; "+header+".byte 6, 5, 0, 0; 3:"))
	start := ranges[0].Start
	if got, want := must(m.table.Load(ranges)).CallSites(), []CallSite{{Start: start, End: start + 5}}; !slices.Equal(got, want) {
		t.Errorf("call sites are %v, want %v", got, want)
	}
}

func TestCallSiteThatLooksLikeAHeader(t *testing.T) {
	m, ranges := assembleParts(t, strings.Replace(catching(".byte 0xff, 0xff, 1, 6; .uleb128 0x7fff, 2, 9, 0"), ".skip 8", ".skip 0x8000", 1))
	start := ranges[0].Start
	if got, want := must(m.table.Load(ranges)).CallSites(), []CallSite{{start + 0x7fff, start + 0x8001, start + 9, 0}}; !slices.Equal(got, want) {
		t.Errorf("call sites are %v, want %v", got, want)
	}
}

func BenchmarkLibrary(b *testing.B) {
	m := systemLibrary(b, "libstdc++.so.6")
	functions, random := m.functions(), rand.New(rand.NewPCG(1, 0))
	var fragments [][2][]addrmap.LocalPiece
	for _, ranges := range functions {
		fragments = append(fragments, shuffle(random, ranges))
	}
	b.ReportAllocs()
	for b.Loop() {
		moved := move{before: must(Parse(m.table.data, m.table.addr, Image{Memory: m.memory}))}
		for i, ranges := range functions {
			if frame, err := moved.before.Load(ranges); err == nil {
				moved.add(frame, fragments[i][0])
				moved.add(frame, fragments[i][1])
			}
		}
		must(moved.before.Write(movedTables, moved.placed, 1))
	}
}

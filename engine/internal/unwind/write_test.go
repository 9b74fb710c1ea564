package unwind

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

const sectionAddr = 0x2000

// section builds an .eh_frame at sectionAddr, in forms that linkers would tidy away.
type section struct {
	data []byte
	cie  int
}

func (s *section) addCIE(body ...byte) *section {
	s.cie = len(s.data)
	s.data = endRecord(slices.Concat(s.data, make([]byte, 8), body, []byte{opDefCFA, 7, 8, opOffset | 16, 1}), s.cie)
	return s
}

func (s *section) addNearCIE() *section {
	return s.addCIE(1, 'z', 'R', 0, 1, 0x78, 16, 1, byte(pcrel4))
}

// addFDE adds an FDE whose fields after the CIE's offset come from body.
func (s *section) addFDE(body func([]byte) []byte) *section {
	start := len(s.data)
	s.data = binary.LittleEndian.AppendUint32(append(s.data, 0, 0, 0, 0), uint32(start+4-s.cie))
	s.data = endRecord(body(s.data), start)
	return s
}

func nearHead(dst []byte, start vaddr.Out, size uint32) []byte {
	return append(binary.LittleEndian.AppendUint32(appendPointer(dst, sectionAddr, start), size), 0)
}

func (s *section) addNearFDE(start vaddr.Out, size uint32, program ...byte) *section {
	return s.addFDE(func(dst []byte) []byte { return append(nearHead(dst, start, size), program...) })
}

func (s *section) terminate() *section {
	s.data = append(s.data, 0, 0, 0, 0)
	return s
}

func (s *section) table() *Table {
	return must(Parse(s.data, sectionAddr, Image{Memory: func(vaddr.In) []byte { return nil }}))
}

func rangesOf(fdes []FDE) (ranges []vaddr.InRange) {
	for _, fde := range fdes {
		ranges = append(ranges, vaddr.Between(fde.Start, fde.End))
	}
	return ranges
}

func TestTerminatorsAndEmptyFDEs(t *testing.T) {
	s := new(section).terminate().addNearCIE().addNearFDE(0x300, 16).terminate().terminate().
		addNearFDE(0, 16).addNearFDE(0x200, 0).addNearFDE(0x100, 16, opAdvance|4, opDefCFAOffset, 16).terminate()
	m := move{before: s.table()}
	if got, want := rangesOf(m.before.FDEs), []vaddr.InRange{vaddr.Between[vaddr.In](0x100, 0x110), vaddr.Between[vaddr.In](0x300, 0x310)}; !slices.Equal(got, want) {
		t.Errorf("FDEs are %x, want %x", got, want)
	}
	m.add(must(m.before.Load([]vaddr.InRange{vaddr.Between[vaddr.In](0x100, 0x110)})), pieces(0x100, [3]uint32{copied, 0, 16}))
	if err := m.write(); err != nil {
		t.Fatal(err)
	}
	m.checkIndex(t)
	m.checkStates(t)
	if len(m.after.FDEs) != 3 || len(m.after.cies) != 1 {
		t.Errorf("got %d FDEs and %d CIEs, want 3 and 1", len(m.after.FDEs), len(m.after.cies))
	}
}

func TestOverlappingFDEs(t *testing.T) {
	table := new(section).addNearCIE().addNearFDE(100, 100).addNearFDE(110, 10).addNearFDE(150, 10).addNearFDE(200, 10).table()
	if got, want := rangesOf(table.Overlapping(120, 200)), []vaddr.InRange{vaddr.Between[vaddr.In](100, 200), vaddr.Between[vaddr.In](150, 160)}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, err := table.Load([]vaddr.InRange{vaddr.Between[vaddr.In](100, 200)}); err == nil {
		t.Error("overlapping FDEs were accepted")
	}
}

func TestPlainCIEWithAbsolutePointers(t *testing.T) {
	s := new(section).addCIE(1, 0, 4, 0x78, 16).addFDE(func(dst []byte) []byte {
		return append(must(binary.Append(dst, binary.LittleEndian, []uint64{0x100, 16})), opAdvance|2, opDefCFAOffset, 16)
	})
	m := move{before: s.table()}
	m.add(must(m.before.Load([]vaddr.InRange{vaddr.Between[vaddr.In](0x100, 0x110)})), pieces(0x100, [3]uint32{copied, 5, 11}))
	if err := m.write(); err != nil {
		t.Fatal(err)
	}
	m.checkIndex(t)
	want := dump{
		{vaddr.Between[vaddr.In](0x100, 0x108), "rsp+8 ra=c-8"},
		{vaddr.Between[vaddr.In](0x108, 0x110), "rsp+16 ra=c-8"},
		{vaddr.Between[vaddr.In](movedCode, movedCode+3), "rsp+8 ra=c-8"},
		{vaddr.Between[vaddr.In](movedCode+3, movedCode+11), "rsp+16 ra=c-8"},
	}
	if got := readelfOutput(t, m.out); !slices.Equal(got, want) {
		t.Errorf("rows are %v, want %v", got, want)
	}
	m.before.image.PIC = true
	if err := m.write(); !errors.Is(err, errAbsolute) {
		t.Errorf("in a position-independent image got %v, want %v", err, errAbsolute)
	}
}

func TestAddressesInOldCFIAreRebased(t *testing.T) {
	var fields [2]int
	s := new(section).addNearCIE().addFDE(func(dst []byte) []byte {
		dst = appendPointer(append(nearHead(dst, 0x100, 16), opSetLoc), sectionAddr, 0x108)
		fields = [2]int{len(dst) - 4, len(dst) + 5}
		return appendPointer(append(dst, opValExpression, 3, 6, exprEncodedAddr, byte(pcrel4)), sectionAddr, 0x108)
	})
	out := must(s.table().Write(movedTables, nil, 1))
	for _, field := range fields {
		if got := vaddr.Add(out.FramesAddr, uint32(field)+binary.LittleEndian.Uint32(out.Frames[field:])); got != 0x108 {
			t.Errorf("the pointer at %d leads to %#x, want 0x108", field, got)
		}
	}
}

func TestNoFrames(t *testing.T) {
	m := move{before: must(Parse(nil, 0, Image{}))}
	m.add(must(m.before.Load([]vaddr.InRange{vaddr.Between[vaddr.In](0x100, 0x110)})), []addrmap.LocalPiece{{Old: 0x100, OldSize: 16, Size: 16}})
	if err := m.write(); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(m.out.Frames, make([]byte, 4)) || len(m.out.Header) != HeaderSize(0) || len(m.out.Except) != 0 {
		t.Errorf("got %+v, want empty tables", m.out)
	}
}

func TestPadAtOffsetZeroIsRefused(t *testing.T) {
	input, ranges := assembleParts(t, catching(".byte 0xff, 0xff, 1, 4, 0, 2, 8, 0"))
	m := move{before: input.table}
	m.add(must(input.table.Load(ranges)), pieces(ranges[0].Start, [3]uint32{copied, 0, 16}))
	m.placed[0].Start = movedPad(ranges[0].Start + 8)
	if err := m.write(); err == nil || !strings.Contains(err.Error(), "has offset 0") {
		t.Errorf("got %v, want a refusal", err)
	}
}

func TestDamagedSections(t *testing.T) {
	good := new(section).addNearCIE().addNearFDE(0x100, 16)
	for reason, data := range map[string][]byte{
		"ends early":           good.data[:len(good.data)-1],
		"no CIE":               (&section{cie: -8}).addNearFDE(0x100, 16).data,
		"version 2":            new(section).addCIE(2, 0, 1, 0x78, 16).data,
		"augmentation \"zXR\"": new(section).addCIE(1, 'z', 'X', 'R', 0, 1, 0x78, 16, 1, byte(pcrel4)).data,
		"encoding 0x3b":        new(section).addCIE(1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x3b).addNearFDE(0x100, 16).data,
	} {
		if _, err := Parse(data, sectionAddr, Image{}); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %q", err, reason)
		}
	}
}

func TestShortenedLeavesTheTableAlone(t *testing.T) {
	s := new(section).addNearCIE().addNearFDE(0x100, 16).addNearFDE(0x200, 16)
	table, data := s.table(), slices.Clone(s.data)
	short, fields := table.Shortened([]vaddr.In{0x108, 0x10c, 0x180, 0x200})
	if !bytes.Equal(s.data, data) || table.FDEs[0].End != 0x110 || len(fields) != 1 {
		t.Fatalf("the first FDE now ends at %#x, and the fields are %x", table.FDEs[0].End, fields)
	}
	binary.LittleEndian.PutUint32(s.data[fields[0].Addr-sectionAddr:], fields[0].Value)
	want := []vaddr.InRange{{Start: 0x100, End: 0x108}, {Start: 0x200, End: 0x210}}
	if got := rangesOf(short.FDEs); !slices.Equal(got, want) || !slices.Equal(rangesOf(s.table().FDEs), want) || !bytes.Equal(short.data, s.data) {
		t.Errorf("the FDEs are %x, and %x in the patched input, want %x", got, rangesOf(s.table().FDEs), want)
	}
}

func TestColdFragmentsShareTheirFirstRules(t *testing.T) {
	s := new(section).addNearCIE().addNearFDE(0x100, 16,
		opAdvance|4, opDefCFAOffset, 32, opOffset|3, 2, opOffset|6, 3, opOffset|12, 4, opAdvance|8, opRestore|3)
	m := move{before: s.table()}
	frame := must(m.before.Load([]vaddr.InRange{vaddr.Between[vaddr.In](0x100, 0x110)}))
	for range 20 {
		m.add(frame, pieces(0x100, [3]uint32{copied, 4, 8}))
		// libgcc would not restore a register to the rule that a CIE has for it.
		m.add(frame, pieces(0x100, [3]uint32{copied, 4, 12}))
	}
	if err := m.write(); err != nil {
		t.Fatal(err)
	}
	m.checkStates(t)
	for i, fde := range m.after.FDEs[1:] {
		if shares := fde.cie != 0; shares != (i%2 == 0) || len(m.after.cies) != 2 {
			t.Errorf("fragment %d has CIE %d of %d", i, fde.cie, len(m.after.cies))
		}
	}
}

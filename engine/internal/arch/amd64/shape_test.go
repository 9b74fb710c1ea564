package amd64

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"hash/crc32"
	"path/filepath"
	"slices"
	"testing"
)

// Profiles store hashes of these values: a change here needs a new hash version.
func TestShapesArePinned(t *testing.T) {
	const rip = " 00 00 00 00"
	for _, c := range []struct {
		name         string
		shape, loose uint32
		encodings    []string
	}{
		{"layout", 0, 0, []string{"90", "66 90", "66 2e 0f 1f 84 00" + rip, "eb 01", "e9" + rip, "ff 25" + rip, "f2 ff 25" + rip}},
		{"call", 0x800000e8, 28, []string{"e8" + rip, "67 e8" + rip, "66 66 48 e8" + rip, "ff 15" + rip}},
		{"call register", 0x800100ff, 29, []string{"ff d0", "41 ff d3"}},
		{"jmp register", 0x800200ff, 30, []string{"ff e0", "3e ff e1"}},
		{"ret", 0x800000c3, 31, []string{"c3", "f3 c3"}},
		{"je", 0x80000074, 27, []string{"74 01", "0f 84" + rip, "3e 74 01"}},
		{"jne", 0x80000075, 27, []string{"75 01", "0f 85" + rip}},
		{"constant", 0x800000b8, 10, []string{"48 8b 05" + rip, "4c 8d 0d" + rip, "48 c7 c1" + rip, "41 bf" + rip}},
		{"load 4", 0x8004008b, 10, []string{"8b 05" + rip, "8b 00", "44 8b 4c 24 08"}},
		{"load 8", 0x800c008b, 10, []string{"48 8b 00"}},
		{"store 8", 0x800c0089, 11, []string{"48 89 00", "48 89 05" + rip}},
		{"copy 8", 0x80080089, 0, []string{"48 89 c1", "4c 8b c8"}},
		{"lea", 0x800c008d, 12, []string{"48 8d 04 08"}},
		{"add constant", 0x80080081, 1, []string{"48 83 c1 01", "48 81 c1" + rip, "48 05" + rip, "48 03 0d" + rip}},
		{"add register", 0x80000001, 1, []string{"01 c8", "03 c1"}},
		{"cmp constant", 0x80038081, 8, []string{"83 f9 01", "3d" + rip}},
		{"test constant", 0x800800f7, 9, []string{"48 f7 c1" + rip, "48 a9" + rip, "48 85 0d" + rip}},
		{"shl", 0x800200c1, 20, []string{"d1 e0", "c1 e1 05"}},
		{"push register", 0x80000050, 14, []string{"50", "41 57"}},
		{"push constant", 0x80000068, 14, []string{"6a 01", "68" + rip}},
		{"vmovaps", 0x80000428, 0, []string{"c5 78 29 c0", "c4 c1 78 28 c0"}},
		{"addsd", 0x80400158, 0x80000158, []string{"f2 0f 58 c1"}},
		{"vaddps", 0x90000458, 0x80000158, []string{"c5 fc 58 c1"}},
	} {
		for _, text := range c.encodings {
			if inst, _ := decodeHex(t, text); inst.Shape() != c.shape || inst.LooseShape() != c.loose {
				t.Errorf("%s (%s): shapes %#x, %#x; want %#x, %#x", c.name, text, inst.Shape(), inst.LooseShape(), c.shape, c.loose)
			}
		}
	}

	var all []byte
	for _, slot := range sweepOpcodes() {
		// The sweep meets APX only where EVEX has an opcode of VEX.
		if inst := new(Inst); Decode(slot, inst) && (slot[0] != 0x62 || !isPromotedVEX(evexMaps[slot[1]&7], slot[4])) {
			all = binary.LittleEndian.AppendUint64(all, uint64(inst.Shape())<<32|uint64(inst.LooseShape()))
		}
	}
	if sum := crc32.ChecksumIEEE(all); sum != 0x8bf896c5 {
		t.Errorf("the shapes of all opcodes sum to %#x", sum)
	}
}

func TestLooseShapeIsCoarser(t *testing.T) {
	first := map[uint32]Inst{}
	for _, slot := range slices.Concat(sweepOpcodes(), sweepAPX()) {
		var inst Inst
		if !Decode(slot, &inst) {
			continue
		}
		if other, seen := first[inst.Shape()]; !seen {
			first[inst.Shape()] = inst
		} else if other.LooseShape() != inst.LooseShape() {
			t.Fatalf("%+v and %+v have one shape but two loose ones", inst, other)
		}
	}
}

func TestRelaxationKeepsShapes(t *testing.T) {
	dir := t.TempDir()
	object, program := filepath.Join(dir, "relaxable.o"), filepath.Join(dir, "relaxed")
	toolOutput(t, "as", "-o", object, "testdata/relaxable.s")
	before, want := textShapes(t, object)
	for _, linker := range []string{"bfd", "gold"} {
		for _, mode := range []string{"-pie", "-no-pie"} {
			toolOutput(t, "gcc", "-nostdlib", "-fuse-ld="+linker, mode, "-o", program, object)
			after, got := textShapes(t, program)
			if bytes.Equal(before[:3], after[:3]) {
				t.Errorf("%s %s did not relax", linker, mode)
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s %s: shapes %x, want %x", linker, mode, got, want)
			}
		}
	}
}

func textShapes(t *testing.T, path string) (text []byte, shapes [][2]uint32) {
	t.Helper()
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	if text, err = file.Section(".text").Data(); err != nil {
		t.Fatal(err)
	}
	var inst Inst
	for code := text; Decode(code, &inst); code = code[inst.Len:] {
		if inst.Shape() != 0 {
			shapes = append(shapes, [2]uint32{inst.Shape(), inst.LooseShape()})
		}
	}
	return text, shapes
}

package addrmap

import (
	"encoding/hex"
	"reflect"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// These are the map of one small program, as each version stored it. Optimized binaries
// outlive the tool that wrote them, so they must never be made anew. The addresses below are from nm.
const version1 = "" +
	"010005f0248080030004280011000208006010d02018000a7000120428003b000590010011000290020033000520003c8701a0231a0012c8" +
	"01001200388e0211000210510100026047110002289b01310006789a02010005189d021100024800208a01110002184fb021160001900200" +
	"a0231c000a9001562a008001262a0010302900021818290002104629000201844080e0011c01c0840180a0011001c046054189f931c9"

const version2 = "" +
	"0254000500000000000184801c01c0801001c0054189c91840e084a046f9100101013114f0d0a0b0a0142420232123001480181a161c0480" +
	"040314040a12010a0000100505020500005411080a0311030c021101117101110811020241414100002e0690e2f9de7b030000260630e379" +
	"8f2b0100000900000000000000000000000000000038108e51479b9a9d8a4f56263018461402010202010000000004040000000000048704" +
	"01000000000000000000006005010c0e051222041907020c050f030904032212100203020000090000001002020505000008070600000407" +
	"0000000000000000000000"

func TestStoredVersions(t *testing.T) {
	t.Run("1", func(t *testing.T) { testStored(t, version1) })
	t.Run("2", func(t *testing.T) { testStored(t, version2) })
}

func testStored(t *testing.T, sample string) {
	stored, err := hex.DecodeString(sample)
	if err != nil {
		t.Fatal(err)
	}
	m, err := Decode(stored)
	if err != nil {
		t.Fatal(err)
	}
	for now, want := range map[vaddr.Out]vaddr.In{0x6000: 0x1270, 0x6002: 0x1272, 0x6020: 0x1050, 0x6090: 0x11a0} {
		if old, ok := m.Back(now); !ok || old != want {
			t.Errorf("%#x leads back to %#x, %v; want %#x", now, old, ok, want)
		}
	}
	for _, outside := range []vaddr.Out{0x1270, 0x6014, 0x6172} {
		if old, ok := m.Back(outside); ok {
			t.Errorf("%#x is no moved code, but leads back to %#x", outside, old)
		}
	}
	if want := []Move{{Old: 0x4240, New: 0x5000, Size: 16}}; !slices.Equal(m.Data, want) {
		t.Errorf("the moved data is %x, want %x", m.Data, want)
	}
	if again, err := Decode(m.Encode(1)); err != nil || !reflect.DeepEqual(again, m) {
		t.Errorf("stored again, it is %+v (%v)", again, err)
	}
	for size := range stored {
		if _, err := Decode(stored[:size]); err == nil {
			t.Errorf("its first %d bytes are accepted", size)
		}
	}
}

// A generated function may have a long row of equal blocks, which packs to next to nothing.
func TestRegularMap(t *testing.T) {
	for _, spread := range []uint32{1, 3, 5000} {
		f := Fragment{Function: 0x1000, Start: 0x10000000}
		for i := range uint32(20000) {
			size := 1 + i*i%spread
			f.Pieces = append(f.Pieces, Piece{Kind: Copy, Old: vaddr.Add(f.Function, f.Size), New: f.End(), OldSize: size, Size: size})
			f.Size += size
		}
		m := &Map{Fragments: []Fragment{f}}
		stored := m.Encode(1)
		if again, err := Decode(stored); err != nil || !reflect.DeepEqual(again, m) {
			t.Errorf("with %d sizes, the map has changed (%v)", spread, err)
		}
		if _, err := Decode(stored[:len(stored)-1]); err == nil {
			t.Errorf("with %d sizes, it is accepted without its last byte", spread)
		}
	}
}

// Fragments are encoded in batches, and the first of each counts from the end of the batch before.
func TestMapOfManyFragments(t *testing.T) {
	m := &Map{Data: []Move{{Old: 0x100, New: 0x200, Size: 8}}}
	for i := range uint32(2500) {
		old, start, size := vaddr.In(0x1000+i*7919%2500*300), vaddr.Out(0x10000000+i*300), 1+i%290
		m.Fragments = append(m.Fragments, Fragment{Function: old, Start: start, Size: size, Pieces: []Piece{{Kind: Copy, Old: old, New: start, OldSize: size, Size: size}}})
	}
	stored := m.Encode(4)
	if again, err := Decode(stored); err != nil || !reflect.DeepEqual(again, m) {
		t.Errorf("the map has changed (%v)", err)
	}
	if !slices.Equal(stored, m.Encode(1)) {
		t.Error("the bytes depend on the number of workers")
	}
}

func TestMovedData(t *testing.T) {
	const base = 0x7f0000000000
	moved := SortData([]Move{{Old: 0x200, New: 0x1000, Size: 8}, {Old: 0x100, New: 0x1008, Size: 4}})
	for old, want := range map[uint64]uint64{
		base + 0x100: base + 0x1008, base + 0x207: base + 0x1007,
		base + 0xff: base + 0xff, base + 0x104: base + 0x104, 0x100: 0x100,
	} {
		if got := moved.Virtual(base, old); got != want {
			t.Errorf("%#x became %#x, want %#x", old, got, want)
		}
	}
}

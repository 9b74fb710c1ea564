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
	"0204c0310ec1601407f0ff7bdff7f4b51afa55484913b462e606bad42816f770830e4d84c10188a4477084ae36477004abcd6f0a010050bd" +
	"a93e94525b53d550446d29c5f9b77e05dfc57bd6e4cf79937b556592c928151bc414581196a1d3c03813b2237724a78eb9288a2ea0aaaa50" +
	"551f0014aaca00000ca22befb777baf1832fb43b2c574909b2e013014884c29ec4991d7b1c4adff8d66471c48619b0cc22ec75c803f01f00"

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
	if again, err := Decode(m.Encode()); err != nil || !reflect.DeepEqual(again, m) {
		t.Errorf("stored again, it is %+v (%v)", again, err)
	}
	for size := range stored {
		if _, err := Decode(stored[:size]); err == nil {
			t.Errorf("its first %d bytes are accepted", size)
		}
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

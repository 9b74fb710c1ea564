package vaddr

import (
	"slices"
	"testing"
)

func TestBase(t *testing.T) {
	const base Base = 0x7f00_0000_0000
	if a, ok := base.In(0x7f00_0000_1234); !ok || a != 0x1234 || Virtual(base, a) != 0x7f00_0000_1234 {
		t.Errorf("got %#x, %v", a, ok)
	}
	for _, outside := range []uint64{0x1234, uint64(base) - 1, uint64(base) + Limit, uint64(base) + 1<<32} {
		if _, ok := base.In(outside); ok {
			t.Errorf("%#x is taken for an address in the image", outside)
		}
	}
}

func TestRange(t *testing.T) {
	r := Sized(In(16), 8)
	if r.Has(15) || !r.Has(16) || !r.Has(23) || r.Has(24) || r.Size() != 8 || (InRange{}).Has(0) {
		t.Errorf("%v has the wrong bounds", r)
	}
	got := Merge([]InRange{{30, 40}, {0, 10}, {10, 20}, {32, 34}})
	if want := []InRange{{0, 20}, {30, 40}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

package sourcelines

import "testing"

func TestSplitDiscriminator(t *testing.T) {
	for packed, want := range map[uint32][2]uint32{
		0: {0, 1}, 2: {1, 1}, 62: {31, 1}, 0xc0: {32, 1}, 0x3ffe: {4095, 1},
		// A factor follows a base of 1, 7 or 14 bits.
		8<<1 | 1: {0, 4}, 8<<7 | 4: {2, 4}, 0x140<<14 | 0xc2: {33, 64},
	} {
		if base, factor := SplitDiscriminator(packed); [2]uint32{base, factor} != want {
			t.Errorf("%#x: got %d and %d, want %d", packed, base, factor, want)
		}
	}
}

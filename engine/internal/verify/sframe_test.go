package verify_test

import "testing"

// TestSFrameIsCovered changes each byte of the new .sframe.
func TestSFrameIsCovered(t *testing.T) {
	p := shuffled(t, "g++", "-Wa,--gsframe")
	data := p.out.Section(".sframe").Data
	for i := range data {
		data[i] ^= 0x08
		if p.check() == nil {
			t.Errorf("byte %d of %d can change", i, len(data))
		}
		data[i] ^= 0x08
	}
}

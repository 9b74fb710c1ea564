package sourcelines

import (
	"bytes"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

// FuzzReadableAbbrevs checks that no declaration changes its size, and that no form is left to replace.
func FuzzReadableAbbrevs(f *testing.F) {
	f.Add([]byte{1, 0x11, 1, 0x03, formStrx1, 0x3a, formImplicitConst, 0x7f, 0, 0, 2, 0x2e, 0, 0x11, 0x81, 0x3e, 0, 0, 0})
	f.Fuzz(func(t *testing.T, abbrevs []byte) {
		readable := readableAbbrevs(abbrevs)
		if len(readable) != len(abbrevs) || !bytes.Equal(readableAbbrevs(readable), readable) {
			t.Fatalf("%x became %x", abbrevs, readable)
		}
	})
}

// FuzzDivide checks that a package's index yields no more than the package holds.
func FuzzDivide(f *testing.F) {
	// The header, two slots, one column, and one unit's offset and size.
	f.Add(flat.Bytes([]uint32{5, 1, 1, 2, 7, 0, 0, 0, 1, 0, 1, 2, 3}))
	info := []byte("abcdefgh")
	f.Fuzz(func(t *testing.T, index []byte) {
		units := divide(sections{unitIndex: index, ".debug_info": info})
		for id, unit := range units {
			if !bytes.Contains(info, unit[".debug_info"]) || len(units) > len(index) {
				t.Fatalf("unit %x of %d has %q", id, len(units), unit[".debug_info"])
			}
		}
	})
}

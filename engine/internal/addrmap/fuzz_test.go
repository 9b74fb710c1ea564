package addrmap

import (
	"encoding/hex"
	"reflect"
	"testing"
)

// FuzzDecode checks that a map that is accepted can be searched, and stored again.
func FuzzDecode(f *testing.F) {
	sample := Map{Tables: []Move{{Old: 0x2000, New: 0x6000, Size: 16}}, Fragments: []Fragment{{
		Function: 0x1000, Start: 0x5002, Size: 19, Pieces: []Piece{
			{Kind: Copy, Old: 0xffe, New: 0x5000, OldSize: 2, Size: 2},
			{Kind: Copy, Old: 0x1000, New: 0x5002, OldSize: 8, Size: 8},
			{Kind: Branch, Old: 0x1008, New: 0x500a, OldSize: 2, Size: 6},
			{Kind: Added, Old: 0x100a, New: 0x5010, Size: 5},
		},
	}}}
	f.Add(sample.Encode(1))
	// Only a longer map has planes that are worth an entropy code.
	for i := range uint32(200) {
		sample.Tables = append(sample.Tables, Move{Size: i % 3})
	}
	f.Add(sample.Encode(1))
	uncompressed, _ := hex.DecodeString(version1)
	f.Add(uncompressed)
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Decode(data)
		if err != nil {
			return
		}
		if again, err := Decode(m.Encode(1)); err != nil || !reflect.DeepEqual(m, again) {
			t.Fatalf("stored again, %+v became %+v (%v)", m, again, err)
		}
		for _, fragment := range m.Fragments {
			for _, p := range fragment.Pieces {
				if old, ok := m.Back(p.New); p.Size > 0 && (!ok || old != p.Old) {
					t.Fatalf("%+v leads back to %#x", p, old)
				}
			}
		}
	})
}

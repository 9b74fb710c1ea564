package elfwrite

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

// TestSpareBucket has a table with one bucket, so that none is free until the buckets are repeated.
func TestSpareBucket(t *testing.T) {
	for count := 2; count < 40; count++ {
		names, table := []string{""}, []uint32{1, 1, 0, 0, 1}
		for i := 1; i < count; i++ {
			names = append(names, fmt.Sprint("f", i))
			table = append(table, gnuHash(names[i])&^1)
		}
		table[len(table)-1] |= 1
		got := flat.Records[uint32](bytes.Join(extendGNUHash(table, append(names, names[1]), count), nil))
		buckets := got[4:][:got[0]]
		if !slices.Contains(buckets, uint32(count)) {
			t.Errorf("%d symbols: no bucket leads to the added one", count)
		}
		for _, name := range names[1:] {
			if first := buckets[gnuHash(name)%got[0]]; first != 1 {
				t.Errorf("%d symbols: a lookup of %s starts at the symbol %d", count, name, first)
			}
		}
	}
}

func FuzzHashTables(f *testing.F) {
	f.Add(flat.Bytes([]uint32{1, 1, 0, 0, 1, 0, 1}))
	f.Add(flat.Bytes([]uint32{2, 3, 1, 2, 0, 0, 0}))
	f.Fuzz(func(t *testing.T, data []byte) {
		names, table := []string{"", "f", "g", "f"}, flat.Records[uint32](data)
		for _, parts := range [][][]byte{extendGNUHash(table, names, 3), extendSysVHash(table, names, 3, true)} {
			if parts != nil && len(parts[0]) <= 4*len(table) {
				t.Error("the table has not grown")
			}
		}
	})
}

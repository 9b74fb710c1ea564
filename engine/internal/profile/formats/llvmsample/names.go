package llvmsample

import (
	"encoding/binary"
	"strconv"

	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
)

// Flags of the name section.
const (
	namesMD5         = 1 << 32
	namesFixedLength = 2 << 32
	namesEytzinger   = 8 << 32
)

// names is a name section: the rest of the file refers to names by their place in it.
type names struct {
	table nametable.Table
	count int
	at    func(index int) string
}

// read reads an index and returns its name.
func (n names) read(c *wire.Reader) string {
	index := c.Uvarint()
	if index >= uint64(n.count) {
		c.Fail(errDamaged)
		return ""
	}
	return n.at(int(index))
}

func readNames(c *wire.Reader, flags uint64) names {
	switch {
	case flags&namesEytzinger != 0:
		// Three counts, then three trees: two of top-level functions, and one of all other names.
		// See EytzingerNameTable in LLVM's SampleProfWriter.cpp.
		counts := []int{listLength(c, 8), listLength(c, 8), listLength(c, 8)}
		all := c.Rest()
		var spans nametable.Spans
		for _, count := range counts {
			spans = append(spans, c.Bytes(8*uint64(count)))
		}
		return guidNames(spans, len(all)/8, guidIn(all))
	case flags&namesFixedLength != 0:
		array := c.Bytes(8 * uint64(listLength(c, 8)))
		return guidNames(nametable.Lazy(len(array)/8, guidIn(array)), len(array)/8, guidIn(array))
	case flags&namesMD5 != 0:
		guids := make([]uint64, listLength(c, 1))
		for i := range guids {
			guids[i] = c.Uvarint()
		}
		at := func(i int) uint64 { return guids[i] }
		return guidNames(nametable.Lazy(len(guids), at), len(guids), at)
	}
	list := make([]string, listLength(c, 1))
	for i := range list {
		list[i] = string(c.CString())
	}
	return names{nametable.OfStrings(list), len(list), func(i int) string { return list[i] }}
}

func guidIn(array []byte) func(int) uint64 {
	return func(i int) uint64 { return binary.LittleEndian.Uint64(array[8*i:]) }
}

func guidNames(table nametable.Table, count int, guid func(int) uint64) names {
	return names{table, count, func(i int) string { return strconv.FormatUint(guid(i), 10) }}
}

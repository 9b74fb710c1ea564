package dwarf

import (
	"errors"
	"fmt"
	"math"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// followGDBIndex returns the parts of .gdb_index with a new address area. The other areas hold no addresses.
func followGDBIndex(section []byte, t *translator) ([][]byte, error) {
	// The header is a version and the offsets of the areas, of which the third holds the addresses.
	const addressArea, areaEntrySize = 3, 2*addressSize + 4
	r := wire.Reader{Data: section}
	header := []uint64{r.Fixed(4)}
	if header[0] < 5 || header[0] > 9 {
		return nil, fmt.Errorf("version %d", header[0])
	}
	for len(header) < 6 || header[0] == 9 && len(header) < 7 {
		header = append(header, r.Fixed(4))
	}
	start, end := header[addressArea], header[addressArea+1]
	if r.Err != nil || start < uint64(r.Pos) || start > end || end > uint64(len(section)) || (end-start)%areaEntrySize != 0 {
		return nil, errCutShort
	}
	var area, newHeader []byte
	for entries := (wire.Reader{Data: section[start:end]}); entries.More(); {
		low, high, unit := entries.Fixed(addressSize), entries.Fixed(addressSize), entries.Fixed(4)
		appendEntry := func(low, high uint64) {
			area = wire.AppendFixed(wire.AppendFixed(wire.AppendFixed(area, addressSize, low), addressSize, high), 4, unit)
		}
		old := liveRange(t.imageBase, low, high)
		if !t.hasMovedCode(old) {
			appendEntry(low, high)
			continue
		}
		t.reset()
		t.add(old)
		for _, code := range t.sorted() {
			appendEntry(virtualBounds(t.imageBase, code))
		}
	}
	for i, word := range header {
		if i > addressArea {
			word += uint64(len(area)) - (end - start)
		}
		if word > math.MaxUint32 {
			return nil, errors.New("offsets that would pass 4 GiB")
		}
		newHeader = wire.AppendFixed(newHeader, 4, word)
	}
	return [][]byte{newHeader, section[r.Pos:start], area, section[end:]}, nil
}

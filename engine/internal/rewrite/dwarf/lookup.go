package dwarf

import (
	"errors"
	"fmt"
	"math"
)

// followAranges returns .debug_aranges with the new ranges. Nothing refers to a place in it.
func followAranges(section []byte, t *translator) ([]byte, error) {
	const pairSize = 2 * addressSize
	out := make([]byte, 0, 2*len(section))
	for r := (reader{data: section}); r.more(); {
		start, first := r.pos, len(out)
		set, offsetSize := r.record()
		version, _ := set.fixed(2), set.fixed(offsetSize)
		if sizes := set.fixed(2); !set.bad && (version != 2 || sizes != addressSize) {
			return nil, fmt.Errorf("a table of version %d with addresses of %d bytes", version, byte(sizes))
		}
		set.bytes(uint64((start - set.pos) & (pairSize - 1)))
		out = append(out, section[start:set.pos]...)
		touched := false
		for t.reset(); set.more(); {
			addr := set.fixed(addressSize)
			// LLVM lists a unit's variables too.
			if old := (interval{addr, addr + set.fixed(addressSize)}); old.isLive() && t.addWithData(old) {
				touched = true
			}
		}
		if set.bad {
			return nil, errCutShort
		}
		if !touched {
			out = append(out[:first], section[start:r.pos]...)
			continue
		}
		for _, code := range append(t.sorted(), interval{}) {
			out = appendFixed(appendFixed(out, addressSize, code.start), addressSize, code.end-code.start)
		}
		setLength(out[first:], offsetSize)
	}
	return out, nil
}

// followGDBIndex returns the parts of .gdb_index with a new address area, which is all that it says about code.
func followGDBIndex(section []byte, t *translator) ([][]byte, error) {
	// The header is a version and the offsets of the areas, of which the third holds the addresses.
	const addressArea, areaEntrySize = 3, 2*addressSize + 4
	r := reader{data: section}
	header := []uint64{r.fixed(4)}
	if header[0] < 5 || header[0] > 9 {
		return nil, fmt.Errorf("version %d", header[0])
	}
	for len(header) < 6 || header[0] == 9 && len(header) < 7 {
		header = append(header, r.fixed(4))
	}
	start, end := header[addressArea], header[addressArea+1]
	if r.bad || start < uint64(r.pos) || start > end || end > uint64(len(section)) || (end-start)%areaEntrySize != 0 {
		return nil, errCutShort
	}
	var area, newHeader []byte
	for entries := (reader{data: section[start:end]}); entries.more(); {
		code, unit := interval{entries.fixed(addressSize), entries.fixed(addressSize)}, entries.fixed(4)
		ranges := []interval{code}
		if t.reset(); t.touches(code) {
			t.add(code)
			ranges = t.sorted()
		}
		for _, code := range ranges {
			area = appendFixed(appendFixed(appendFixed(area, addressSize, code.start), addressSize, code.end), 4, unit)
		}
	}
	for i, word := range header {
		if i > addressArea {
			word += uint64(len(area)) - (end - start)
		}
		if word > math.MaxUint32 {
			return nil, errors.New("offsets that would pass 4 GiB")
		}
		newHeader = appendFixed(newHeader, 4, word)
	}
	return [][]byte{newHeader, section[r.pos:start], area, section[end:]}, nil
}

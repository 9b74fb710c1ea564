package dwarf

import (
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// followAranges returns .debug_aranges with the new ranges. Nothing points into that section, so it is written anew.
func followAranges(section []byte, t *translator) ([]byte, error) {
	const pairSize = 2 * addressSize
	out := make([]byte, 0, 2*len(section))
	for r := (wire.Reader{Data: section}); r.More(); {
		start, first := r.Pos, len(out)
		set, offsetSize := readRecord(&r)
		version, _ := set.Fixed(2), set.Fixed(offsetSize)
		if sizes := set.Fixed(2); set.Err == nil && (version != 2 || sizes != addressSize) {
			return nil, fmt.Errorf("a table of version %d with addresses of %d bytes", version, byte(sizes))
		}
		set.Bytes(uint64((start - set.Pos) & (pairSize - 1)))
		out = append(out, section[start:set.Pos]...)
		moved := false
		t.reset()
		for set.More() {
			addr := set.Fixed(addressSize)
			// LLVM lists a unit's variables too.
			if old := liveRange(t.imageBase, addr, addr+set.Fixed(addressSize)); isLive(old) && t.addWithData(old) {
				moved = true
			}
		}
		if set.Err != nil {
			return nil, errCutShort
		}
		if !moved {
			out = append(out[:first], section[start:r.Pos]...)
			continue
		}
		for _, code := range t.sorted() {
			out = wire.AppendFixed(wire.AppendFixed(out, addressSize, vaddr.Virtual(t.imageBase, code.Start)), addressSize, uint64(code.Size()))
		}
		out = append(out, make([]byte, pairSize)...)
		setLength(out[first:], offsetSize)
	}
	return out, nil
}

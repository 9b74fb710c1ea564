package dwarf

import (
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// followAranges returns .debug_aranges with the new ranges.
func (u *updater) followAranges(section []byte) ([][]byte, error) {
	t := &translator{moves: u.moves}
	const pairSize = 2 * addressSize
	out := make([]byte, 0, 2*len(section))
	for r := (wire.Reader{Data: section}); r.More(); {
		start, first := r.Pos, len(out)
		set, offsetSize := readRecord(&r)
		version, unit := set.Fixed(2), set.Fixed(offsetSize)
		if sizes := set.Fixed(2); set.Err == nil && (version != 2 || sizes != addressSize) {
			return nil, fmt.Errorf("a table of version %d with addresses of %d bytes", version, byte(sizes))
		}
		set.Bytes(uint64((start - set.Pos) & (pairSize - 1)))
		header := set.Pos
		out = append(out, section[start:header]...)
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
		if m := u.unitAround(unit); m != nil {
			t.addAll(m.adopted)
		}
		wire.PutFixed(out[first+lengthSize(offsetSize)+2:][:offsetSize], u.newOffset(unit))
		if !moved {
			out = append(out, section[header:r.Pos]...)
			continue
		}
		for _, code := range t.sorted() {
			out = wire.AppendFixed(wire.AppendFixed(out, addressSize, vaddr.Virtual(t.imageBase, code.Start)), addressSize, uint64(code.Size()))
		}
		out = append(out, make([]byte, pairSize)...)
		setLength(out[first:], offsetSize)
	}
	return [][]byte{out}, nil
}

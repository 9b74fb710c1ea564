package dwarf

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// followMacros returns .debug_macro, in which each unit's list names the new place of its line table.
func (u *updater) followMacros(section []byte) ([][]byte, error) {
	const hasWideOffsets, hasLineOffset = 1, 2
	out := slices.Clone(section)
	for _, m := range u.members {
		list := m.root.find(atMacros, atGNUMacros)
		if list == nil || m.lines == nil {
			continue
		}
		r := wire.At(section, list.value)
		_, flags := r.Fixed(2), r.Byte()
		if flags&hasLineOffset == 0 {
			continue
		}
		size := 4 << (flags & hasWideOffsets)
		if r.Fixed(size); r.Err != nil {
			return nil, errCutShort
		}
		wire.PutFixed(out[r.Pos-size:r.Pos], m.lines.base)
	}
	return [][]byte{out}, nil
}

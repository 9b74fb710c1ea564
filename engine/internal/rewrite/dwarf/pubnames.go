package dwarf

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// indexed returns the unit whose entries the indexes of names mean. That is nil for a split unit that stays as it is.
func (m *member) indexed() *source {
	switch {
	case m.split != nil:
		return &m.split.source
	case m.isSkeleton():
		return nil
	}
	return &m.source
}

// followPubs returns a function that updates a section like .debug_pubnames, in which each name has so many bytes of flags.
func (u *updater) followPubs(flagsSize uint64) func(section []byte) ([][]byte, error) {
	return func(section []byte) ([][]byte, error) {
		out := slices.Clone(section)
		for r := (wire.Reader{Data: section}); r.More(); {
			set, size := readRecord(&r)
			put := func(value uint64) {
				if set.Err == nil {
					wire.PutFixed(out[set.Pos-size:set.Pos], value)
				}
			}
			set.Fixed(2)
			m := u.unitAround(set.Fixed(size))
			if m == nil && set.Err == nil {
				continue
			} else if m == nil {
				return nil, errCutShort
			}
			put(m.out.info.base)
			// For a skeleton, GCC gives the size of the split unit.
			if set.Fixed(size) == uint64(len(m.data)) {
				put(uint64(len(m.out.info.data)))
			} else if s := m.indexed(); s != nil {
				put(uint64(len(s.out.info.data)))
			}
			for set.More() {
				if offset := set.Fixed(size); offset != 0 {
					if s := m.indexed(); s != nil {
						put(s.out.offsets.find(offset))
					}
					set.Bytes(flagsSize)
					set.CString()
				}
			}
			if set.Err != nil {
				return nil, errCutShort
			}
		}
		return [][]byte{out}, nil
	}
}

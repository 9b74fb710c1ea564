package golang

import (
	"encoding/binary"
	"iter"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// runsOf yields the runs of the table at an offset: where each ends, counted from the entry, and its value.
// A table is pairs of varints, a change of the value and a length, up to a change of 0 (runtime.step).
func runsOf(values []byte, offset uint32) iter.Seq2[uint32, int32] {
	return func(yield func(uint32, int32) bool) {
		if offset == 0 || int(offset) >= len(values) {
			return
		}
		for data, end, value := values[offset:], uint32(0), int32(-1); ; {
			change, n := binary.Varint(data)
			if n <= 0 || change == 0 && end > 0 {
				return
			}
			length, m := binary.Uvarint(data[n:])
			if m <= 0 || length >= uint64(vaddr.Limit-end) {
				return
			}
			if data, end, value = data[n+m:], end+uint32(length), value+int32(change); !yield(end, value) {
				return
			}
		}
	}
}

// runs is a table of values by offset from a function's entry.
type runs []run

type run struct {
	end   uint32
	value int32
}

// decode replaces the runs with those of a table. The last goes on without end, and with no table it is -1.
func (t *runs) decode(values []byte, offset uint32) {
	*t = (*t)[:0]
	for end, value := range runsOf(values, offset) {
		*t = append(*t, run{end, value})
	}
	if len(*t) == 0 {
		*t = append(*t, run{value: -1})
	}
	(*t)[len(*t)-1].end = ^uint32(0)
}

// from returns the runs that end after offset.
func (t runs) from(offset uint32) runs {
	return t[sort.Search(len(t)-1, func(i int) bool { return t[i].end > offset }):]
}

// extend gives a value to all from the end of the runs up to end.
func (t *runs) extend(end uint32, value int32) {
	if last := len(*t) - 1; last >= 0 && (*t)[last].value == value {
		(*t)[last].end = end
	} else {
		*t = append(*t, run{end, value})
	}
}

// appendTo encodes the runs, of which no two neighbours may be equal and none empty.
func (t runs) appendTo(values []byte) []byte {
	before := run{value: -1}
	for _, r := range t {
		values = binary.AppendVarint(values, int64(r.value-before.value))
		values = binary.AppendUvarint(values, uint64(r.end-before.end))
		before = r
	}
	return append(values, 0)
}

package golang

import (
	"encoding/binary"
	"iter"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// PCValues decodes the pc-value table at an offset in pctab, as runtime.step does. Offset 0 means no table.
//
// Such a table gives each byte of a function a value, such as its line. For each run of bytes with
// one value, this yields where the run ends and the value. A run is stored as two varints: the change from the
// value before, which starts as -1, and the length in units of quantum. A change of 0 ends the table.
func PCValues(pctab []byte, offset, quantum uint32) iter.Seq2[vaddr.Offset, int32] {
	return func(yield func(vaddr.Offset, int32) bool) {
		if offset == 0 || int(offset) >= len(pctab) {
			return
		}
		for data, end, value := pctab[offset:], vaddr.Offset(0), int32(-1); ; {
			change, n := binary.Varint(data)
			if n <= 0 || change == 0 && end > 0 {
				return
			}
			length, m := binary.Uvarint(data[n:])
			if m <= 0 || length >= uint64(vaddr.Limit-end)/uint64(quantum) {
				return
			}
			data, end, value = data[n+m:], vaddr.Add(end, uint32(length)*quantum), value+int32(change)
			if !yield(end, value) {
				return
			}
		}
	}
}

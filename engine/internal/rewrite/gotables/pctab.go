package gotables

import (
	"encoding/binary"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/golang"
)

// runs is a decoded pc-value table.
type runs []run

// run gives one value to the bytes from the end of the run before up to end, which counts from the function's entry.
type run struct {
	end   vaddr.Offset
	value int32
}

// decode replaces the runs with those of the table at an offset in pctab. The last run
// is made endless, so that every offset has a value. With no table, that is -1.
func (t *runs) decode(pctab []byte, offset, quantum uint32) {
	*t = (*t)[:0]
	for end, value := range golang.PCValues(pctab, offset, quantum) {
		*t = append(*t, run{end, value})
	}
	if len(*t) == 0 {
		*t = append(*t, run{value: -1})
	}
	(*t)[len(*t)-1].end = ^vaddr.Offset(0)
}

// withoutRestarts returns a table of unsafe points that holds in any layout.
//
// Preemption destroys the assembler's scratch register on arm64, so a sequence that uses it is run again from the start of its
// run in the table. In a new layout, two such runs could meet and merge, or take in an added jump. But to be restarted at
// its first instruction is to go on as from any safe point, and the few others can do without being preempted.
func (t runs) withoutRestarts(plain runs, quantum uint32) runs {
	start := vaddr.Offset(0)
	for _, r := range t {
		if r.value == golang.UnsafePointRestart1 || r.value == golang.UnsafePointRestart2 {
			start, r.value = vaddr.Add(start, quantum), golang.UnsafePointUnsafe
			plain.extend(start, golang.UnsafePointSafe)
		}
		if r.end > start {
			plain.extend(r.end, r.value)
			start = r.end
		}
	}
	return plain
}

// from returns the runs that end after offset.
func (t runs) from(offset vaddr.Offset) runs {
	return t[sort.Search(len(t)-1, func(i int) bool { return t[i].end > offset }):]
}

// extend gives a value to the bytes from the end of the last run up to end.
func (t *runs) extend(end vaddr.Offset, value int32) {
	if last := len(*t) - 1; last >= 0 && (*t)[last].value == value {
		(*t)[last].end = end
	} else {
		*t = append(*t, run{end, value})
	}
}

// appendTo encodes the runs. No run may be empty, nor have the value of the one before, which would end the table.
func (t runs) appendTo(pctab []byte, quantum uint32) []byte {
	before := run{value: -1}
	for _, r := range t {
		pctab = binary.AppendVarint(pctab, int64(r.value-before.value))
		pctab = binary.AppendUvarint(pctab, uint64(r.end-before.end)/uint64(quantum))
		before = r
	}
	return append(pctab, 0)
}

package unwind

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// EndAt makes the FDE that covers addr end there, if there is one, so that other code can take the rest
// of its place. It returns the address of the FDE's size in the input, and the value for those four bytes.
func (t *Table) EndAt(addr vaddr.In) (field vaddr.In, size uint32, changed bool) {
	i := sort.Search(len(t.FDEs), func(i int) bool { return t.FDEs[i].Start >= addr }) - 1
	if i < 0 || t.FDEs[i].End <= addr {
		return 0, 0, false
	}
	fde := &t.FDEs[i]
	width := t.cies[fde.cie].codeEncoding.size()
	if width < 4 {
		return 0, 0, false
	}
	if !t.ownsData {
		t.data, t.ownsData = slices.Clone(t.data), true
	}
	const lengthAndCIE = 8
	offset := fde.Offset + lengthAndCIE + uint32(width)
	fde.End = addr
	binary.LittleEndian.PutUint32(t.data[offset:], addr-fde.Start)
	return t.addr + offset, addr - fde.Start, true
}

package unwind

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// EndAt makes the FDE that covers addr end there, if there is one, so that other code with an FDE
// of its own can be put after addr. The input's .eh_frame stays in the output and needs the same change,
// so EndAt returns the address of the FDE's size field there, and the new value for its four bytes.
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
	size = vaddr.Distance(fde.Start, addr)
	binary.LittleEndian.PutUint32(t.data[offset:], size)
	return vaddr.Add(t.addr, offset), size, true
}

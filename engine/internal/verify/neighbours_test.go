package verify

import (
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// TestBoundBesideAnotherAddress has one instruction take two addresses, as a load from a labelled pool does.
func TestBoundBesideAnotherAddress(t *testing.T) {
	file := &elffile.File{}
	file.Symbols.List = make([]elffile.Symbol, 2)
	original := &Original{in: image[vaddr.In]{file}, rangeEnds: newDirectory([]vaddr.In{0x200, 0x2020}), ranges: []codeRange{
		{InRange: vaddr.InRange{Start: 0x100, End: 0x200}, symbol: 1},
		{InRange: vaddr.InRange{Start: 0x2010, End: 0x2020}, symbol: 1, owner: &function{}},
	}}
	low, pool, high := inspection{0x100, 0x2000, ordered}, inspection{0x100, 0x3000, accessed}, inspection{0x104, 0x2100, ordered}
	for _, found := range [][]inspection{{pool, low, high}, {low, pool, high}} {
		c := &checker{Original: original, out: image[vaddr.Out]{file}, claim: &addrmap.Map{}, workers: []worker{{inspections: found}}}
		if err := c.checkInspections(); err == nil || !strings.Contains(err.Error(), "measures the code from 0x2000 to 0x2100") {
			t.Errorf("in the order %x, got %v", found, err)
		}
	}
}

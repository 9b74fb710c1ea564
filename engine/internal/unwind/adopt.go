package unwind

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/x86"
)

// Adopt describes code that is added to the image with an .eh_frame of its own, which was linked
// for addr. That must name no personality routine.
func (t *Table) Adopt(ehFrame []byte, addr uint32) ([]Placed, error) {
	other, err := Parse(ehFrame, addr, nil)
	if err != nil {
		return nil, err
	}
	// A bare CIE keeps its model's personality routine, which does nothing without an LSDA.
	model := slices.IndexFunc(t.cies, func(c cie) bool { return !c.signalFrame && c.returnColumn == x86.DwarfReturn })
	if model < 0 {
		return nil, nil
	}
	placed := make([]Placed, len(other.FDEs))
	for i, fde := range other.FDEs {
		f, err := other.Load([]Range{{fde.Start, fde.End}})
		if err != nil {
			return nil, err
		}
		f.cie, f.initial = cieChoice{model: uint32(model), bare: true}, blankState()
		size := fde.End - fde.Start
		placed[i] = Placed{Start: fde.Start, Size: size, Description: new(f.Describe([]addrmap.Piece{{Old: fde.Start, OldSize: size, Size: size}}))}
	}
	return placed, nil
}

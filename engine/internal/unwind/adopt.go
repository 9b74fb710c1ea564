package unwind

import (
	"bytes"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Adopt describes code that is added to the image with an .eh_frame of its own, which was linked
// for addr. That must name no personality routine.
func (t *Table) Adopt(ehFrame []byte, addr vaddr.Out) ([]Placed, error) {
	other, err := Parse(ehFrame, addr, Image{Base: t.image.Base})
	if err != nil {
		return nil, err
	}
	var placed []Placed
	for _, fde := range other.FDEs {
		f, err := other.Load([]vaddr.InRange{vaddr.Between(fde.Start, fde.End)})
		if err != nil {
			return nil, err
		}
		choice, found := t.cieLike(&other.cies[fde.cie])
		if !found {
			continue
		}
		if choice.bare {
			f.cie.bare, f.initial = true, blankState()
		}
		size := fde.End - fde.Start
		d := f.Describe([]addrmap.Piece{{Old: fde.Start, OldSize: size, Size: size}})
		d.cie.model = choice.model
		placed = append(placed, Placed{Start: fde.Start, Size: size, Description: &d})
	}
	return placed, nil
}

// cieLike chooses a CIE to stand for one of another table, if possible one with the same initial rules:
// LLVM's libunwind knows only those at an FDE's first byte. A personality routine does nothing without an LSDA.
func (t *Table) cieLike(want *cie) (choice cieChoice, found bool) {
	rules := func(c *cie) []byte { return bytes.TrimRight(c.initial, "\x00") }
	for i := range t.cies {
		switch c := &t.cies[i]; {
		case c.signalFrame || c.returnColumn != want.returnColumn:
		case c.dataAlign == want.dataAlign && bytes.Equal(rules(c), rules(want)):
			return cieChoice{model: uint32(i)}, true
		case !found:
			choice, found = cieChoice{model: uint32(i), bare: true}, true
		}
	}
	return choice, found
}

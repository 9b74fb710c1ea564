package unwind

import (
	"bytes"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Adopt describes code that we add to the image, such as the counters' runtime. That code comes with
// its own .eh_frame, whose pointers count from addr and which must name no personality routine.
func (t *Table) Adopt(ehFrame []byte, addr vaddr.Out) ([]Placed, error) {
	// The added code is the input of the other table, and does not move.
	other, err := Parse(ehFrame, vaddr.In(addr), Image{Base: t.image.Base})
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
		if choice.noRules {
			f.cie.noRules, f.initial = true, blankState()
		}
		size := vaddr.Distance(fde.Start, fde.End)
		d := f.Describe([]addrmap.LocalPiece{{Old: fde.Start, OldSize: size, Size: size}})
		d.cie.template = choice.template
		placed = append(placed, Placed{Start: vaddr.Unmoved(fde.Start), Size: size, Description: &d})
	}
	return placed, nil
}

// cieLike chooses one of our CIEs to use in place of want, which is from another table. It prefers one
// with the same initial rules, because at an FDE's first byte LLVM's libunwind applies only the CIE's rules.
// The chosen CIE may have a personality routine, since that does nothing for an FDE without an LSDA.
func (t *Table) cieLike(want *cie) (choice cieChoice, found bool) {
	rules := func(c *cie) []byte { return bytes.TrimRight(c.initial, "\x00") }
	for i := range t.cies {
		switch c := &t.cies[i]; {
		case c.signalFrame || c.returnColumn != want.returnColumn:
		case c.dataAlign == want.dataAlign && bytes.Equal(rules(c), rules(want)):
			return cieChoice{template: uint32(i)}, true
		case !found:
			choice, found = cieChoice{template: uint32(i), noRules: true}, true
		}
	}
	return choice, found
}

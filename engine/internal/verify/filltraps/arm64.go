package main

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

type arm64Code struct{}

// trap makes words of zeros, which are undefined.
func (arm64Code) trap() byte { return 0 }

// findUnprovedJumps finds no switch that returns to the old code: one is either replaced, or its function stays.
func (arm64Code) findUnprovedJumps(file *elffile.File, moves *addrmap.Map, _ map[vaddr.In][]vaddr.InRange) (jumping, returning map[vaddr.In]bool) {
	jumping = map[vaddr.In]bool{}
	for _, fragment := range moves.Fragments {
		for code := file.At(vaddr.In(fragment.Start))[:fragment.Size]; len(code) >= a64.Size; code = code[a64.Size:] {
			if a64.At(code).Flow() == a64.IndirectJump {
				jumping[fragment.Function] = true
			}
		}
	}
	return jumping, nil
}

func (arm64Code) afterMark(file *elffile.File, entry vaddr.In) vaddr.In {
	if word := a64.At(file.At(entry)); word.IsBTI() || word.SignsReturnAddress() {
		return entry + a64.Size
	}
	return entry
}

// canForward is sure only that a near jump fits, as that is one word. Whether a far one would, it takes from the map.
func (arm64Code) canForward(_ *elffile.File, moves *addrmap.Map, start vaddr.In, body []vaddr.InRange) bool {
	// Half of a branch's reach is surely near.
	const near = 64 << 20
	holdsStart := func(s vaddr.InRange) bool { return s.Has(start) }
	if moves.Fragments[len(moves.Fragments)-1].End() > near {
		return !slices.ContainsFunc(moves.Doubled, holdsStart)
	}
	return slices.ContainsFunc(body, holdsStart)
}

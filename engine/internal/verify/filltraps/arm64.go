package main

import (
	"maps"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

type arm64Code struct{}

// trap makes words of zeros, which are undefined.
func (arm64Code) trap() byte { return 0 }

func (arm64Code) afterMark(file *elffile.File, entry vaddr.In) vaddr.In {
	if a64.At(file.At(entry)).IsBTI() {
		return entry + a64.Size
	}
	return entry
}

// canForward is sure only that a near jump fits, as that is one word. Whether a longer one would, it takes from the map.
func (arm64Code) canForward(file *elffile.File, moves *addrmap.Map, start vaddr.In, body []vaddr.InRange) bool {
	// Half of a branch's reach is surely near.
	const near = 64 << 20
	holdsStart := func(s vaddr.InRange) bool { return s.Has(start) }
	if moves.Fragments[len(moves.Fragments)-1].End() > near || a64.At(file.At(start)).SignsReturnAddress() {
		return !slices.ContainsFunc(moves.Doubled, holdsStart)
	}
	return slices.ContainsFunc(body, holdsStart)
}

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

// enteredInside finds them in assembly, as where glibc's _setjmp jumps past the first instruction of __sigsetjmp.
func (arm64Code) enteredInside(file *elffile.File, moves *addrmap.Map, bodies map[vaddr.In][]vaddr.InRange) map[vaddr.In]bool {
	owners, entered := map[vaddr.In]vaddr.In{}, map[vaddr.In]bool{}
	own := func(s vaddr.InRange, entry vaddr.In) {
		for addr := s.Start; addr < s.End; addr += a64.Size {
			owners[addr] = entry
		}
	}
	for entry, body := range bodies {
		for _, s := range body {
			own(s, entry)
		}
	}
	targets := maps.Clone(owners)
	for _, fragment := range moves.Fragments {
		own(vaddr.Sized(vaddr.In(fragment.Start), fragment.Size), fragment.Function)
	}
	// A kept block's function is not known, but it is the one that the block jumps into.
	const anyOwner = ^vaddr.In(0)
	for _, s := range moves.Kept {
		own(s, anyOwner)
	}
	for _, s := range file.Loaded {
		for addr, code := s.Start(), s.Data; s.IsCode() && len(code) >= a64.Size; addr, code = addr+a64.Size, code[a64.Size:] {
			word := a64.At(code)
			if flow := word.Flow(); flow != a64.Jump && flow != a64.CondJump || owners[addr] == anyOwner {
				continue
			}
			if target := a64.Target(word, addr); targets[target] != target && targets[target] != owners[addr] {
				entered[targets[target]] = true
			}
		}
	}
	return entered
}

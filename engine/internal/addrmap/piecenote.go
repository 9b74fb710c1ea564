package addrmap

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// Pieces are most of the note. Each has a head, which for most branches is all. ΔOld counts from the previous piece's OldEnd.
//
//	head:       usual<<4 | skips<<3 | Kind
//	ΔOld:       if skips is set, and otherwise it is 0
//	Size:       unless usual, which counts from 1, names an element of usualBranches
//	OldSize:    the same, and only if the kind does not imply it
//
// Version 1 has Size<<3 | Kind for a head, always ΔOld, and then OldSize if the kind does not imply it.
const (
	kindBits   = 3
	skipsBit   = 1 << kindBits
	usualShift = kindBits + 1
)

// usualBranches are pairs of Size and OldSize. The list is part of the format.
var usualBranches = [][2]uint32{{2, 2}, {2, 5}, {2, 6}, {5, 2}, {5, 5}, {6, 2}, {6, 6}}

func (w *columnWriter) putPiece(p, previous *Piece) {
	head, usual, skip := uint32(p.Kind), 0, vaddr.Distance(vaddr.Add(previous.Old, previous.OldSize), p.Old)
	if p.Kind == Branch {
		usual = 1 + slices.Index(usualBranches, [2]uint32{p.Size, p.OldSize})
	}
	if skip != 0 {
		head |= skipsBit
		w.putDelta(oldColumn+column(p.Kind), skip)
	}
	w.put(headColumn+column(previous.Kind), uint32(usual)<<usualShift|head)
	if usual > 0 {
		return
	}
	w.put(sizeColumn+column(p.Kind), p.Size)
	if p.Kind == Branch || p.Kind == Inlined {
		w.put(oldSizeColumn, p.OldSize)
	}
}

// piece reads the one after previous into p. It goes field by field, which is far quicker than passing whole pieces.
func (r *columnReader) piece(p, previous *Piece) {
	head := r.number(headColumn + column(previous.Kind))
	p.Kind, p.Old, p.New = Kind(head%kinds), vaddr.Add(previous.Old, previous.OldSize), vaddr.Add(previous.New, previous.Size)
	if head&skipsBit != 0 {
		p.Old = vaddr.Add(p.Old, r.delta(oldColumn+column(p.Kind)))
	}
	switch usual := int(head >> usualShift); {
	case usual == 0:
		p.Size = r.number(sizeColumn + column(p.Kind))
		p.OldSize = r.oldSize(p)
	case usual <= len(usualBranches) && p.Kind == Branch:
		p.Size, p.OldSize = usualBranches[usual-1][0], usualBranches[usual-1][1]
	default:
		r[otherColumn].Fail(wire.ErrRange)
	}
}

func (r *columnReader) pieceOfVersion1(p, previous *Piece) {
	head := r.number(headColumn)
	*p = Piece{Kind: Kind(head % kinds), Size: head >> kindBits, Old: vaddr.Add(previous.OldEnd(), r.delta(oldColumn)), New: previous.NewEnd()}
	p.OldSize = r.oldSize(p)
}

func (r *columnReader) oldSize(p *Piece) uint32 {
	switch p.Kind {
	case Copy:
		return p.Size
	case Branch, Inlined:
		return r.number(oldSizeColumn)
	}
	return 0
}

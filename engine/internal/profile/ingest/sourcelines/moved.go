package sourcelines

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// beforeRewrite turns the table of an optimized binary into that of its input.
func (t Table) beforeRewrite(moves *addrmap.Map, base vaddr.Base) Table {
	old := slices.DeleteFunc(slices.Clone(t), func(row Row) bool {
		_, isNew := moves.Back(vaddr.Out(row.Addr))
		return isNew
	})
	for _, fragment := range moves.Fragments {
		rows := t.Within(vaddr.In(fragment.Start), vaddr.In(fragment.End()))
		for _, piece := range fragment.Pieces {
			if len(rows) == 0 || piece.OldSize == 0 {
				continue
			}
			start, end := vaddr.In(piece.New), vaddr.In(piece.NewEnd())
			first := rows.At(start)
			if first.Addr = piece.Old; piece.Kind == addrmap.Inlined {
				first.Position = replacedCall(first.Position, vaddr.Virtual(base, start), vaddr.Virtual(base, end))
			}
			// What follows the piece may be a jump that was dropped, and so has no line.
			old = append(old, first, Row{Addr: piece.OldEnd()})
			if piece.Kind == addrmap.Copy {
				for _, row := range rows.Within(start+1, max(start+1, end)) {
					row.Addr = vaddr.At(piece.Old, vaddr.OffsetFrom(start, row.Addr))
					old = append(old, row)
				}
			}
		}
	}
	old.sort()
	return old
}

// replacedCall returns the position of a call that postlink has inlined, given that of the copy's first instruction.
// The copy is the innermost scope that covers all of its bytes.
func replacedCall(inside Position, start, end uint64) Position {
	for s := inside.Scope; s != nil && s.Call.Scope != nil; s = s.Call.Scope {
		if slices.ContainsFunc(s.ranges, func(r [2]uint64) bool { return r[0] <= start && end <= r[1] }) {
			return s.Call
		}
	}
	return inside
}

package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// listed is how many of the hottest functions and objects a report names.
const listed = 100

func newSymbol(x *index.Index, name *index.Name) Symbol {
	const maxLengthBits = 11 // a name with nested templates can demangle to megabytes
	return Symbol{x.SpellName(name), strings.Clone(demangle.Filter(x.Text(name), demangle.MaxLength(maxLengthBits)))}
}

// AddHeat fills in the hottest functions and the heat map of the code.
func (r *Report) AddHeat(x *index.Index, matched *match.Result, moves *addrmap.Map) {
	byEntry := map[vaddr.In]*match.Function{}
	var before []use[vaddr.In]
	for i := range matched.Functions {
		f := &matched.Functions[i]
		byEntry[x.Funcs[f.ID].Addr] = f
		for id, count := range f.Counts.Blocks {
			if block := &f.Graph.Blocks[id]; count > 0 {
				before = append(before, use[vaddr.In]{block.Addr, block.Body + uint32(block.JumpSize), count})
			}
		}
	}
	type movedFunction struct {
		*match.Function
		work, hotBytes uint64
	}
	var moved []movedFunction
	var after []use[vaddr.Out]
	total := 0.0
	for _, fragment := range moves.Fragments {
		// A function's first fragment holds all of its code that ran, so the later ones are passed over.
		f := byEntry[fragment.Function]
		if f == nil {
			continue
		}
		delete(byEntry, fragment.Function)
		work := opt.Work(f.Graph, &f.Counts)
		moved, total = append(moved, movedFunction{f, work, uint64(fragment.Size)}), total+float64(work)
		for _, piece := range fragment.Pieces {
			after = appendPieceHeat(after, f, piece)
		}
	}
	r.Heat = newHeatMap(before, after)

	slices.SortStableFunc(moved, func(a, b movedFunction) int { return cmp.Compare(b.work, a.work) })
	for _, f := range moved[:min(len(moved), listed)] {
		bytes := Change{After: f.hotBytes}
		for _, part := range x.Parts(f.ID) {
			bytes.Before += uint64(part.Size)
		}
		r.Hottest = append(r.Hottest, HotFunction{newSymbol(x, x.NameOf(f.ID)), float64(f.work) / max(total, 1), f.Counts.Entries, bytes})
	}
}

// appendPieceHeat gives a piece of the output the counts of the input's blocks that it stands for.
func appendPieceHeat(uses []use[vaddr.Out], f *match.Function, piece addrmap.Piece) []use[vaddr.Out] {
	for old, end := piece.Old, vaddr.Add(piece.Old, piece.OldSize); old < end; {
		id := f.Graph.BlockAt(old)
		if id == cfg.Exit {
			break
		}
		next := min(end, vaddr.Add(f.Graph.Blocks[id].Addr, f.Graph.Blocks[id].Size))
		size := vaddr.Distance(old, next)
		if piece.Kind != addrmap.Copy {
			size = piece.Size
		}
		uses = append(uses, use[vaddr.Out]{vaddr.At(piece.New, vaddr.OffsetFrom(piece.Old, old)), size, f.Counts.Blocks[id]})
		old = next
	}
	return uses
}

package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// listed is how many of the hottest functions and objects a report names.
const listed = 100

func newSymbol(x *index.Index, name *index.Name) Symbol {
	const maxLengthBits = 11 // templates can unfold to megabytes
	return Symbol{x.SpellName(name), strings.Clone(demangle.Filter(x.Text(name), demangle.MaxLength(maxLengthBits)))}
}

// spotHeat says that each byte of a range was used count times.
type spotHeat struct {
	addr, size uint32
	count      uint64
}

func newHeatMap(before, after []spotHeat) HeatMap {
	const smallestCell, mostCells = 64, 2048
	m := HeatMap{CellBytes: smallestCell}
	m.Before = heatCells(before, m.CellBytes)
	for len(m.Before) > mostCells {
		m.CellBytes *= 2
		coarse := make([]spotHeat, len(m.Before))
		for i, cell := range m.Before {
			coarse[i] = spotHeat{cell.Addr, 1, cell.Heat}
		}
		m.Before = heatCells(coarse, m.CellBytes)
	}
	m.After = heatCells(after, m.CellBytes)
	return m
}

func heatCells(spots []spotHeat, size uint32) (cells []HeatCell) {
	const longestColdRun = 32
	heat := map[uint32]uint64{}
	for _, s := range spots {
		for addr, end := s.addr, s.addr+s.size; addr < end && s.count > 0; {
			next := min(end, (addr/size+1)*size)
			heat[addr/size], addr = profile.Add(heat[addr/size], profile.Scale(s.count, uint64(next-addr))), next
		}
	}
	numbers := slices.Sorted(maps.Keys(heat))
	for i, n := range numbers {
		cells = append(cells, HeatCell{n * size, heat[n]})
		for cold := n + 1; i+1 < len(numbers) && cold < min(numbers[i+1], n+1+longestColdRun); cold++ {
			cells = append(cells, HeatCell{Addr: cold * size})
		}
	}
	return cells
}

// AddHeat fills in the hottest functions and the heat map of the code.
func (r *Report) AddHeat(x *index.Index, matched *match.Result, moves *addrmap.Map) {
	byEntry := map[uint32]*match.Function{}
	var before, after []spotHeat
	for i := range matched.Functions {
		f := &matched.Functions[i]
		byEntry[x.Funcs[f.ID].Addr] = f
		for id, count := range f.Counts.Blocks {
			if block := &f.Graph.Blocks[id]; count > 0 {
				before = append(before, spotHeat{block.Addr, block.Body + uint32(block.JumpSize), count})
			}
		}
	}
	type worker struct {
		*match.Function
		work, hotBytes uint64
	}
	var workers []worker
	total := 0.0
	for _, fragment := range moves.Fragments {
		// A function's first fragment holds all of it that ran.
		f := byEntry[fragment.Function]
		if delete(byEntry, fragment.Function); f == nil {
			continue
		}
		work := opt.Work(f.Graph, &f.Counts)
		workers, total = append(workers, worker{f, work, uint64(fragment.Size)}), total+float64(work)
		for _, piece := range fragment.Pieces {
			after = appendPieceHeat(after, f, piece)
		}
	}
	r.Heat = newHeatMap(before, after)

	slices.SortStableFunc(workers, func(a, b worker) int { return cmp.Compare(b.work, a.work) })
	for _, f := range workers[:min(len(workers), listed)] {
		bytes := Change{After: f.hotBytes}
		for _, part := range x.Parts(f.ID) {
			bytes.Before += uint64(part.Size)
		}
		r.Hottest = append(r.Hottest, HotFunction{newSymbol(x, x.NameOf(f.ID)), float64(f.work) / max(total, 1), f.Counts.Entries, bytes})
	}
}

func appendPieceHeat(spots []spotHeat, f *match.Function, piece addrmap.Piece) []spotHeat {
	for old, end := piece.Old, piece.Old+piece.OldSize; old < end; {
		id := f.Graph.BlockAt(old)
		if id == cfg.Exit {
			break
		}
		next := min(end, f.Graph.Blocks[id].Addr+f.Graph.Blocks[id].Size)
		size := next - old
		if piece.Kind != addrmap.Copy {
			size = piece.Size
		}
		spots, old = append(spots, spotHeat{piece.New + old - piece.Old, size, f.Counts.Blocks[id]}), next
	}
	return spots
}

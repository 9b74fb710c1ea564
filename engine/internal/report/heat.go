package report

import (
	"maps"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
)

// use says that each of size bytes from addr was executed or accessed count times.
type use[P vaddr.Place] struct {
	addr  P
	size  uint32
	count uint64
}

// newHeatMap chooses the smallest cells of which the input needs no more than a page can show.
func newHeatMap(before []use[vaddr.In], after []use[vaddr.Out]) HeatMap {
	const smallestCell, mostCells = 64, 2048
	m := HeatMap{CellBytes: smallestCell}
	m.Before = heatCells(before, m.CellBytes)
	for len(m.Before) > mostCells {
		m.CellBytes *= 2
		// Joining the cells is cheaper than going through all the uses again.
		cells := make([]use[vaddr.In], len(m.Before))
		for i, cell := range m.Before {
			cells[i] = use[vaddr.In]{vaddr.In(cell.Addr), 1, cell.Heat}
		}
		m.Before = heatCells(cells, m.CellBytes)
	}
	m.After = heatCells(after, m.CellBytes)
	return m
}

// heatCells sums the uses in cells of a size. It returns those that are used, each followed by the first unused ones.
func heatCells[P vaddr.Place](uses []use[P], size uint32) (cells []HeatCell) {
	const longestColdRun = 32
	heat := map[uint32]uint64{}
	for _, u := range uses {
		if u.count == 0 {
			continue
		}
		for addr, end := uint32(u.addr), uint32(u.addr)+u.size; addr < end; {
			cell := addr / size
			next := min(end, (cell+1)*size)
			heat[cell] = profile.Add(heat[cell], profile.Scale(u.count, uint64(next-addr)))
			addr = next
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

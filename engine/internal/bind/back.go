package bind

import (
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/importer/recording"
)

// Back returns a trace of an optimized binary at the addresses of the binary that it was made from.
func Back(trace *recording.Trace, m *addrmap.Map) *recording.Trace {
	b := backMap{Map: m, trace: recording.NewTrace()}
	for _, fragment := range m.Fragments {
		b.pieces = append(b.pieces, fragment.Pieces...)
	}
	for addr, count := range trace.Samples {
		recording.Count(b.trace.Samples, b.code(addr), count)
	}
	for pair, count := range trace.Callers {
		recording.Count(b.trace.Callers, recording.Pair{From: b.code(pair.From), To: b.code(pair.To)}, count)
	}
	for pair, count := range trace.Accesses {
		recording.Count(b.trace.Accesses, recording.Pair{From: b.code(pair.From), To: b.data(pair.To)}, count)
	}
	for pair, count := range trace.Branches {
		b.branch(pair, count)
	}
	for pair, count := range trace.Runs {
		b.run(pair, count)
	}
	return b.trace
}

type backMap struct {
	*addrmap.Map
	// pieces is in output order.
	pieces []addrmap.Piece
	trace  *recording.Trace
}

// piece returns the position of the piece that holds addr, or -1 for code that did not move.
func (b *backMap) piece(addr uint32) int {
	i := sort.Search(len(b.pieces), func(i int) bool { return b.pieces[i].New+b.pieces[i].Size > addr })
	if i == len(b.pieces) || b.pieces[i].New > addr {
		return -1
	}
	return i
}

func (b *backMap) code(addr uint32) uint32 {
	if old, moved := b.Back(addr); moved {
		return old
	}
	return addr
}

func (b *backMap) data(addr uint32) uint32 {
	i := sort.Search(len(b.Data), func(i int) bool { return b.Data[i].New+b.Data[i].Size > addr })
	if i < len(b.Data) && b.Data[i].New <= addr {
		return b.Data[i].Old + addr - b.Data[i].New
	}
	return addr
}

func (b *backMap) branch(pair recording.Pair, count uint64) {
	from := b.piece(pair.From)
	old := recording.Pair{From: b.code(pair.From), To: b.code(pair.To)}
	added := from >= 0 && b.pieces[from].Kind == addrmap.Added
	// The way into an added jump was counted with the run that it ends.
	// A forwarding jump stands at the old entry, perhaps after an endbr64.
	const endBranchSize = 4
	forwards := from < 0 && b.piece(pair.To) >= 0 && old.From-old.To <= endBranchSize
	if !added && !forwards {
		recording.Count(b.trace.Branches, old, count)
	}
}

// run cuts a run where the new order of blocks differs from the old.
func (b *backMap) run(pair recording.Pair, count uint64) {
	first, last := b.piece(pair.From), b.piece(pair.To)
	if first < 0 || last < 0 {
		if first == last {
			recording.Count(b.trace.Runs, pair, count)
		}
		return
	}
	start := b.code(pair.From)
	end := start
	for _, p := range b.pieces[first : last+1] {
		if end > start && p.Old != end {
			recording.Count(b.trace.Runs, recording.Pair{From: start, To: end - 1}, count)
			recording.Count(b.trace.Joins, recording.Pair{From: end - 1, To: p.Old}, count)
			start = p.Old
		}
		end = p.Old + p.OldSize
	}
	if end = b.code(pair.To); start <= end {
		recording.Count(b.trace.Runs, recording.Pair{From: start, To: end}, count)
	}
}

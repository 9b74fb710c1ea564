package ingest

import (
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

// ToOriginal returns a trace of an optimized binary at the addresses of the binary that it was made from.
// Data keeps its addresses, since its symbols moved with it.
func ToOriginal(trace *recording.Trace, m *addrmap.Map, original, optimized *elffile.File) *recording.Trace {
	b := backMap{Map: m, trace: recording.NewTrace()}
	for _, fragment := range m.Fragments {
		b.pieces = append(b.pieces, fragment.Pieces...)
	}
	inlined := findInlinedCalls(&b, original, optimized)
	for addr, count := range trace.Samples {
		recording.Count(b.trace.Samples, inlined.instruction(addr), count)
	}
	for pair, count := range trace.Callers {
		recording.Count(b.trace.Callers, recording.Pair{From: b.code(pair.From), To: b.code(pair.To)}, count)
	}
	for pair, count := range trace.Accesses {
		recording.Count(b.trace.Accesses, recording.Pair{From: inlined.instruction(pair.From), To: pair.To}, count)
	}
	for pair, count := range trace.Branches {
		if !inlined.takeBranch(pair, count) {
			b.branch(pair, count)
		}
	}
	for pair, count := range trace.Runs {
		b.run(pair, count)
		inlined.countRun(pair, count)
	}
	inlined.replay()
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

func (b *backMap) branch(pair recording.Pair, count uint64) {
	const endBranchSize = 4
	from := b.piece(pair.From)
	old := recording.Pair{From: b.code(pair.From), To: b.code(pair.To)}
	switch {
	case from < 0 && b.piece(pair.To) >= 0 && old.From-old.To <= endBranchSize:
		// A forwarding jump. The call that led to it has been counted.
	case from >= 0 && b.pieces[from].Kind == addrmap.Added:
		// An added jump is a way out of the input's code before it.
		for from > 0 && b.pieces[from].Kind == addrmap.Added {
			from--
		}
		old.From = b.pieces[from].Old + b.pieces[from].OldSize - 1
		recording.Count(b.trace.Joins, old, count)
	default:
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
	var run recording.Pair
	for i := first; i <= last; i++ {
		p := b.pieces[i]
		switch {
		case p.Kind == addrmap.Added || p.Kind == addrmap.InlinedCold:
			continue
		case run.From == recording.Outside:
			run.From = p.Old
		case p.Old != run.To+1:
			recording.Count(b.trace.Runs, run, count)
			recording.Count(b.trace.Joins, recording.Pair{From: run.To, To: p.Old}, count)
			run.From = p.Old
		}
		// A piece may hold several blocks, of which the run covers only some.
		if run.To = p.Old + p.OldSize - 1; i == last {
			run.To = b.code(pair.To)
		}
		if i == first {
			run.From = b.code(pair.From)
		}
	}
	if run.From != recording.Outside {
		recording.Count(b.trace.Runs, run, count)
	}
}

package ingest

import (
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/machines"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

// ToOriginal translates a trace of an optimized binary to the addresses of the binary that it was made from.
// Data addresses are not translated, since original, as restored, has the data's symbols at their new places.
func ToOriginal(trace *recording.Trace, m *addrmap.Map, original, optimized *elffile.File) *recording.Trace {
	b := backMap{Map: m, optimized: optimized, trace: recording.NewTrace()}
	for _, fragment := range m.Fragments {
		b.pieces = append(b.pieces, fragment.Pieces...)
	}
	b.findTrampolines(trace)
	inlined := findInlinedCalls(&b, original)
	for addr, count := range trace.Samples {
		recording.Count(b.trace.Samples, inlined.instruction(asOutput(addr)), count)
	}
	for recorded, count := range trace.Callers {
		pair := asOutputs(recorded)
		recording.Count(b.trace.Callers, recording.Pair{From: b.code(pair.From), To: b.code(pair.To)}, count)
	}
	for pair, count := range trace.Accesses {
		recording.Count(b.trace.Accesses, recording.Pair{From: inlined.instruction(asOutput(pair.From)), To: pair.To}, count)
	}
	for recorded, count := range trace.Branches {
		pair := asOutputs(recorded)
		if _, isCounted := b.trampolines[b.piece(pair.From)]; isCounted {
			continue
		}
		if target, isTrampoline := b.trampolines[b.piece(pair.To)]; isTrampoline {
			pair.To = target
		}
		if !inlined.takeBranch(pair, count) {
			b.branch(pair, count)
		}
	}
	for pair, count := range trace.Runs {
		b.run(asOutputs(pair), count)
		inlined.countRun(asOutputs(pair), count)
	}
	inlined.replay()
	return b.trace
}

// asOutput and asInput change the point of view on an address in the optimized binary. That is the input of
// the import, so the trace and the file have it as an In. It is the output of the map, where it is an Out.
func asOutput(addr vaddr.In) vaddr.Out { return vaddr.Out(addr) }
func asInput(addr vaddr.Out) vaddr.In  { return vaddr.In(addr) }

// outPair is a recording.Pair in the optimized binary.
type outPair struct{ From, To vaddr.Out }

func asOutputs(p recording.Pair) outPair { return outPair{asOutput(p.From), asOutput(p.To)} }

// backMap translates addresses of the optimized binary, and collects the original's trace.
type backMap struct {
	*addrmap.Map
	optimized *elffile.File
	// pieces is in output order.
	pieces []addrmap.Piece
	// trampolines holds where each leads, by the position of its piece.
	trampolines map[int]vaddr.Out
	trace       *recording.Trace
}

// piece returns the position of the piece that holds addr, or -1 for code that did not move.
func (b *backMap) piece(addr vaddr.Out) int {
	i := sort.Search(len(b.pieces), func(i int) bool { return b.pieces[i].NewEnd() > addr })
	if i == len(b.pieces) || b.pieces[i].New > addr {
		return -1
	}
	return i
}

// code returns the original's address for one in the optimized binary, which is the same if the code did not move.
func (b *backMap) code(addr vaddr.Out) vaddr.In {
	if old, moved := b.Back(addr); moved {
		return old
	}
	return asInput(addr)
}

// isForwarding reports whether an address lies in the jump at a function's old entry.
func (b *backMap) isForwarding(addr vaddr.Out) bool {
	i := sort.Search(len(b.Overwrites), func(i int) bool { return b.Overwrites[i].Addr > asInput(addr) })
	return i > 0 && vaddr.Sized(b.Overwrites[i-1].Addr, uint32(len(b.Overwrites[i-1].Bytes))).Has(asInput(addr))
}

// findTrampolines finds the added jumps that only lend their reach to conditional ones, and so count as part of those. No code runs on into one.
func (b *backMap) findTrampolines(trace *recording.Trace) {
	traits := &machines.Of(b.optimized).Traits
	if traits.HasNearCondJump {
		return
	}
	b.trampolines = map[int]vaddr.Out{}
	for recorded := range trace.Branches {
		pair := asOutputs(recorded)
		if i := b.piece(pair.From); i >= 0 && b.pieces[i].Kind == addrmap.Added {
			if before, _ := decodeAt(b.optimized, asInput(b.pieces[i].New)-vaddr.In(traits.InstAlign)); before.Stops() {
				// An interrupt may be recorded as a branch to outside, which is lower than any target.
				b.trampolines[i] = max(b.trampolines[i], pair.To)
			}
		}
	}
}

func (b *backMap) branch(pair outPair, count uint64) {
	from := b.piece(pair.From)
	old := recording.Pair{From: b.code(pair.From), To: b.code(pair.To)}
	switch {
	case from < 0 && b.piece(pair.To) >= 0 && b.isForwarding(pair.From):
		// This is the jump from a function's old entry to its new one. The call that led to it has been counted.
	case from >= 0 && b.pieces[from].Kind == addrmap.Added:
		// The original has no such jump. It stands for leaving the original code that comes before it.
		for from > 0 && b.pieces[from].Kind == addrmap.Added {
			from--
		}
		old.From = b.pieces[from].OldEnd() - 1
		recording.Count(b.trace.Joins, old, count)
	default:
		recording.Count(b.trace.Branches, old, count)
	}
}

// run counts a straight run of the optimized binary. Its blocks may lie apart in the original, so it
// is cut into shorter runs there, with a join between each two.
func (b *backMap) run(pair outPair, count uint64) {
	first, last := b.piece(pair.From), b.piece(pair.To)
	if first < 0 || last < 0 {
		if first == last && !b.isForwarding(pair.To) {
			recording.Count(b.trace.Runs, recording.Pair{From: asInput(pair.From), To: asInput(pair.To)}, count)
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
		run.To = p.OldEnd() - 1
		if i == last {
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

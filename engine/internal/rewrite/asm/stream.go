package asm

import (
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Stream assembles functions as their plans are made. Instrumenting moves nearly
// every function of a program, so holding all the graphs and plans at once would take too much memory.
type Stream struct {
	assemblers []assembler
	// code is indexed by function.
	code []*Code
}

// NewStream returns a stream with no code yet.
func NewStream(x *index.Index, workers parallel.Workers) *Stream {
	return &Stream{newAssemblers(x, workers), make([]*Code, len(x.Funcs))}
}

// Add assembles a function, in place of any earlier code for it. The plan may be reused afterwards.
// Different workers may add different functions at the same time.
func (s *Stream) Add(worker int, f *plan.Function) {
	a := &s.assemblers[worker]
	// Instrumented code gets no debug information, so only Go's tables and tracers ask where its instructions came from.
	a.dropsPieces = !a.index.Funcs[f.Graph.Func].Has(index.HasPCTables | index.KeepNops)
	s.code[f.Graph.Func] = a.assemble(f)
}

// EntrySize returns the size of a function's first fragment.
func (s *Stream) EntrySize(id index.FuncID) uint32 { return s.code[id].Fragments[0].Size() }

// Text returns the code of the functions in first, and then of all others in the order of the input.
func (s *Stream) Text(first []index.FuncID) (text Text) {
	order, isFirst := make([]*Code, 0, len(s.code)), make([]bool, len(s.code))
	for _, id := range first {
		order, isFirst[id] = append(order, s.code[id]), true
	}
	for id, code := range s.code {
		if code != nil && !isFirst[id] {
			order = append(order, code)
		}
	}
	// The first fragment of a twin runs as often as the function's own, so those stay together too.
	var rest []*Fragment
	for _, code := range order {
		text.Hot = append(text.Hot, &code.Fragments[0])
		for i := 1; i < len(code.Fragments); i++ {
			if code.Fragments[i].IsTwin && !code.Fragments[i-1].IsTwin {
				text.Cold = append(text.Cold, &code.Fragments[i])
			} else {
				rest = append(rest, &code.Fragments[i])
			}
		}
	}
	text.Cold = append(text.Cold, rest...)
	return text
}

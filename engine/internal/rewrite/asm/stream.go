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
	s.code[f.Graph.Func] = s.assemblers[worker].assemble(f)
}

// Text returns the code in the order of the input.
func (s *Stream) Text() (text Text) {
	for _, code := range s.code {
		if code == nil {
			continue
		}
		text.Hot = append(text.Hot, &code.Fragments[0])
		for i := 1; i < len(code.Fragments); i++ {
			text.Cold = append(text.Cold, &code.Fragments[i])
		}
	}
	return text
}

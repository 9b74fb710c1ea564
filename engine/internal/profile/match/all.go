package match

import (
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// All returns every named function as if each of its blocks had run once.
func All(program *cfg.Input, workers parallel.Workers) *Result {
	result := &Result{}
	for id, f := range program.Index.Funcs {
		if f.Parent == index.None && f.Name != index.NoName {
			result.Functions = append(result.Functions, Function{ID: index.FuncID(id), Counts: cfg.Counts{Entries: 1}})
		}
	}
	builders := program.Builders(workers)
	workers.Each(len(result.Functions), func(worker, i int) {
		f := &result.Functions[i]
		if f.Graph, f.Immovable = builders[worker].Build(f.ID); f.Graph == nil {
			return
		}
		f.Counts.Blocks, f.Counts.Edges = make([]uint64, len(f.Graph.Blocks)), make([]uint64, len(f.Graph.Edges))
		for id := range f.Counts.Blocks {
			f.Counts.Blocks[id] = 1
		}
	})
	return result
}

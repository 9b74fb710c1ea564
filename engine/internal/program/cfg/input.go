package cfg

import (
	"debug/elf"
	"fmt"

	"github.com/postlink/postlink/engine/internal/arch/machines"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Input is all that a program's graphs are built from.
type Input struct {
	Index  *index.Index
	Unwind *unwind.Table
	// Skip marks the functions that the user wants left alone. It may be nil.
	Skip []bool
	// KeepsCalls says that no function may be inlined.
	KeepsCalls bool
}

// ReadUnwind indexes the binary's .eh_frame, if it has one.
func ReadUnwind(file *elffile.File) (*unwind.Table, error) {
	var frames elffile.Section
	if section := file.Section(".eh_frame"); section != nil && section.Has(elf.SHF_ALLOC) {
		frames = *section
	}
	table, err := unwind.Parse(frames.Data, frames.Start(), unwind.Image{Base: file.Base, Memory: file.At, PIC: file.IsPIC(), StackPointer: machines.Of(file).DwarfStackPointer, IsPadding: machines.Of(file).IsFiller})
	if err != nil {
		return nil, fmt.Errorf("has unwind tables that can't be read (%w); link it again", err)
	}
	return table, nil
}

// Immovable returns what is known against moving a function before its graph is built.
func (p *Input) Immovable(id index.FuncID) index.Reason {
	if p.Skip != nil && p.Skip[id] {
		return index.Skipped
	}
	return p.Index.Funcs[id].Immovable
}

// Builders returns a builder for each worker.
func (p *Input) Builders(workers parallel.Workers) []Builder {
	builders := make([]Builder, workers.Count())
	for i := range builders {
		builders[i].Input = *p
	}
	return builders
}

package engine

import (
	"context"
	"debug/elf"
	"fmt"
	"path/filepath"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/instrument"
	"github.com/postlink/postlink/engine/internal/instrument/counters"
)

// InstrumentOptions say what to instrument.
type InstrumentOptions struct {
	Settings
	Binary, Output string
	// Counters is the folder that the output counts in, unless $POSTLINK_COUNTERS names another. Empty means its own.
	Counters string
}

// Instrument writes a copy of a binary that counts its branches and calls.
func Instrument(ctx context.Context, options InstrumentOptions) error {
	return run(ctx, options.Settings, options.Binary, func(j *operation) error {
		return j.instrument(options.Binary, options.Output, &amd64.RuntimeConfig{Dir: options.Counters})
	})
}

// instrument takes from runtime where the counters go, and fills in the rest.
func (j *operation) instrument(path, output string, runtime *amd64.RuntimeConfig) error {
	if err := j.Ledger.Write(output); err != nil {
		return err
	}
	b, err := j.loadBinary(path)
	if err != nil {
		return err
	}
	if err := j.Stage("instrument"); err != nil {
		return err
	}
	program := instrument.Build(&b.Program, j.Workers)
	if len(program.Fragments) == 0 {
		return fmt.Errorf("%s: %w", path, errNothingMoves)
	}

	if err := j.Stage("link"); err != nil {
		return err
	}
	r := j.newRewrite(b)
	layout := counters.Layout{Binary: filepath.Base(path), Plain: program.Counters, Sites: program.Sites}
	r.image.StartSegment(elf.PF_R | elf.PF_W)
	words := r.image.Reserve(".bss.postlink", elf.SHT_NOBITS, elffile.PageSize, uint32(min(layout.CountersSize(), vaddr.Limit)))
	program.PlaceCounters(uint32(words.Addr))
	r.placeCode(program.Fragments, nil)
	r.linker.PlaceRelays(b.Unwind)

	layout.Description = program.Description(r.linker)
	layout.ID = elffile.Sum(j.Workers, layout.Description)
	runtime.FileName, runtime.Library = layout.FileName(), b.file.IsLibrary()
	runtime.Counters, runtime.CountersSize, runtime.Plain = uint32(words.Addr), uint32(words.Size), uint32(layout.Plain)
	code := r.image.Reserve(".text.postlink.runtime", elf.SHT_PROGBITS, 64, uint32(amd64.RuntimeSize(*runtime)))
	runtime.Addr = uint32(code.Addr)
	runtime.ImageStart, _ = b.file.Extent()
	runtime.ImageEnd = runtime.Addr
	r.linker.Runtime = runtime.Addr
	if r.runtimeFrames, err = b.Unwind.Adopt([]byte(amd64.RuntimeFrames), runtime.Addr); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	moves, err := r.link(true)
	if err != nil {
		return err
	}
	r.linker.WriteRelays(func(addr uint32) []byte {
		section := b.file.SectionAt(addr)
		return r.image.Edit(section)[addr-section.Start():]
	})

	header, description := r.image.Add(".postlink.header", 8, layout.Header()), r.image.Add(".postlink.description", 8, layout.Description)
	runtime.Header, runtime.HeaderSize = uint32(header.Addr), uint32(header.Size)
	runtime.Description, runtime.DescriptionSize = uint32(description.Addr), uint32(description.Size)
	if runtime.Next, err = r.image.RunFirst(runtime.Start()); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	code.Parts = [][]byte{amd64.Runtime(*runtime)}
	return r.write(output, moves, nil)
}

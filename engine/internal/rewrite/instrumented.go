package rewrite

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/instrument"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
)

// Instrumented links code that counts, with its counters and the runtime that keeps them in a file.
// The file is named after the binary. runtime says in which folder it goes; the rest of it is filled in here.
func Instrumented(input Input, program *instrument.Program, name string, runtime *amd64.RuntimeConfig, workers parallel.Workers) (*Result, error) {
	r := newBuilder(input, workers)
	layout := counters.Layout{Binary: name, Plain: program.Counters, Sites: program.Sites}
	r.layout.StartSegment(elf.PF_R | elf.PF_W)
	words := r.layout.Reserve(".bss.postlink", elf.SHT_NOBITS, elffile.PageSize, uint32(min(layout.CountersSize(), vaddr.Limit)))
	program.PlaceCounters(words.Start())
	r.placeCode(program.Fragments, nil)
	r.linker.PlaceRelays(input.Unwind)

	layout.Description = program.Description(r.linker)
	layout.ID = elffile.Sum(workers, layout.Description)
	runtime.FileName, runtime.Library = layout.FileName(), input.Index.File.IsLibrary()
	runtime.Counters, runtime.CountersSize, runtime.Plain = words.Start(), uint32(words.Size), uint32(layout.Plain)
	code := r.layout.Reserve(".text.postlink.runtime", elf.SHT_PROGBITS, 64, uint32(amd64.RuntimeSize(*runtime)))
	runtime.Addr = code.Start()
	runtime.ImageStart, _ = input.Index.File.Extent()
	runtime.ImageEnd = runtime.Addr
	r.linker.Runtime = runtime.Addr
	var err error
	if r.runtimeFrames, err = input.Unwind.Adopt([]byte(amd64.RuntimeFrames), runtime.Addr); err != nil {
		return nil, err
	}
	moves, err := r.link(true)
	if err != nil {
		return nil, err
	}
	r.linker.WriteRelays(func(addr uint32) []byte {
		section := input.Index.File.SectionAt(addr)
		return r.image.Edit(section)[addr-section.Start():]
	})

	header, description := r.image.Add(".postlink.header", 8, layout.Header()), r.image.Add(".postlink.description", 8, layout.Description)
	runtime.Header, runtime.HeaderSize = header.Start(), uint32(header.Size)
	runtime.Description, runtime.DescriptionSize = description.Start(), uint32(description.Size)
	if runtime.Next, err = r.image.RunFirst(runtime.Start()); err != nil {
		return nil, err
	}
	code.Parts = [][]byte{amd64.Runtime(*runtime)}
	return &Result{r.image, moves}, nil
}

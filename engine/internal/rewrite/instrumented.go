package rewrite

import (
	"debug/elf"
	"path/filepath"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/instrument"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/asm"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
	"github.com/postlink/postlink/engine/internal/rewrite/link"
)

// CounterFolder says where an instrumented program puts its counter file.
type CounterFolder struct {
	// Path is empty for the program's own folder.
	Path string
	// IgnoreEnvironment keeps $POSTLINK_COUNTERS from naming another.
	IgnoreEnvironment bool
}

func counterLayout(input *program.Program, probes *instrument.Program) counters.Layout {
	return counters.Layout{Binary: filepath.Base(input.Path), Plain: probes.Counters, Sites: probes.Sites, InBytes: input.Index.Arch.Probes.CountsInBytes}
}

// CountersSize returns the size of the memory that the probes and their runtime write.
func CountersSize(input *program.Program, probes *instrument.Program) uint64 {
	return uint64(counterLayout(input, probes).CountersSize()) + arch.PrivateSize
}

// Instrumented links code that counts, with its counters and the runtime that keeps them in a file.
func Instrumented(input *program.Program, text asm.Text, probes *instrument.Program, folder CounterFolder, workers parallel.Workers) (*Result, error) {
	runtime := arch.RuntimeConfig{Dir: folder.Path, IgnoreEnvironment: folder.IgnoreEnvironment}
	file, segments := input.Index.File, elfwrite.New(input.Index, workers)
	prober, counterFile := &input.Index.Arch.Probes, counterLayout(input, probes)
	segments.StartSegment(elf.PF_R | elf.PF_W)
	words := segments.Reserve(".bss.postlink", elf.SHT_NOBITS, uint32(file.LargestPage()), uint32(min(CountersSize(input, probes), vaddr.Limit)))
	code := placeCode(input, segments, text, link.Options{Relays: true}, true)

	// The runtime holds the counter file's name, which is a hash of the description, which holds the new addresses.
	describing, digest := code.describeCounters(probes)
	counterFile.ID = digest.ID()
	runtime.FileName, runtime.Library = counterFile.FileName(), file.IsLibrary()
	runtime.Counters, runtime.CountersSize, runtime.Plain = words.Start(), uint32(words.Size)-arch.PrivateSize, uint32(counterFile.Plain)
	runtimeCode := segments.Reserve(".text.postlink.runtime", elf.SHT_PROGBITS, 64, uint32(prober.RuntimeSize(&runtime)))
	imageStart, _ := file.Extent()
	runtime.Addr, runtime.ImageStart, runtime.ImageEnd = runtimeCode.Start(), vaddr.Unmoved(imageStart), runtimeCode.Start()
	runtimeFrames, err := input.Unwind.Adopt([]byte(prober.RuntimeFrames), runtime.Addr)
	if err != nil {
		return nil, err
	}

	targets := link.Probes{Counters: probes.CountersAt(runtime.Counters), Runtime: &runtime}
	linked, err := code.link(extras{instrumented: true, probes: targets, runtimeFrames: runtimeFrames}, workers)
	if err != nil {
		return nil, err
	}
	for _, r := range code.layout.Relays() {
		overwrite(file, linked.Image, r.Entry, r.Short)
		overwrite(file, linked.Image, r.Addr, r.Near)
	}

	// The runtime starts before the program, and copies these two into the counter file.
	header := linked.Image.Add(".postlink.header", 8, counterFile.Header(digest))
	description := linked.Image.Reserve(".postlink.description", elf.SHT_PROGBITS, 8, digest.Size())
	description.Runs = describing
	runtime.Header, runtime.HeaderSize = header.Start(), uint32(header.Size)
	runtime.Description, runtime.DescriptionSize = description.Start(), uint32(description.Size)
	if runtime.Next, err = linked.Image.RunFirst(prober.RuntimeStart(&runtime)); err != nil {
		return nil, err
	}
	runtime.NextLacksMark = !runtime.Library && input.Index.LacksMark(file.Address(file.Header.Entry))
	runtimeCode.Parts = [][]byte{prober.Runtime(&runtime)}
	linked.CounterFile = runtime.FileName
	return linked, nil
}

// describeCounters returns the counter file's description. It repeats every function's name and graph, and so is never in memory whole.
func (c *placedCode) describeCounters(probes *instrument.Program) (runs []link.Run, digest *counters.Digest) {
	const functionsInRun = 512
	var part []byte
	digest = &counters.Digest{}
	for first, count := index.FuncID(0), index.FuncID(len(c.input.Index.Funcs)); first < count; first += functionsInRun {
		appendTo := func(out []byte) []byte {
			return probes.AppendDescription(out, first, min(first+functionsInRun, count), c.layout.Resolve)
		}
		part = appendTo(part[:0])
		digest.Add(part)
		runs = append(runs, link.Run{Size: uint32(len(part)), Fill: func(out []byte) { appendTo(out[:0]) }})
	}
	return runs, digest
}

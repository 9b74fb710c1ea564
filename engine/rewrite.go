package engine

import (
	"debug/elf"
	encoding "encoding/binary"
	"fmt"
	"iter"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
	"github.com/postlink/postlink/engine/internal/opt/globals"
	"github.com/postlink/postlink/engine/internal/rewrite/dwarf"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// rewrite holds the steps from assembled code to a file, which instrumenting and optimizing share.
type rewrite struct {
	*operation
	input  *binary
	image  *elfwrite.Image
	linker *emit.Linker
	texts  []*elfwrite.Section
	data   *globals.Layout
	// goModule is nil unless Go code moves.
	goModule *golang.Module
	// runtimeFrames describe the code that the counters run on.
	runtimeFrames []unwind.Placed

	companions []companion
	splitFiles []dwarf.SplitFile
}

func (j *operation) newRewrite(b *binary) *rewrite {
	return &rewrite{operation: j, input: b, image: elfwrite.New(b.Index, j.Workers), linker: emit.NewLinker(b.Index, j.Workers)}
}

// placeCode starts the executable segment with the hot code, and then the cold.
func (r *rewrite) placeCode(hot, cold []*emit.Fragment) {
	r.goModule = r.input.goProgram.NewModule(r.input.Index, r.image, hot, cold)
	r.image.StartSegment(elf.PF_R | elf.PF_X)
	r.placeText(".text.postlink", hot)
	r.goModule.PlaceMarks()
	r.placeText(".text.postlink.cold", cold)
}

// placeText gives the fragments their addresses, in a section of the current segment.
func (r *rewrite) placeText(name string, fragments []*emit.Fragment) {
	align := uint32(16)
	for _, f := range fragments {
		align = max(align, f.Align)
	}
	start := r.image.Next(align)
	r.texts = append(r.texts, r.image.Reserve(name, elf.SHT_PROGBITS, align, r.linker.Place(fragments, start)-start))
}

// link starts the read-only segment, fills in the new code, and makes the input refer to it.
func (r *rewrite) link(instrumented bool) (*addrmap.Map, error) {
	r.image.StartSegment(elf.PF_R)
	if err := r.image.Fits(); err != nil {
		return nil, fmt.Errorf("%s: %w", r.input.Path, err)
	}
	r.image.Add(".rodata.postlink", 8, r.linker.Tables(r.image.Next(8)))
	var err error
	r.Workers.Run(func() {
		err = r.image.AddFrames(r.input.Unwind, append(r.linker.Frames(), r.runtimeFrames...))
	}, func() {
		for _, text := range r.texts {
			text.Parts = [][]byte{r.linker.Text(uint32(text.Addr), uint32(text.Addr+text.Size))}
		}
		r.image.Patches = r.linker.Patches()
	})
	if err != nil {
		return nil, fmt.Errorf("%s: has unwind tables that can't be rewritten (%w)", r.input.Path, err)
	}
	r.image.Entry = r.linker.Branch(r.image.Entry)
	r.updateProbes(r.input.file.Probes(), r.linker.Site)
	moves := r.linker.Map()
	if r.data != nil {
		moves.Data = r.data.Move(r.image)
		moved := addrmap.SortData(moves.Data)
		r.updateProbes(r.input.file.Semaphores(), moved.Address)
	}
	moves.Instrumented = instrumented
	if err := r.goModule.Write(r.linker, moves, r.Workers); err != nil {
		return nil, fmt.Errorf("%s: %w", r.input.Path, err)
	}
	return moves, nil
}

// updateProbes gives fields of the USDT notes their new addresses.
func (r *rewrite) updateProbes(fields iter.Seq2[uint64, uint32], moved func(addr uint32) uint32) {
	for offset, addr := range fields {
		encoding.LittleEndian.PutUint32(r.image.Edit(r.input.file.Section(elffile.ProbeSection))[offset:], moved(addr))
	}
}

// write stores the image at path, which must be in the ledger. If check is set, it must first pass the finished file.
func (r *rewrite) write(path string, moves *addrmap.Map, check func(written string) error) error {
	if err := r.Stage("write"); err != nil {
		return err
	}
	finished, err := r.image.Finish(moves)
	if err != nil {
		return fmt.Errorf("%s: %w", r.input.Path, err)
	}
	pending, err := files.Create(path, 0o600)
	if err != nil {
		return err
	}
	defer pending.Discard()
	if err := finished.Write(r.Context, pending); err != nil {
		return files.Error(path, err)
	}
	if check != nil {
		if err := check(pending.Name()); err != nil {
			return err
		}
	}
	return r.commit(pending, finished)
}

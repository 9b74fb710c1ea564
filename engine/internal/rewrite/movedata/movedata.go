// Package movedata carries out a plan for global data.
//
// Data and code refer to each other, so that takes two steps. The data gets its addresses before any code is
// linked, and it is copied after the input is patched, since the pointers in it must lead to the new places too.
package movedata

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/opt/globals"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
)

// Placed is data that has its new addresses.
type Placed struct {
	// Moves finds the new address of any data.
	Moves addrmap.MovedData

	file     *elffile.File
	sections []placedSection
}

type placedSection struct {
	*globals.SectionPlan
	// output is nil for a section that is reordered in place.
	output *elfwrite.Section
}

// Place adds the plan's new sections to the layout, in one segment for read-only data and one for writable data.
func Place(file *elffile.File, plan *globals.Plan, layout *elfwrite.Layout) *Placed {
	placed := &Placed{file: file}
	var (
		moves   []addrmap.Move
		current elf.ProgFlag
	)
	for i := range plan.Sections {
		s := placedSection{SectionPlan: &plan.Sections[i]}
		if !s.InPlace {
			flags := elf.PF_R
			if s.Input.Has(elf.SHF_WRITE) {
				flags |= elf.PF_W
			}
			if flags != current {
				layout.StartSegment(flags)
				current = flags
			}
			s.output = layout.Reserve(s.Input.Name+".hot", elf.SectionType(s.Input.Type), s.Align, s.Size)
		}
		for _, m := range s.Moves {
			moves = append(moves, addrmap.Move{Old: m.From.Start, New: vaddr.At(s.destination(), m.To), Size: m.From.Size()})
		}
		placed.sections = append(placed.sections, s)
	}
	placed.Moves = addrmap.SortData(moves)
	return placed
}

func (s placedSection) destination() vaddr.Out {
	if s.InPlace {
		return vaddr.Unmoved(s.Input.Start())
	}
	return s.output.Start()
}

// Resolve returns the new target of a reference to data.
func (p *Placed) Resolve(ref *index.Ref) vaddr.Out { return p.Moves.Address(ref.Target) }

// Copy puts the data in its new places, and returns the moves in output order, as the address map has them.
func (p *Placed) Copy(image *elfwrite.Image) []addrmap.Move {
	for _, s := range p.sections {
		if s.Input.Data != nil {
			s.copyTo(image)
		}
	}
	// A pointer that has moved must be relocated at its new place.
	for _, table := range p.file.Loaded {
		if table.Is(elf.SHT_RELA) && len(p.Moves) > 0 {
			relocations := flat.Records[elffile.Relocation](image.Edit(table))
			for i := range relocations {
				relocations[i].Addr = p.Moves.Virtual(p.file.Base, relocations[i].Addr)
			}
		}
	}
	return slices.SortedFunc(slices.Values(p.Moves), func(a, b addrmap.Move) int { return cmp.Compare(a.New, b.New) })
}

func (s placedSection) copyTo(image *elfwrite.Image) {
	from := image.Edit(s.Input)
	to := from
	if s.InPlace {
		from = slices.Clone(from)
	} else {
		to = make([]byte, s.Size)
		s.output.Parts = [][]byte{to}
	}
	for _, m := range s.Moves {
		copy(to[m.To:], from[m.From.Start-s.Input.Start():][:m.From.Size()])
	}
}

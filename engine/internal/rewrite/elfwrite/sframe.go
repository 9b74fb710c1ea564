package elfwrite

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/unwind/sframe"
)

// AddSFrame adds an .sframe for the old and the new code to the last segment, if the input has one that tracers can find.
//
// SFrame's rows can't be had for the probes of an instrumented program, nor from a table of an unknown version.
// The output then loses the table's program header, and tracers unwind it as they would any program without one.
func (im *Image) AddSFrame(moves *addrmap.Map) {
	segment, old := im.file.Segment(elffile.SegmentSFrame), im.file.Section(".sframe")
	if segment == nil || old == nil || old.Addr != segment.Vaddr || moves.Instrumented {
		return
	}
	table, err := sframe.Parse(old.Data, old.Addr)
	if err != nil {
		return
	}
	owns := func(entry, addr vaddr.In) bool {
		id := im.index.RangeAt(addr)
		return id != index.None && im.index.Owner(id) == im.index.EntryAt(entry)
	}
	const align = 8
	code := sframe.Code{Base: im.file.Base, Fragments: moves.Fragments, Owns: owns, LongJumps: moves.LongJumps(im.index.Arch.InstAlign)}
	data := table.Write(vaddr.Virtual(im.file.Base, im.Next(align)), code)
	im.sframe = im.replace(old.Name, !im.hasSymbolIn(old) && im.mayVacate(0, old), align, data)
}

// sframeHeader returns what takes the place of the input's PT_GNU_SFRAME.
func (im *Image) sframeHeader() elf.Prog64 {
	if im.sframe == nil {
		return elf.Prog64{Type: uint32(elf.PT_NULL)}
	}
	return segmentOf(elffile.SegmentSFrame, elf.PF_R, im.sframe.Addralign, im.sframe)
}

package elfwrite

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Debuggers and profilers read one section named .eh_frame, so that must describe the old code and the new.
// It can't grow where it is. So it moves, and cut.go takes its old bytes out of the file.
//
// A static program hands the address of its .eh_frame to the unwinder at start-up. An empty table is left at
// that address. The unwinder ignores it, and finds the new one through PT_GNU_EH_FRAME.

// The start files of GCC and LLVM register the table that begins at one of the first symbols. The others are
// defined whether or not a program reads its tables.
var (
	registeredFrames = []string{"__EH_FRAME_BEGIN__", "__EH_FRAME_LIST__"}
	frameBounds      = []string{"__FRAME_END__", "__EH_FRAME_LIST_END__", "__GNU_EH_FRAME_HDR"}
)

// AddFrames adds the unwind tables of the old and the new code to the last segment.
func (l *Layout) AddFrames(table *unwind.Table, fragments []unwind.Placed) error {
	if len(table.FDEs) == 0 {
		return nil
	}
	out, err := table.Write(l.Next(8), fragments, l.workers)
	if err != nil {
		return err
	}
	registered, mayMove := l.findFrameReaders()
	add := func(name string, addr vaddr.Out, align uint32, data []byte) *Section {
		l.next = vaddr.Virtual(l.file.Base, addr)
		return l.replace(name, mayMove, min(align, uint32(addr&-addr)), data)
	}
	add(".gcc_except_table.postlink", out.ExceptAddr, 4, out.Except)
	add(".eh_frame", out.FramesAddr, 8, out.Frames)
	l.frameHeader = add(".eh_frame_hdr", out.HeaderAddr, 4, out.Header)
	if mayMove && registered != 0 {
		l.emptyFrames = newPlaceholder(".eh_frame.empty", registered, 4)
		l.placeholders = append(l.placeholders, l.emptyFrames)
	}
	return nil
}

// replace adds a section that takes over from the input's of that name, if there is one.
// The old one stays as NAME.orig unless it may move.
func (d *draft) replace(name string, mayMove bool, align uint32, data []byte) *Section {
	old := d.file.Section(name)
	if old != nil && mayMove && old.Size > 0 {
		return d.Move(old, align, data)
	}
	if old != nil {
		d.inputs[old.Index].Name += ".orig"
	}
	return d.Add(name, align, data)
}

// findFrameReaders reports whether the program finds its unwind tables only through their program header, but for
// registering them. registered is the address that it registers, or 0.
func (d *draft) findFrameReaders() (registered uint64, mayMove bool) {
	frames, header := d.file.Section(".eh_frame"), d.file.Section(".eh_frame_hdr")
	tables := []*elffile.Section{frames}
	if header != nil {
		tables = append(tables, header)
	}
	symbols := &d.file.Symbols
	for i := range symbols.List {
		sym := &symbols.List[i]
		if sym.Type() == elf.STT_SECTION || !slices.Contains(tables, d.file.Home(sym)) || symbols.IsMapping(uint32(i)) {
			continue
		}
		switch name := symbols.Name(uint32(i)); {
		case slices.Contains(registeredFrames, name) && registered == 0 && sym.Value-frames.Addr <= frames.Size-4:
			registered = sym.Value
		case !slices.Contains(frameBounds, name):
			return 0, false
		}
	}
	if !d.index.KnowsPointers() && (registered == 0 && d.mayRegisterUnseen() || header != nil && d.mayHold(header.Addr)) {
		return 0, false
	}
	return registered, d.mayVacate(registered, tables...)
}

// mayRegisterUnseen reports whether a program with no symbol in its table may still register that. It is sure not to only
// if its start file is GCC's and has kept its local symbols, which strip -x removes.
func (d *draft) mayRegisterUnseen() bool {
	return len(d.symbolsNamed("__register_frame_info")) > 0 || len(d.symbolsNamed("frame_dummy")) == 0
}

// mayVacate reports whether read-only tables can leave their place: nothing refers to any address
// in them but the allowed one, and their segment holds something else.
func (d *draft) mayVacate(allowed uint64, tables ...*elffile.Section) bool {
	for _, s := range tables {
		leadsIn := func(ref index.Ref) bool {
			return !ref.Use.IsBranch() && vaddr.Virtual(d.file.Base, ref.Target) != allowed
		}
		if !isReadOnly(s) || d.anyRefTo(s.Addr, s.Addr+s.Size-1, leadsIn) {
			return false
		}
		loads := d.file.Loads()
		at := slices.IndexFunc(loads, func(p elf.Prog64) bool { return s.Addr-p.Vaddr < p.Memsz })
		if at < 0 || !slices.ContainsFunc(d.file.Loaded, func(other *elffile.Section) bool {
			return other.Addr-loads[at].Vaddr < loads[at].Memsz && !isUnwindTable(other)
		}) {
			return false
		}
	}
	// Even a hole that is not cut would be, by strip.
	return !d.mayWalkImage()
}

func isUnwindTable(s *elffile.Section) bool {
	return s.Name == ".eh_frame" || s.Name == ".eh_frame_hdr" || s.Name == ".sframe"
}

// mayHold reports whether the low half of an address occurs in the input's sections. Without relocations, that is all the sign there is of an absolute reference.
func (d *draft) mayHold(addr uint64) bool {
	half := binary.LittleEndian.AppendUint32(nil, uint32(addr))
	return slices.ContainsFunc(d.file.Loaded, func(s *elffile.Section) bool {
		if s.Data != nil && s.Range().Has(d.overlooked.Start) && d.overlooked.End <= s.End() {
			return bytes.Contains(s.Data[:d.overlooked.Start-s.Start()], half) || bytes.Contains(s.Data[d.overlooked.End-s.Start():], half)
		}
		return !isUnwindTable(s) && bytes.Contains(s.Data, half)
	})
}

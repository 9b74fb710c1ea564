package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/program/index"
)

// go tool objdump and go tool pprof disassemble only the first section called .text, and readers of .gopclntab
// count from its address. No real section can run from there over the data to the new code. But Go's debug/elf searches
// the section headers from number 0, which is inactive, and which the loader, binutils, gdb and perf all pass over.
// So header 0 becomes a view of all the code, under that name.
//
// Tools pass over it for its number, not its type. Given an inactive header of that name at another number, eu-strip -g writes
// its bytes over the ELF header, llvm-objcopy copies them, and patchelf, which finds sections by name, gives it the symbols of .text.
//
// Every user of debug/elf gets the view for .text, such as the tracers that look there for places to put uprobes. So it must be a
// plain span of the file, and stay true. A compressed copy would not do: it has no ReadAt, and those tracers would crash.

// goTextHeader returns section header 0, once the sections have their offsets. It is empty if the output can have no view, or needs none.
// tableOffset is where the section headers must then lie, or 0 if they may end the file.
func (im *Image) goTextHeader(header elf.Header64) (view elf.Section64, tableOffset uint64) {
	view = im.viewOfCode()
	if view.Size == 0 || !im.patchelfMayShift() {
		return view, 0
	}
	if tableOffset = im.roomInFront(header); tableOffset == 0 {
		return elf.Section64{}, 0
	}
	return view, tableOffset
}

// movesGoWithSymbols reports whether Go's tools, which disassemble by symbols, could show new code if nothing were stripped.
func (im *Image) movesGoWithSymbols() bool {
	return im.file.Symbols.Section != nil && slices.ContainsFunc(im.functions, func(f *movedFunction) bool { return f != nil && f.Has(index.HasPCTables) })
}

func (im *Image) viewOfCode() elf.Section64 {
	old := im.file.Section(".text")
	if old == nil || !im.movesGoWithSymbols() || im.Of(im.file.Symbols.Section).stripped {
		return elf.Section64{}
	}
	added := im.newCode()
	text, last := im.Of(old), added[len(added)-1]
	// The new code must mirror .text (inset.go, offsets.go).
	if last.Addr-last.Off != text.Addr-text.Off {
		return elf.Section64{}
	}
	return elf.Section64{Name: text.Section64.Name, Addr: text.Addr, Off: text.Off, Size: last.Addr + last.Size - text.Addr}
}

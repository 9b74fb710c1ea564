package arch

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// GOT knows which of a file's own variables each slot of its GOT leads to.
type GOT struct {
	start     vaddr.In
	variables []vaddr.In
}

// ReadGOT reads the slots as the loader would leave them.
func ReadGOT(file *elffile.File, abi Relocations) *GOT {
	section := file.Section(".got")
	if section == nil {
		return &GOT{}
	}
	got := &GOT{section.Start(), make([]vaddr.In, len(section.Data)/PointerSize)}
	fill := func(slot, value uint64) {
		if n := (slot - section.Addr) / PointerSize; n < uint64(len(got.variables)) {
			addr, ok := file.Base.In(value)
			if home := file.SectionAt(addr); ok && home != nil && !home.IsCode() {
				got.variables[n] = addr
			}
		}
	}
	for n, value := range flat.Records[uint64](section.Data) {
		fill(section.Addr+uint64(n)*PointerSize, value)
	}
	for _, table := range file.Loaded {
		if !table.Is(elf.SHT_RELA) {
			continue
		}
		list := flat.Records[elffile.Relocation](table.Data)
		for i := range list {
			switch r := &list[i]; {
			case r.Addr-section.Addr >= section.Size:
			case abi.KindOf(r) == RelocRelative:
				fill(r.Addr, uint64(r.Addend))
			case abi.KindOf(r) == RelocSymbolic && int(r.Symbol) < len(file.DynamicSymbols.List):
				fill(r.Addr, file.DynamicSymbols.List[r.Symbol].Value)
			}
		}
	}
	return got
}

// VariableIn returns the address of the variable that a slot leads to. It returns 0 for any other slot or place.
func (g *GOT) VariableIn(slot vaddr.In) vaddr.In {
	if n := (slot - g.start) / PointerSize; int(n) < len(g.variables) {
		return g.variables[n]
	}
	return 0
}

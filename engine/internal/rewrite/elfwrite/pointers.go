package elfwrite

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Pointer is a word of writable data that must hold an address.
type Pointer struct{ Place, Target vaddr.Out }

// SetPointers writes those pointers that lie in the input's data, and has the loader relocate all.
// The table of relocations can't grow where it is, so a longer copy goes to the last segment.
func (im *Image) SetPointers(pointers []Pointer) error {
	var added []elffile.Relocation
	for _, p := range pointers {
		if s := im.file.SectionAt(p.Place); s != nil && len(im.file.At(p.Place)) >= 8 {
			binary.LittleEndian.PutUint64(im.Edit(s)[p.Place-s.Start():], uint64(p.Target))
		} else if s != nil {
			return errors.New("a pointer lies in data that the file does not hold")
		}
		if im.file.IsPIC() && !im.hasPackedRelocation(p.Place) {
			added = append(added, amd64.RelativeRelocation(vaddr.Virtual(im.file.Base, p.Place), vaddr.Virtual(im.file.Base, p.Target)))
		}
	}
	if len(added) == 0 {
		return nil
	}
	addr, _ := im.file.DynamicValue(elf.DT_RELA)
	old, size := im.file.SectionAt(uint32(addr)), im.file.DynamicEntry(elf.DT_RELASZ)
	if old == nil || !old.Is(elf.SHT_RELA) || size < 0 || !im.dynamicValueIs(elf.DT_RELASZ, old.Size) {
		return errors.New("its dynamic relocations are not one section")
	}
	// Of two relocations for one place, the later counts.
	table := im.Reserve(old.Name, elf.SHT_RELA, 8, uint32(len(old.Data)+len(added)*elffile.RelocationSize))
	table.Parts, table.Entsize, table.replaces = [][]byte{im.Edit(old), flat.Bytes(added)}, elffile.RelocationSize, old
	im.Of(old).Name += ".orig"
	im.Dynamic()[im.file.DynamicEntry(elf.DT_RELA)].Val, im.Dynamic()[size].Val = table.Addr, table.Size
	return nil
}

func (im *Image) hasPackedRelocation(place uint32) bool {
	return slices.ContainsFunc(im.file.Loaded, func(s *elffile.Section) bool {
		return s.Is(elffile.SectionRELR) && slices.Contains(slices.Collect(s.PackedAddresses()), uint64(place))
	})
}

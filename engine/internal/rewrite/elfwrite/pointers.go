package elfwrite

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Pointer is a word of writable data that must hold an address.
type Pointer struct{ Place, Target vaddr.Out }

// SetPointers makes the pointers right wherever the output is loaded. It writes those that lie in the input's data;
// those in a new section are the caller's to write. In a position-independent file each also gets a relocation.
// The table of relocations can't grow where it is, so a longer copy goes to the last segment.
func (im *Image) SetPointers(pointers []Pointer) error {
	var added []elffile.Relocation
	for _, p := range pointers {
		place, target := vaddr.Virtual(im.file.Base, p.Place), vaddr.Virtual(im.file.Base, p.Target)
		// The input's sections keep their addresses, so a place in one of them is an input address too.
		old := im.file.Address(place)
		if s := im.file.SectionAt(old); s != nil && len(im.file.At(old)) >= 8 {
			binary.LittleEndian.PutUint64(im.Edit(s)[old-s.Start():], target)
		} else if s != nil {
			return errors.New("a pointer lies in data that the file does not hold")
		}
		if im.file.IsPIC() && !im.hasPackedRelocation(place) {
			added = append(added, im.index.Arch.RelativeRelocation(place, target))
		}
	}
	if len(added) == 0 {
		return nil
	}
	addr, _ := im.file.DynamicValue(elf.DT_RELA)
	old, size := im.file.SectionAt(im.file.Address(addr)), im.file.DynamicEntry(elf.DT_RELASZ)
	if old == nil || !old.Is(elf.SHT_RELA) || size < 0 || !im.dynamicValueIs(elf.DT_RELASZ, old.Size) {
		return errors.New("its dynamic relocations are not one section")
	}
	// A place may already have a relocation. The loader applies them in order, so the added one wins.
	table := im.Reserve(old.Name, elf.SHT_RELA, 8, uint32(len(old.Data)+len(added)*elffile.RelocationSize))
	table.Parts, table.Entsize, table.replaces = [][]byte{im.Edit(old), flat.Bytes(added)}, elffile.RelocationSize, old
	im.Of(old).Name += ".orig"
	im.dynamic()[im.file.DynamicEntry(elf.DT_RELA)].Val, im.dynamic()[size].Val = table.Addr, table.Size
	return nil
}

// hasPackedRelocation reports whether a RELR entry covers the place. That adds the load address to what is stored there.
func (im *Image) hasPackedRelocation(place uint64) bool {
	return slices.ContainsFunc(im.file.Loaded, func(s *elffile.Section) bool {
		return s.Is(elffile.SectionRELR) && slices.Contains(slices.Collect(s.PackedAddresses()), place)
	})
}

package verify

import (
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// checkListedPlaces shows that no function has moved away from a table that lists places in it. It knows LLVM's
// maps, which have offsets from each function's address, and any section of the program's own whose words all lead into code.
func (c *checker) checkListedPlaces() error {
	var tables []*elffile.Section
	for _, s := range c.in.Loaded {
		if !s.Is(elf.SHT_PROGBITS) || s.IsCode() || isPatchTable(s) {
			continue
		}
		var places []uint32
		if isStackMap(s) {
			places = readWords(s, 8, false)
		} else if strings.HasPrefix(s.Name, ".") {
			continue
		} else if places = readWords(s, 4, true); !c.areAllCode(places) {
			if places = readWords(s, 8, false); c.in.IsPIC() || !c.areAllCode(places) {
				places = nil
			}
		}
		tables = append(tables, s)
		for _, place := range places {
			if err := c.checkListedPlace(s, place); err != nil {
				return err
			}
		}
	}
	if len(tables) == 0 {
		return nil
	}
	return c.eachUse(func(u use) error {
		if i := slices.IndexFunc(tables, func(s *elffile.Section) bool { return span{s.Start(), s.End()}.has(u.site) }); i >= 0 {
			return c.checkListedPlace(tables[i], u.old)
		}
		return nil
	})
}

func isPatchTable(s *elffile.Section) bool {
	return s.Name == "__patchable_function_entries" || s.Name == "__mcount_loc"
}

func isStackMap(s *elffile.Section) bool { return s.Name == ".llvm_stackmaps" }

func (c *checker) checkListedPlace(table *elffile.Section, place uint32) error {
	if f := c.ownerAt(place); f != nil && !f.isGo && isStackMap(table) == (place == f.home.start) && (isStackMap(table) || c.rangeAt(place).start != place) {
		return c.fault(place, "has moved, but %q lists it", table.Name)
	}
	return nil
}

// readWords returns the low halves of a section's words of a size, as addresses or as offsets from themselves.
func readWords(s *elffile.Section, size int, relative bool) (places []uint32) {
	for at := 0; at+size <= len(s.Data); at += size {
		place := binary.LittleEndian.Uint32(s.Data[at:])
		if relative {
			place += s.Start() + uint32(at)
		}
		places = append(places, place)
	}
	return places
}

func (c *checker) areAllCode(places []uint32) bool {
	return len(places) > 1 && !slices.ContainsFunc(places, func(place uint32) bool { return !isCode(c.in, place) })
}

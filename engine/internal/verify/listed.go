package verify

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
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
		var places []vaddr.In
		if isStackMap(s) {
			places = c.readWords(s, 8, false)
		} else if strings.HasPrefix(s.Name, ".") {
			continue
		} else if places = c.readWords(s, 4, true); !c.areAllCode(places) {
			if places = c.readWords(s, 8, false); c.in.IsPIC() || !c.areAllCode(places) {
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
		if i := slices.IndexFunc(tables, func(s *elffile.Section) bool { return s.Range().Has(inInput(u.site)) }); i >= 0 {
			return c.checkListedPlace(tables[i], u.old)
		}
		return nil
	})
}

func isPatchTable(s *elffile.Section) bool {
	return s.Name == "__patchable_function_entries" || s.Name == "__mcount_loc"
}

func isStackMap(s *elffile.Section) bool { return s.Name == ".llvm_stackmaps" }

func (c *checker) checkListedPlace(table *elffile.Section, place vaddr.In) error {
	if f := c.ownerAt(place); f != nil && !f.isGo && isStackMap(table) == (place == f.home.Start) && (isStackMap(table) || c.rangeAt(place).Start != place) {
		return c.fault(place, "has moved, but %q lists it", table.Name)
	}
	return nil
}

// readWords returns the addresses that a section's words of a size would stand for. A relative word counts from its own place.
func (c *checker) readWords(s *elffile.Section, size int, relative bool) (places []vaddr.In) {
	for at := 0; at+size <= len(s.Data); at += size {
		value := readField(s.Data[at:], uint32(size))
		place := c.in.fromNumber(value)
		if relative {
			place = vaddr.Add(s.Start(), uint32(at)+uint32(value))
		}
		places = append(places, place)
	}
	return places
}

func (c *checker) areAllCode(places []vaddr.In) bool {
	return len(places) > 1 && !slices.ContainsFunc(places, func(place vaddr.In) bool { return !c.in.isCode(place) })
}

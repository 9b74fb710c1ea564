package wrapper

import (
	"bytes"
	"debug/elf"
	"reflect"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine"
)

// A stripFlag is a linker option that leaves symbols or debug information out of the output.
type stripFlag int

const (
	stripAll         stripFlag = iota // -s
	stripDebug                        // -S
	retainSymbols                     // --retain-symbols-file
	discardAll                        // -x
	discardLabels                     // -X
	discardNone                       // --discard-none
	noSectionHeaders                  // -z nosectionheader
)

// stripFlagsOf reads a linker option that takes no value, without its dashes.
func stripFlagsOf(name string) (flags []stripFlag) {
	switch {
	case abbreviates(name, "strip-a", "ll"):
		return []stripFlag{stripAll}
	case abbreviates(name, "strip-de", "bug"):
		return []stripFlag{stripDebug}
	case abbreviates(name, "discard-a", "ll"):
		return []stripFlag{discardAll}
	case abbreviates(name, "discard-l", "ocals"):
		return []stripFlag{discardLabels}
	case abbreviates(name, "discard-n", "one"):
		return []stripFlag{discardNone}
	case strings.Trim(name, "sSxX") == "": // GNU's linkers take groups, such as -Sx.
		for _, letter := range name {
			flags = append(flags, map[rune]stripFlag{'s': stripAll, 'S': stripDebug, 'x': discardAll, 'X': discardLabels}[letter])
		}
	}
	return flags
}

// abbreviates reports whether name is stem and some start of rest, as GNU ld allows.
func abbreviates(name, stem, rest string) bool {
	return strings.HasPrefix(name, stem) && strings.HasPrefix(stem+rest, name)
}

// evidentStripping returns what to do after the link in place of the command's strip flags. It
// reports false where linkers differ: on the order of the flags, on which symbols are local, and
// on whether they know -z nosectionheader.
func (c *command) evidentStripping() (o engine.StripOptions, evident bool) {
	flags := slices.DeleteFunc(slices.Clone(c.stripFlags), func(flag stripFlag) bool { return flag == discardNone })
	has := func(flag stripFlag) bool { return slices.Contains(flags, flag) }
	switch {
	case len(flags) == 0:
		return o, true
	case has(retainSymbols) || has(noSectionHeaders):
		return o, false
	case flags[len(flags)-1] == stripAll || has(stripAll) && !has(stripDebug):
		o.Symbols = true
	case slices.ContainsFunc(flags, func(flag stripFlag) bool { return flag != stripDebug }):
		return o, false
	}
	o.Debug, o.Labels = true, !slices.Contains(c.stripFlags, discardNone)
	o.Relocations, o.NewBuildID = !c.emitsRelocations, !c.fixedBuildID
	return o, true
}

// strippingOf returns what the linker left out of the command's own output, and those of the
// strip flags that it must get in any link.
func (c *command) strippingOf(output string) (o engine.StripOptions, forLinker []string, err error) {
	file, err := elf.Open(output)
	if err != nil {
		return o, nil, err
	}
	defer file.Close()
	o = engine.StripOptions{
		Relocations:    true,
		SectionHeaders: len(file.Sections) == 0,
		Labels:         !slices.Contains(c.stripFlags, discardNone),
		Symbols:        file.Section(".symtab") == nil,
		Debug: !slices.ContainsFunc(file.Sections, func(s *elf.Section) bool {
			return s.Flags&elf.SHF_ALLOC == 0 && s.Type != elf.SHT_NOTE && strings.HasPrefix(s.Name, ".debug_")
		}),
	}
	if c.retainFile != "" || slices.Contains(c.stripFlags, discardAll) {
		symbols, _ := file.Symbols() // Without a table there are none.
		o.Retain = make([]string, len(symbols))
		for i, symbol := range symbols {
			o.Retain[i] = symbol.Name
		}
	}
	// In lld up to 19 this flag also decides what is exported.
	if c.retainFile != "" && (c.linkerFlavor == "lld" || isByLLD(file)) {
		forLinker = []string{"--retain-symbols-file=" + c.retainFile}
	}
	return o, forLinker, nil
}

func isByLLD(file *elf.File) bool {
	var text []byte
	if comment := file.Section(".comment"); comment != nil {
		text, _ = comment.Data()
	}
	return bytes.Contains(text, []byte("LLD "))
}

// strips reports whether o leaves out anything that training needs.
func strips(o engine.StripOptions) bool { return !reflect.ValueOf(o).IsZero() }

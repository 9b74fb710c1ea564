package wrapper

import "strings"

// readLinkerArgs notes what words mean to the linker, and returns those that don't strip.
func (c *command) readLinkerArgs(words []string) (kept []string) {
	for _, word := range words {
		option, isOption := strings.CutPrefix(word, "-")
		// Linkers take long options with one dash or two.
		name, value, hasValue := strings.Cut(strings.TrimPrefix(option, "-"), "=")
		awaitedBy := c.awaitedBy
		c.awaitedBy = ""
		switch flags := stripFlagsOf(name); {
		case strings.Contains(word, "thinlto-index-only"):
			c.stopsEarly = true
		case awaitedBy == "z": // It was held back, since its value decides whether it strips.
			if c.readLinkerOption("z", word) {
				continue
			}
			kept = append(kept, "-z")
		case awaitedBy != "":
			if c.readLinkerOption(awaitedBy, word) {
				continue
			}
		case !isOption:
			c.inputs = append(c.inputs, word)
		case flags != nil && !hasValue:
			// This one strips nothing, and decides which symbols the linker writes.
			if c.stripFlags = append(c.stripFlags, flags...); flags[0] != discardNone {
				continue
			}
		case !hasValue && linkerOptionTakesValue(name):
			if c.awaitedBy = name; name == "z" || isRetainOption(name) {
				continue
			}
		case strings.HasPrefix(option, "o") && name != "output" && name != "oformat" && name != "orphan-handling" && !strings.HasPrefix(name, "opt-remarks"):
			c.linkerOutput = option[1:]
		case option == "znosectionheader":
			c.readLinkerOption("z", option[1:])
			continue
		case c.readLinkerOption(name, value):
			continue
		}
		kept = append(kept, word)
	}
	return kept
}

// readLinkerOption notes an option and its value, and reports whether it strips.
func (c *command) readLinkerOption(name, value string) bool {
	switch {
	case isRetainOption(name):
		c.stripFlags, c.retainFile = append(c.stripFlags, retainSymbols), value
		return true
	case name == "z" && value == "nosectionheader":
		c.stripFlags = append(c.stripFlags, noSectionHeaders)
		return true
	}
	switch name {
	case "o", "output":
		c.linkerOutput = value
	case "fuse-ld": // collect2's own option
		c.linkerFlavor = value
	case "gc-sections", "no-gc-sections":
		c.collects = name == "gc-sections"
	case "icf":
		c.folds = value != "none"
	case "incremental", "incremental-full", "incremental-update", "no-incremental":
		c.incremental = name != "no-incremental"
	case "debug-names", "no-debug-names":
		c.indexesNames = name == "debug-names"
	case "q", "emit-relocs", "no-emit-relocs":
		c.emitsRelocations = name != "no-emit-relocs"
	case "build-id":
		c.fixedBuildID = value == "uuid" || strings.HasPrefix(strings.ToLower(value), "0x")
	case "shared":
		c.shared = true
	case "r", "i", "Ur", "relocatable", "version", "help":
		c.stopsEarly = true
	}
	return false
}

func isRetainOption(name string) bool { return abbreviates(name, "retain", "-symbols-file") }

func linkerOptionTakesValue(name string) bool {
	switch name {
	case "o", "output", "m", "z", "e", "h", "u", "y", "L", "T", "R", "Map", "soname", "rpath",
		"rpath-link", "plugin", "plugin-opt", "dynamic-linker", "version-script", "mllvm", "oformat",
		"icf", "script", "entry", "undefined", "wrap", "defsym", "dynamic-list", "dependency-file":
		return true
	}
	return isRetainOption(name)
}

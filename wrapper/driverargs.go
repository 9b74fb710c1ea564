package wrapper

import (
	"path/filepath"
	"slices"
	"strings"
)

func (c *command) readDriverArgs(args []string) error {
	// Behind a launcher, as in "ccache gcc -v", the driver's name is no input.
	for len(args) > 0 && filepath.Ext(args[0]) == "" && namesDriver(args[0]) {
		c.args, args = append(c.args, args[0]), args[1:]
	}
	language := "none"
	for i := 0; i < len(args); i++ {
		first := i
		name, value := splitDriverOption(args[i])
		if driverOptionTakesValue(args[i]) && i+1 < len(args) {
			name, value = args[i], args[i+1]
			i++
		}

		switch name {
		case "-s":
			// Drivers put this before all that they hand on from -Wl.
			c.stripFlags = slices.Insert(c.stripFlags, 0, stripAll)
			continue
		case "-z":
			if value == "nosectionheader" {
				c.stripFlags = append(c.stripFlags, noSectionHeaders)
				continue
			}
		case "--": // clang takes the rest for inputs.
			c.inputs, c.args = append(c.inputs, args[i+1:]...), append(c.args, args[i:]...)
			return nil
		case "-Wl,", "-Xlinker", "--for-linker":
			words := []string{value}
			if name == "-Wl," {
				words = strings.Split(value, ",")
			}
			expanded, err := expandResponseFiles(words, 0)
			if err != nil {
				return err
			}
			if kept := c.readLinkerArgs(expanded); !slices.Equal(kept, words) {
				c.args = append(c.args, driverDialect.forLinker(kept...)...)
				continue
			}
		case "-o", "--output":
			c.driverOutput = value
		case "-x":
			language = value
		case "-l":
			c.inputs = append(c.inputs, name+value)
		case "-shared":
			c.shared = true
		case "-B":
			c.prefixes = append(c.prefixes, value)
		case "-fuse-ld":
			c.linkerFlavor = value
		case "--ld-path":
			c.linkerPath = value
		default:
			if name != "-" && strings.HasPrefix(name, "-") {
				c.stopsEarly = c.stopsEarly || stopsDriver(name)
			} else if !isHeader(name, language) {
				c.inputs = append(c.inputs, name)
			}
		}
		c.args = append(c.args, args[first:i+1]...)
	}
	return nil
}

// splitDriverOption parts an option from a value that is joined to it.
func splitDriverOption(arg string) (name, value string) {
	for _, name := range []string{"--output", "--for-linker", "--ld-path", "-fuse-ld"} {
		if value, ok := strings.CutPrefix(arg, name+"="); ok {
			return name, value
		}
	}
	for _, name := range []string{"-Wl,", "-o", "-x", "-l", "-B"} {
		if value, ok := strings.CutPrefix(arg, name); ok {
			return name, value
		}
	}
	return arg, ""
}

func driverOptionTakesValue(name string) bool {
	switch name {
	case "-o", "--output", "-x", "-l", "-L", "-I", "-D", "-U", "-B", "-T", "-u", "-e", "-z", "-A",
		"-MF", "-MT", "-MQ", "-MJ", "-include", "-include-pch", "-imacros", "-isystem", "-iquote",
		"-idirafter", "-iprefix", "-isysroot", "--sysroot", "-target", "-mllvm", "--param", "-specs",
		"-wrapper", "-rpath", "-dumpbase", "-dumpbase-ext", "-dumpdir", "-aux-info",
		"-Xlinker", "--for-linker", "-Xassembler", "-Xpreprocessor", "-Xclang":
		return true
	}
	return false
}

func stopsDriver(option string) bool {
	switch option {
	case "-c", "-S", "-E", "-M", "-MM", "-r", "-###", "-fsyntax-only", "--compile", "--assemble",
		"--preprocess", "--precompile", "--analyze", "--version", "--help", "--target-help":
		return true
	}
	return strings.HasPrefix(option, "-dump") && !driverOptionTakesValue(option) ||
		strings.HasPrefix(option, "-print-") || strings.HasPrefix(option, "--print-")
}

// isHeader reports whether the driver would precompile the input instead of linking it.
func isHeader(input, language string) bool {
	if language != "none" {
		return strings.HasSuffix(language, "-header")
	}
	return slices.Contains([]string{".h", ".hh", ".H", ".hp", ".hpp", ".hxx", ".h++", ".tcc"}, filepath.Ext(input))
}

package wrapper

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// A dialect tells whose options a command line holds.
type dialect int

const (
	driverDialect dialect = iota // gcc, clang
	linkerDialect                // ld, collect2
)

type stripLevel int

const (
	stripNothing stripLevel = iota
	stripDebug
	stripAll
)

// A command is what the wrapper needs to know about a compiler or linker command line.
type command struct {
	dialect dialect
	// args has response files expanded and lacks the options that strip: every linker fails on
	// those together with --emit-relocs.
	args   []string
	inputs []string
	strip  stripLevel
	// stopsEarly is set by options under which no program or shared library is made.
	stopsEarly bool
	shared     bool

	driverOutput, linkerOutput string
	linkerFlavor, linkerPath   string // -fuse-ld=, --ld-path=
	dropsSections              bool   // --gc-sections or --icf
	// prefixes are the values of -B, where the driver looks for the linker first.
	prefixes []string

	// awaitedBy is the linker option whose value comes next, perhaps in another -Wl argument.
	awaitedBy string
}

func parseCommand(d dialect, args []string) (*command, error) {
	args, err := expandResponseFiles(args, 0)
	if err != nil {
		return nil, err
	}
	c := &command{dialect: d}
	if d == linkerDialect {
		c.args = c.readLinkerArgs(args)
		return c, nil
	}
	return c, c.readDriverArgs(args)
}

func (c *command) output() string { return cmp.Or(c.linkerOutput, c.driverOutput, "a.out") }

// links reports whether the command makes a program or a shared library.
func (c *command) links() bool { return !c.stopsEarly && len(c.inputs) > 0 }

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
			c.strip = stripAll
			continue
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

// readLinkerArgs notes what words mean to the linker, and returns those that don't strip.
func (c *command) readLinkerArgs(words []string) (kept []string) {
	for _, word := range words {
		option, isOption := strings.CutPrefix(word, "-")
		// Linkers take long options with one dash or two.
		name, value, hasValue := strings.Cut(strings.TrimPrefix(option, "-"), "=")
		switch {
		case strings.Contains(word, "thinlto-index-only"):
			c.stopsEarly, c.awaitedBy = true, ""
		case c.awaitedBy != "":
			if c.awaitedBy == "o" || c.awaitedBy == "output" {
				c.linkerOutput = word
			}
			c.awaitedBy = ""
		case !isOption:
			c.inputs = append(c.inputs, word)
		case name == "s" || name == "strip-all":
			c.strip = stripAll
			continue
		case name == "S" || name == "strip-debug":
			c.strip = max(c.strip, stripDebug)
			continue
		case !hasValue && linkerOptionTakesValue(name):
			c.awaitedBy = name
		case name == "output":
			c.linkerOutput = value
		case strings.HasPrefix(option, "o") && name != "oformat" && name != "orphan-handling" && !strings.HasPrefix(name, "opt-remarks"):
			c.linkerOutput = option[1:]
		case name == "fuse-ld": // collect2's own option
			c.linkerFlavor = value
		case name == "gc-sections" || name == "icf" && value != "none":
			c.dropsSections = true
		case name == "shared":
			c.shared = true
		case stopsLinker(name):
			c.stopsEarly = true
		}
		kept = append(kept, word)
	}
	return kept
}

// forLinker spells linker options in the dialect.
func (d dialect) forLinker(options ...string) []string {
	if d == linkerDialect {
		return options
	}
	var args []string
	for _, option := range options {
		args = append(args, "-Xlinker", option)
	}
	return args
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

func linkerOptionTakesValue(name string) bool {
	switch name {
	case "o", "output", "m", "z", "e", "h", "u", "y", "L", "T", "R", "Map", "soname", "rpath",
		"rpath-link", "plugin", "plugin-opt", "dynamic-linker", "version-script", "mllvm", "oformat":
		return true
	}
	return false
}

func stopsLinker(name string) bool {
	switch name {
	case "r", "i", "Ur", "relocatable", "version", "help":
		return true
	}
	return false
}

// isHeader reports whether the driver would precompile the input instead of linking it.
func isHeader(input, language string) bool {
	if language != "none" {
		return strings.HasSuffix(language, "-header")
	}
	return slices.Contains([]string{".h", ".hh", ".H", ".hp", ".hpp", ".hxx", ".h++", ".tcc"}, filepath.Ext(input))
}

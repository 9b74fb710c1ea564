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

// A command is what the wrapper needs to know about a compiler or linker command line.
type command struct {
	dialect dialect
	// args has response files expanded and lacks the options that strip: training needs what
	// they leave out, and linkers fail on most of them together with --emit-relocs.
	args   []string
	inputs []string
	// stripFlags are in the order that the linker would get them.
	stripFlags []stripFlag
	retainFile string
	// readsPipe says that the command can run only once.
	readsPipe bool
	// stopsEarly is set by options under which no program or shared library is made.
	stopsEarly bool
	shared     bool

	driverOutput, linkerOutput string
	linkerFlavor, linkerPath   string // -fuse-ld=, --ld-path=
	collects, folds            bool   // --gc-sections, --icf
	incremental, indexesNames  bool   // --incremental, --debug-names
	emitsRelocations           bool   // --emit-relocs
	fixedBuildID               bool   // --build-id=0xHEX or uuid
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
	c := &command{dialect: d, readsPipe: slices.ContainsFunc(args, namesPipe)}
	if d == linkerDialect {
		c.args = c.readLinkerArgs(args)
		return c, nil
	}
	return c, c.readDriverArgs(args)
}

// namesPipe finds the likes of a shell's <(...), also as the value of an option.
func namesPipe(arg string) bool {
	return strings.Contains(arg, "/dev/fd/") || strings.Contains(arg, "/proc/self/fd/") || arg != "/dev/stdin" && strings.Contains(arg, "/dev/stdin")
}

// withLinkerOptions returns args, with options that override the user's.
func (c *command) withLinkerOptions(options ...string) []string {
	end := slices.Index(c.args, "--")
	if end < 0 {
		end = len(c.args)
	}
	return slices.Concat(c.args[:end], c.dialect.forLinker(options...), c.args[end:])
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
		"rpath-link", "plugin", "plugin-opt", "dynamic-linker", "version-script", "mllvm", "oformat",
		"icf", "script", "entry", "undefined", "wrap", "defsym", "dynamic-list", "dependency-file":
		return true
	}
	return isRetainOption(name)
}

// isHeader reports whether the driver would precompile the input instead of linking it.
func isHeader(input, language string) bool {
	if language != "none" {
		return strings.HasSuffix(language, "-header")
	}
	return slices.Contains([]string{".h", ".hh", ".H", ".hp", ".hpp", ".hxx", ".h++", ".tcc"}, filepath.Ext(input))
}

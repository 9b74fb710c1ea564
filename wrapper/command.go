package wrapper

import (
	"cmp"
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

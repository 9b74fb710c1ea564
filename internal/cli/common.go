package cli

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

// commonFlags are the flags of every command that reads a binary.
type commonFlags struct {
	settings    engine.Settings
	skipFiles   []string
	time, quiet bool
}

func (c *commonFlags) register(cmd *cobra.Command) {
	c.registerJob(cmd)
	cmd.Flags().StringVar(&c.settings.InputDebugFile, "input-debug-file", "", "read a stripped binary's symbols and debug information from `FILE`, or find them in that folder (default: where gdb looks)")
}

// registerJob adds the flags that need no binary.
func (c *commonFlags) registerJob(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntVarP(&c.settings.Workers, "jobs", "j", 0, "use `N` threads (default: one for each core)")
	flags.BoolVar(&c.time, "time", false, "show how long each stage took")
	flags.BoolVarP(&c.quiet, "quiet", "q", false, "print only warnings and errors")
}

// registerIndex adds the flag of the commands that can use a ready index.
func (c *commonFlags) registerIndex(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.settings.Index, "index", "", "use the binary's ready `INDEX`, from 'postlink index'")
}

// registerMemos adds the flag of the commands that can reuse work.
func (c *commonFlags) registerMemos(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&c.settings.Memos, "memo", nil, "reuse the results in `MEMO`, from 'postlink precompute'; may be repeated")
}

// registerRewrite adds all the flags of the commands that move code.
func (c *commonFlags) registerRewrite(cmd *cobra.Command) {
	c.register(cmd)
	c.registerIndex(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&c.settings.SkipFuncs, "skip-funcs", nil, "leave alone the functions whose whole symbol name matches `REGEX`; commas divide several")
	flags.StringArrayVar(&c.skipFiles, "skip-funcs-file", nil, "the same for each line of `FILE`")
}

// resolve returns the settings that the flags stand for.
func (c *commonFlags) resolve() (engine.Settings, error) {
	const maxWorkers = 1024
	settings := c.settings
	if settings.Workers < 0 || settings.Workers > maxWorkers {
		return settings, wrongCall("--jobs must be from 1 to %d", maxWorkers)
	}
	settings.SkipFuncs, settings.Protected = nil, c.skipFiles
	for _, list := range c.settings.SkipFuncs {
		for _, pattern := range splitPatterns(list) {
			if _, err := regexp.Compile(pattern); err != nil {
				return settings, wrongCall("--skip-funcs: %w", err)
			}
			settings.SkipFuncs = append(settings.SkipFuncs, pattern)
		}
	}
	for _, path := range c.skipFiles {
		patterns, err := readPatterns(path)
		if err != nil {
			return settings, err
		}
		settings.SkipFuncs = append(settings.SkipFuncs, patterns...)
	}
	return settings, nil
}

// run calls the engine with the settings, showing its progress and times on stderr.
func (c *commonFlags) run(stderr io.Writer, work func(engine.Settings) error) error {
	settings, err := c.resolve()
	if err != nil {
		return err
	}
	p := newProgress(stderr, !c.quiet)
	settings.Progress = p.start
	var reuse string
	if len(settings.Memos) > 0 {
		settings.Reused = func(reused, computed int) { reuse = fmt.Sprintf("reused %d of %d results\n", reused, reused+computed) }
	}
	err = work(settings)
	if p.finish(); c.time && err == nil {
		p.printTimes()
		fmt.Fprint(stderr, reuse)
	}
	return err
}

// requireOutput adds the -o flag.
func requireOutput(cmd *cobra.Command, path *string, usage string) {
	cmd.Flags().VarP((*outputPath)(path), "output", "o", usage)
	cobra.CheckErr(cmd.MarkFlagRequired("output"))
}

// outputPath is the value of -o.
type outputPath string

func (p *outputPath) String() string { return string(*p) }
func (p *outputPath) Type() string   { return "string" }

func (p *outputPath) Set(path string) error {
	if path == "-" {
		return errors.New("an output must be a file, and can't be the standard output; write ./- for a file of that name")
	}
	*p = outputPath(path)
	return nil
}

// operands checks the number of a command's operands, naming them as its usage line does.
func operands(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != len(names) {
			return wrongCall("%s takes %s, but got %d operands", cmd.Name(), strings.Join(names, " and "), len(args))
		}
		return nil
	}
}

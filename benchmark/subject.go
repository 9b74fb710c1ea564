package main

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postlink/postlink/internal/bench"
)

// subject is a program of the corpus with the files made from it. Each is made
// when a section first needs it. Those that postlink makes never outlive a run.
type subject struct {
	program
	suite *suite

	object, original, profile, optimized     *artifact
	boltInstrumented, boltProfile, boltBuild *artifact
}

const keepRelocations = "-Wl,--emit-relocs"

func newSubject(s *suite, p program) *subject {
	b := &subject{program: p, suite: s}
	b.object = b.compiled()

	// Linking anew is quick, and notices when Debian has updated a library.
	b.original = b.artifact(p.name, b.object)
	b.original.command = p.linkCommand(b.object.path, b.original.path, keepRelocations)

	b.profile = b.artifact(p.name+".profile", b.original)
	b.profile.command = slices.Concat(
		[]string{s.postlink, "train", b.original.path, "-o", b.profile.path, "--"}, b.workload(bench.Placeholder, "train"))

	b.optimized = b.artifact(p.name+".postlink", b.profile)
	b.optimized.command = b.optimizeCommand(b.optimized.path)

	b.addBolt()
	return b
}

// compiled returns the file that holds the program's own code, before it is linked.
func (b *subject) compiled() *artifact {
	if b.script != "" {
		archive, script := b.artifact(b.name+".a"), b.suite.source(b.script)
		archive.command = []string{script, b.sources, archive.path}
		archive.keepWhileSame(script, b.sources, b.suite.source("workloads", "train.cc"))
		return archive
	}
	object, driver := b.artifact("driver.o"), b.suite.source("drivers", b.driver)
	object.command = slices.Concat([]string{b.compiler(), "-O2", "-c", driver, "-o", object.path}, b.compile)
	object.keepWhileSame(driver)
	return object
}

// path names a file in the subject's folder.
func (b *subject) path(name string) string {
	return filepath.Join(b.suite.work, b.folder, b.name, name)
}

func (b *subject) artifact(name string, needs ...*artifact) *artifact {
	return &artifact{path: b.path(name), needs: needs, checkout: b.suite.source()}
}

// workload returns the command that runs a binary in the mode train or eval.
func (b *subject) workload(binary, mode string) []string {
	return b.workloadUnder(b.emulator, binary, mode)
}

// workloadUnder puts a command such as Valgrind's before the binary.
func (b *subject) workloadUnder(runner []string, binary, mode string) []string {
	return []string{"env", "RUNNER=" + strings.Join(runner, " "), b.suite.source("workload"), b.name, binary, mode}
}

func (b *subject) optimizeCommand(output string, flags ...string) []string {
	return append([]string{b.suite.postlink, "optimize", b.original.path, "-p", b.profile.path, "-o", output}, flags...)
}

// evaluate returns what a binary prints on the eval workload.
func (b *subject) evaluate(ctx context.Context, binary string) (string, error) {
	output, _, err := execute(ctx, b.workload(binary, "eval")...)
	return output, err
}

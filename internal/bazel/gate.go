package bazel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// gatePlan is written by rules/private/gate.bzl.
type gatePlan struct {
	Runs []run `json:"runs"`
	// Optimized lists the binary and then its libraries, as the trees' Copies name them.
	Optimized []string `json:"optimized"`
	// LeftOut are the tests of suites that have none of these in their runfiles.
	LeftOut []string `json:"left_out"`
}

// Test carries out the runs of a plan file, each with args added, and tells out of them.
// It fails if one does, or if none used the optimized binary.
func Test(ctx context.Context, planFile string, args []string, out io.Writer) error {
	var p gatePlan
	if err := readPlan(planFile, &p); err != nil {
		return err
	}
	for _, name := range p.LeftOut {
		fmt.Fprintf(out, "LEFT OUT %s, which has no optimized file in its runfiles\n", name)
	}
	var failed []string
	used := map[string]bool{}
	for _, r := range p.Runs {
		r.Args = append(r.Args, args...)
		opened, err := p.test(ctx, &r)
		if ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		if err != nil {
			failed = append(failed, r.Name)
			fmt.Fprintf(out, "FAILED %v\n", err)
			continue
		}
		maps.Copy(used, opened)
		if len(opened) == 0 {
			fmt.Fprintf(out, "PASSED %s, but it used no optimized file\n", r.Name)
		} else {
			fmt.Fprintf(out, "PASSED %s with %s\n", r.Name, strings.Join(slices.Sorted(maps.Keys(opened)), ", "))
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("with the optimized binary, these tests fail: %s", strings.Join(failed, ", "))
	}
	for i, file := range p.Optimized {
		if !used[file] && i == 0 {
			return fmt.Errorf("no test started %s; a test must find the binary in its runfiles, or in $POSTLINK_BINARY", file)
		} else if !used[file] {
			fmt.Fprintf(out, "UNTESTED %s, which no test loaded\n", file)
		}
	}
	return nil
}

// test returns the optimized files that a run opened.
func (p *gatePlan) test(ctx context.Context, r *run) (map[string]bool, error) {
	scratch, err := os.MkdirTemp(os.Getenv("TEST_TMPDIR"), "run")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	used := map[string]bool{}
	return used, r.try(ctx, scratch, func(root string) error {
		sources := map[string]string{}
		for path, source := range r.Tree.Copies {
			if slices.Contains(p.Optimized, source) {
				sources[filepath.Join(root, path)] = source
			}
		}
		opened, err := openedDuring(slices.Collect(maps.Keys(sources)), func() error { return r.execute(ctx, root) })
		for _, path := range opened {
			used[sources[path]] = true
		}
		return err
	})
}

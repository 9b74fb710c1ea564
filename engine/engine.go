// Package engine is postlink as a library: it indexes, instruments, trains,
// optimizes and verifies linked x86-64 and AArch64 ELF files.
//
// Every output appears whole or not at all, and errors name the file at fault. No output
// replaces an input, except that Optimize can rewrite a binary in place.
//
// The usual order is [Train], which runs a workload and writes a profile, and then [Optimize].
// This package holds only the options, the results and the order of each operation's steps.
// The packages below internal do the work.
package engine

import (
	"context"

	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/base/memo"
	"github.com/postlink/postlink/engine/internal/base/parallel"
)

// Settings are what all operations take. The zero value is the best choice.
type Settings struct {
	// Workers is the number of threads; 0 means one for each core. The output does not depend on it.
	Workers int
	// Index is the path of the binary's index, if it has been made already.
	Index string
	// Memos are files of results to reuse, from [Precompute] or NewMemo. The output does not depend on them.
	Memos []string
	// NewMemo, if set, gets a memo of the results that this operation uses, for the next build.
	NewMemo string
	// Reused, if set, is told at the end how many results came from Memos, and how many had to be worked out.
	Reused func(reused, computed int)
	// InputDebugFile is the separate debug file of a stripped binary, or a folder to search before /usr/lib/debug.
	// Without it, the file is looked for where gdb does.
	InputDebugFile string
	// SkipFuncs are regular expressions. A function stays as it is if one matches the whole of its name.
	SkipFuncs []string
	// Protected are files that the caller has read for this operation, such as a list of SkipFuncs. No output may replace one.
	Protected []string
	// Progress, if set, is told of each stage as it starts.
	Progress func(stage string)
}

// operation is a running job, with the settings that it was started with.
type operation struct {
	*job.Job
	settings Settings
	// memo is nil if the settings name none.
	memo *memo.Memo
}

// run does the work of an operation on the file subject.
func run(ctx context.Context, s Settings, subject string, work func(*operation) error) error {
	options := job.Options{Workers: parallel.Workers(s.Workers), Progress: s.Progress, Protected: append([]string{s.Index}, s.Protected...)}
	return job.Run(ctx, options, subject, func(j *job.Job) error {
		op := &operation{Job: j, settings: s}
		if err := work(op); err != nil {
			return err
		}
		return op.closeMemo()
	})
}

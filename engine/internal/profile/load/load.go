// Package load turns the files that a user names into counts.
//
// Those files may be postlink's profiles, counter files, folders of them, or the output of other
// tools. Some give only addresses or offsets, which mean nothing without the build that they were
// recorded on, and that build may itself be one that postlink has optimized. Each file goes as far
// down this chain as it needs to:
//
//	bytes -> addresses -> addresses in the original -> offsets in functions -> blocks with hashes
//	   formats                            ingest
//
// [Open] takes many files, for the commands that merge and show profiles. [ForRewrite] takes one,
// and matches it with the binary that is to be optimized.
package load

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/profile/ingest"
	"github.com/postlink/postlink/engine/internal/profile/ingest/restore"
	"github.com/postlink/postlink/engine/internal/profile/ingest/sourcelines"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// loader reads files of counts, and binds them to the binary that they were recorded on.
type loader struct {
	job *job.Job
	// program and image are nil if no binary was given. Image is the file that ran.
	program *program.Program
	image   *recording.Image
	// If that file is optimized, program is the build that it was made from, and moves leads back there.
	optimized *elffile.File
	moves     *addrmap.Map
	// guessed sums, for each function, the counts that were estimated because its records did not fit its code.
	guessed map[index.FuncID]uint64
	// misfits counts the inputs that lost a good share of their counts.
	misfits int
	// lostLines says that the user was warned of unreadable debug information.
	lostLines bool
}

func newLoader(j *job.Job, p *program.Program) *loader {
	return &loader{job: j, program: p, guessed: map[index.FuncID]uint64{}}
}

// loadRecorded opens the binary that the inputs were recorded on.
func (l *loader) loadRecorded(path, debugPath string, options program.Options) error {
	m, err := l.job.Map(path)
	if err != nil {
		return err
	}
	binary, err := program.Open(l.job, m, debugPath)
	if err != nil {
		return err
	}
	if err := binary.NeedSymbols(); err != nil {
		return err
	}
	file := binary.File
	l.image = recording.ImageOf(path, file)
	if l.moves, err = addrmap.Read(file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := l.job.Stage("index"); err != nil {
		return err
	}
	// Loading refuses an instrumented binary, and says what to name instead.
	if l.moves == nil || l.moves.Instrumented {
		l.program, err = program.Load(l.job, binary, options)
		return err
	}
	input, err := restore.Input(file, l.moves, l.job.Workers)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	l.optimized = file
	if l.program, err = program.LoadRestored(l.job, binary, input); err == nil {
		restore.Frames(&l.program.Input, l.moves)
	}
	return err
}

// read returns an input's functions. If there is a binary, they are bound to its blocks and have its hashes.
func (l *loader) read(path string, data []byte) ([]profile.Function, error) {
	r, err := l.parse(data)
	if err = errors.Join(err, l.job.Context.Err()); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if r.Trace != nil {
		if l.moves != nil {
			r.Trace = ingest.ToOriginal(r.Trace, l.moves, l.program.File, l.optimized)
		}
		if r.Functions = ingest.Symbolize(l.program.Index, r.Trace); len(r.Functions) == 0 {
			return nil, fmt.Errorf("%s: none of its samples fell in a function of %s; record a run in which that binary does the work", path, l.image.Path)
		}
	}
	if l.program == nil || !slices.ContainsFunc(r.Functions, func(f profile.Function) bool { return !f.Bound() }) {
		return r.Functions, nil
	}
	functions, fit, err := l.bind(r)
	if err != nil {
		return nil, err
	}
	for id, count := range fit.Guessed {
		l.guessed[id] = profile.Add(l.guessed[id], count)
	}
	const worthTelling = 0.1
	if fit.Absent > 0 && fit.Absent == fit.Total() && !slices.ContainsFunc(functions, func(f profile.Function) bool { return f.Bound() }) {
		return nil, fmt.Errorf("%s: matches no function of %s; name the binary that it was recorded on", path, l.image.Path)
	}
	if lost := (fit.Rough + fit.Absent) / fit.Total(); lost > worthTelling {
		l.misfits++
		if l.misfits > job.MaxNamed {
			return functions, nil
		}
		l.job.Warn("%s: %.0f%% of its counts do not fit the code of %s; import it with the build that it was recorded on, and it will fit later ones", path, 100*lost, l.image.Path)
	}
	return functions, nil
}

// bind lays a recording's functions over the binary's blocks.
func (l *loader) bind(r recording.Recording) ([]profile.Function, ingest.Fit, error) {
	var err error
	functions, fit := ingest.Bind(&l.program.Input, golang.BranchModel(), r.Functions, r.Names, func(wanted func(vaddr.In) bool) (table sourcelines.Table) {
		table, err = sourcelines.Read(l.job, &l.program.Binary, l.moves, wanted)
		return table
	}, l.job.Workers)
	if errors.Is(err, files.ErrIsInput) {
		return nil, fit, err
	}
	if err != nil && !l.lostLines {
		l.lostLines = true
		l.job.Warn("%s: has debug information that can't be read (%v), so line counts there tell only how hot a function is; build it again", l.program.Path, err)
	}
	return functions, fit, nil
}

// warnOfMisfits sums up the warnings that read has left out.
func (l *loader) warnOfMisfits() {
	if l.misfits > job.MaxNamed {
		l.job.Warn("%d more inputs do not fit the code of %s either", l.misfits-job.MaxNamed, l.image.Path)
	}
}

// parse tells the format by the content.
func (l *loader) parse(data []byte) (r recording.Recording, err error) {
	packedSize := len(data)
	if data, err = formats.Gunzip(data); err != nil {
		return r, err
	}
	switch {
	case profile.Is(data):
		p, err := profile.Open(data)
		if err != nil {
			return r, err
		}
		r.Functions, err = p.Functions()
		r.Names = ingest.StoredNames(p)
		if p.HashVersion() != profile.HashVersion {
			// A merged profile has one version for all its hashes, so these would be taken for today's.
			err = fmt.Errorf("has hashes of version %d, which can't be merged with this postlink's; record it again", p.HashVersion())
		}
		return r, err
	case counters.Is(data):
		file, err := counters.Parse(data)
		if err == nil {
			r.Functions, err = counters.Counts(file, l.job.Workers)
		}
		return r, err
	}
	return formats.Read(data, packedSize, l.image)
}

package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/profile/ingest"
	"github.com/postlink/postlink/engine/internal/profile/ingest/restore"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// importing reads inputs, and binds them to the binary that they were recorded on.
type importing struct {
	*operation
	// binary is nil if none was given. For an optimized one it is the build that it
	// was made from, and moves leads back there from the addresses of image.
	binary    *program.Program
	image     *recording.Image
	moves     *addrmap.Map
	optimized *elffile.File
	// guessed is ingest.Fit's Guessed, for all that was read.
	guessed map[index.FuncID]uint64
	// misfits counts the inputs that lost a good share of their counts.
	misfits int
}

// importingFor reads profiles for a rewrite of b.
func (j *operation) importingFor(b *program.Program) *importing {
	return &importing{operation: j, binary: b, guessed: map[index.FuncID]uint64{}}
}

// loadRecorded opens the binary that the inputs were recorded on.
func (im *importing) loadRecorded(path string) error {
	m, file, err := im.openELF(path)
	if err != nil {
		return err
	}
	im.image = recording.ImageOf(path, file)
	if im.moves, err = addrmap.Read(file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if im.moves == nil || im.moves.Instrumented {
		im.binary, err = im.loadBinary(path)
		return err
	}
	if err := im.Stage("index"); err != nil {
		return err
	}
	input, err := restore.Input(file, im.moves, im.Workers)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	im.optimized = file
	im.binary, err = program.LoadRestored(im.Job, m, input)
	return err
}

// read returns an input's functions, bound if there is a binary.
func (im *importing) read(path string, data []byte) ([]profile.Function, error) {
	r, err := im.parse(data)
	if err = errors.Join(err, im.Context.Err()); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if r.Trace != nil {
		if im.moves != nil {
			r.Trace = ingest.Back(r.Trace, im.moves, im.binary.File, im.optimized)
		}
		if r.Functions = ingest.Name(im.binary.Index, r.Trace); len(r.Functions) == 0 {
			return nil, fmt.Errorf("%s: none of its samples fell in a function of %s; record a run in which that binary does the work", path, im.image.Path)
		}
	}
	if im.binary == nil || !slices.ContainsFunc(r.Functions, func(f profile.Function) bool { return !f.Bound() }) {
		return r.Functions, nil
	}
	functions, fit := ingest.Functions(&im.binary.Input, r.Functions, r.Names, im.Workers)
	for id, count := range fit.Guessed {
		im.guessed[id] = profile.Add(im.guessed[id], count)
	}
	const worthTelling = 0.1
	if fit.Absent > 0 && fit.Absent == fit.Total() && !slices.ContainsFunc(functions, func(f profile.Function) bool { return f.Bound() }) {
		return nil, fmt.Errorf("%s: matches no function of %s; name the binary that it was recorded on", path, im.image.Path)
	} else if lost := (fit.Rough + fit.Absent) / fit.Total(); lost > worthTelling {
		if im.misfits++; im.misfits > job.MaxNamed {
			return functions, nil
		}
		im.Warn("%s: %.0f%% of its counts do not fit the code of %s; import it with the build that it was recorded on, and it will fit later ones", path, 100*lost, im.image.Path)
	}
	return functions, nil
}

// warnOfMisfits sums up the warnings that read has left out.
func (im *importing) warnOfMisfits() {
	if im.misfits > job.MaxNamed {
		im.Warn("%d more inputs do not fit the code of %s either", im.misfits-job.MaxNamed, im.image.Path)
	}
}

func (im *importing) parse(data []byte) (r recording.Recording, err error) {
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
		if p.HashVersion() != profile.HashVersion {
			// Written again, they would pass for today's hashes.
			err = fmt.Errorf("has hashes of version %d, which can't be merged with this postlink's; record it again", p.HashVersion())
		}
		return r, err
	case counters.Is(data):
		file, err := counters.Parse(data)
		if err == nil {
			r.Functions, err = counters.Counts(file, im.Workers)
		}
		return r, err
	}
	return formats.Read(data, packedSize, im.image)
}

// match lays functions over the binary.
func (im *importing) match(functions []profile.Function) (*match.Result, error) {
	p, err := profile.Open(profile.Encode(functions))
	if err != nil {
		return nil, err
	}
	return im.matchStored(p)
}

// matchStored does not count as matched what was guessed for records that miss
// their function's code, though binding gave it the binary's own hashes.
func (im *importing) matchStored(p *profile.Profile) (*match.Result, error) {
	matched, err := match.Profile(&im.binary.Input, p, im.Workers)
	if err != nil || len(im.guessed) == 0 {
		return matched, err
	}
	left := maps.Clone(im.guessed)
	for i := range matched.Outcomes {
		if o := &matched.Outcomes[i]; left[o.Func] > 0 && p.Header(i).Hash == im.binary.Index.Funcs[o.Func].Hash {
			// The sums may have stopped at their limit.
			lost := min(left[o.Func], o.Matched, matched.Steps[o.Step], matched.Matched)
			left[o.Func] -= lost
			o.Matched -= lost
			matched.Steps[o.Step] -= lost
			matched.Matched -= lost
		}
	}
	return matched, nil
}

// openProfile opens the profile for a rewrite. One of another kind, or with unbound functions, is imported first.
func (im *importing) openProfile(path string) (p *profile.Profile, err error) {
	data, err := im.Read(path)
	if err != nil {
		return nil, err
	}
	if elffile.Is(data) || index.Is(data) {
		return nil, fmt.Errorf("%s: is a binary or an index, where the profile belongs; are the operands swapped?", path)
	}
	if profile.Is(data) {
		if p, err = profile.Open(data); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		bound := true
		for i := range p.Len() {
			// A function that could not be instrumented has a hash, but nothing to bind.
			bound = bound && (p.Bound(i) || p.Header(i).Hash != 0)
		}
		if bound || p.HashVersion() != profile.HashVersion {
			return p, nil
		}
	}
	im.image = recording.ImageOf(im.binary.Path, im.binary.File)
	functions, err := im.read(path, data)
	if err != nil {
		return nil, err
	}
	return profile.Open(profile.Encode(profile.Merge([]profile.Weighted{{Functions: functions, Weight: 1}})))
}

package load

import (
	"fmt"
	"maps"
	"math"

	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// mostlyStale is the percentage of matched counts below which a profile gets a warning.
const mostlyStale = 50

// ForRewrite opens the profile at path, and lays it over the program. It fails if less than minMatch percent of the counts fit.
func ForRewrite(j *job.Job, p *program.Program, path string, minMatch float64) (*profile.Profile, *match.Result, error) {
	l := newLoader(j, p)
	stored, err := l.openProfile(path)
	if err != nil {
		return nil, nil, err
	}
	matched, err := l.match(stored)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	if unmoved := match.NothingMovableRan(&p.Input, stored, j.Workers); unmoved != nil {
		j.Warn("%s: none of its functions that ran can move", p.Path)
		return stored, unmoved, nil
	}
	return stored, matched, l.judgeMatch(matched, path, minMatch)
}

// openProfile opens the profile for a rewrite. One of another kind, or with unbound functions, is imported first.
func (l *loader) openProfile(path string) (p *profile.Profile, err error) {
	data, err := l.job.Read(path)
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
	l.image = recording.ImageOf(l.program.Path, l.program.File)
	functions, err := l.read(path, data)
	if err != nil {
		return nil, err
	}
	return profile.Open(profile.Encode(profile.Merge([]profile.Weighted{{Functions: functions, Weight: 1}})))
}

// matchFunctions is match for a profile that is not encoded yet.
func (l *loader) matchFunctions(functions []profile.Function) (*match.Result, error) {
	p, err := profile.Open(profile.Encode(functions))
	if err != nil {
		return nil, err
	}
	return l.match(p)
}

// match lays a profile over the binary. Guessed counts got the binary's own hashes when they
// were bound, so they would seem to fit perfectly. They are taken out of the figures again.
func (l *loader) match(p *profile.Profile) (*match.Result, error) {
	matched, err := match.Profile(&l.program.Input, p, l.job.Workers)
	if err != nil || len(l.guessed) == 0 {
		return matched, err
	}
	left := maps.Clone(l.guessed)
	for i := range matched.Outcomes {
		if o := &matched.Outcomes[i]; left[o.Func] > 0 && p.Header(i).Hash == l.program.Index.Funcs[o.Func].Hash {
			// The sums saturate, so one may be less than its parts.
			lost := min(left[o.Func], o.Matched, matched.Steps[o.Step], matched.Matched)
			left[o.Func] -= lost
			o.Matched -= lost
			matched.Steps[o.Step] -= lost
			matched.Matched -= lost
		}
	}
	return matched, nil
}

// judgeMatch refuses a profile that fits too little, and warns of one that is mostly stale.
func (l *loader) judgeMatch(matched *match.Result, path string, minMatch float64) error {
	percent := matchedPercent(matched)
	// Rounding up could show a figure that seems to meet the demand.
	shown := math.Floor(10*percent) / 10
	switch {
	case len(matched.Functions) == 0:
		return fmt.Errorf("%s: matches no function of %s that can move; name that program's profile, or see with --shuffle=1 why its functions stay", path, l.program.Path)
	case percent < minMatch:
		return fmt.Errorf("%s: only %.1f%% of its counts fit %s, and --min-match asks for %v%%; train it again", path, shown, l.program.Path, minMatch)
	case percent < mostlyStale:
		l.job.Warn("%s: is mostly stale: only %.1f%% of its counts fit %s; train it again", path, shown, l.program.Path)
	}
	return nil
}

// matchedPercent is the share of a profile's counts that fit the binary.
func matchedPercent(r *match.Result) float64 {
	return 100 * (float64(r.Matched) / float64(max(r.Total, 1)))
}

// MatchForExport is Match for counts that go to another tool, which can't tell how much of them was lost.
func (in *Inputs) MatchForExport(functions []profile.Function) (*match.Result, error) {
	l := in.loader
	matched, err := l.matchFunctions(functions)
	if err != nil {
		return nil, err
	}
	if len(matched.Functions) == 0 {
		return nil, fmt.Errorf("no count fits %s; name the binary that they were recorded on", l.program.Path)
	}
	if percent := matchedPercent(matched); percent < mostlyStale {
		l.job.Warn("only %d%% of the counts fit %s, and the output lacks the rest; train it again", int(percent), l.program.Path)
	}
	return matched, nil
}

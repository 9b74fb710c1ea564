package load

import (
	"fmt"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/fdata"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/profile/ingest"
)

// Fdata encodes functions in BOLT's format. That has no hashes, so if there is a binary, the counts are first moved to its offsets.
func (in *Inputs) Fdata(functions []profile.Function) ([]byte, error) {
	l := in.loader
	if l.program == nil {
		return fdata.Write(functions)
	}
	if l.moves != nil {
		l.job.Warn("%s is optimized: the fdata is for the binary that it was made from", l.program.Path)
	}
	matched, err := l.matchFunctions(functions)
	if err != nil {
		return nil, err
	}
	x, builder, trace := l.program.Index, &l.program.Builders(1)[0], recording.NewTrace()
	for i := range matched.Functions {
		if f := &matched.Functions[i]; f.Graph != nil {
			graph, _ := builder.Borrow(f.ID)
			ingest.Replay(builder, graph, &f.Counts, trace)
		}
	}
	if len(matched.Functions) == 0 {
		return nil, fmt.Errorf("no count fits %s; name the binary that they were recorded on", l.program.Path)
	}
	if percent := matchedPercent(matched); percent < mostlyStale {
		l.job.Warn("only %d%% of the counts fit %s, and the fdata lacks the rest; train it again", int(percent), l.program.Path)
	}
	named := ingest.Symbolize(x, trace)
	for i := range named {
		named[i].Entries = 0
	}
	for _, f := range matched.Functions {
		named = append(named, profile.Function{Name: x.Text(x.NameOf(f.ID)), Rank: x.NameOf(f.ID).Rank, Entries: f.Counts.Entries})
	}
	return fdata.Write(profile.Merge([]profile.Weighted{{Functions: append(named, ingest.Accesses(x, functions)...), Weight: 1}}))
}

package load

import (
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
	matched, err := in.MatchForExport(functions)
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
	named := ingest.Symbolize(x, trace)
	for i := range named {
		named[i].Entries = 0
	}
	for _, f := range matched.Functions {
		named = append(named, profile.Function{Name: x.Text(x.NameOf(f.ID)), Rank: x.NameOf(f.ID).Rank, Entries: f.Counts.Entries})
	}
	return fdata.Write(profile.Merge([]profile.Weighted{{Functions: append(named, ingest.Accesses(x, functions)...), Weight: 1}}))
}

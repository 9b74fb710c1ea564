// Package pprof reads pprof's CPU profiles.
//
// A sample's address tells which block ran, but can be used only with the binary. Without that,
// or in a profile that has no addresses, the names still tell which functions are hot.
package pprof

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	pb "github.com/google/pprof/profile"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

// ErrNotPprof is returned for data in none of pprof's formats, which have no signature to test first.
var ErrNotPprof = errors.New("not a pprof profile")

// Read parses a profile. image may be nil.
func Read(data []byte, image *recording.Image) (recording.Recording, error) {
	p, err := pb.ParseData(data)
	if err != nil || len(p.SampleType) == 0 {
		return recording.Recording{}, ErrNotPprof
	}
	samples, err := sampleCounts(p)
	if err != nil {
		return recording.Recording{}, err
	}
	hasAddress := func(l *pb.Location) bool { return l.Address != 0 && l.Mapping != nil }
	if image == nil || !slices.ContainsFunc(p.Location, hasAddress) {
		if len(p.Function) == 0 {
			return recording.Recording{}, recording.ErrNeedsBinary
		}
		return byName(p, samples), nil
	}
	return byAddress(p, samples, image)
}

// sampleCounts returns each sample's number of clock ticks.
func sampleCounts(p *pb.Profile) ([]uint64, error) {
	// In an export of ours, the samples are only those for Go's compiler.
	column := slices.IndexFunc(p.SampleType, func(t *pb.ValueType) bool { return t.Type == "samples" && p.DefaultSampleType != "instructions" })
	perTick := int64(1)
	if column < 0 {
		column, _ = p.SampleIndexByName("")
		kind := p.SampleType[column]
		if kind.Unit == "bytes" || kind.Type == "delay" || kind.Type == "goroutine" {
			return nil, fmt.Errorf("this pprof profile measures %q, not running code; record a CPU profile", kind.Type)
		}
		if p.PeriodType != nil && p.PeriodType.Unit == kind.Unit {
			perTick = max(p.Period, 1)
		}
	}
	counts := make([]uint64, len(p.Sample))
	for i, sample := range p.Sample {
		if value := sample.Value[column]; value > 0 && len(sample.Location) > 0 {
			counts[i] = uint64(max(value/perTick, 1))
		}
	}
	return counts, nil
}

func byName(p *pb.Profile, counts []uint64) recording.Recording {
	var functions recording.Functions
	for i, sample := range p.Sample {
		if counts[i] == 0 || symbol(sample.Location[0]) == "" {
			continue
		}
		leaf := symbol(sample.Location[0])
		functions.Record(leaf, profile.Record{Kind: profile.Sample, From: profile.UnknownOffset, Count: counts[i]})
		if len(sample.Location) > 1 && symbol(sample.Location[1]) != "" {
			functions.Record(symbol(sample.Location[1]), profile.Record{Kind: profile.Uses, Target: leaf, Count: counts[i]})
		}
	}
	return recording.Recording{Functions: functions.List(true)}
}

// symbol names the function whose code holds a location: the outermost of its inlined frames.
func symbol(l *pb.Location) string {
	if len(l.Line) == 0 || l.Line[len(l.Line)-1].Function == nil {
		return ""
	}
	f := l.Line[len(l.Line)-1].Function
	return cmp.Or(f.SystemName, f.Name)
}

func byAddress(p *pb.Profile, counts []uint64, image *recording.Image) (recording.Recording, error) {
	biases := map[*pb.Mapping]uint64{}
	var files []recording.File
	for i, m := range p.Mapping {
		files = append(files, recording.File{Path: m.File, BuildID: m.BuildID})
		anonymousMain := i == 0 && m.File == "" && m.BuildID == ""
		if !anonymousMain && !image.Is(m.File, m.BuildID) {
			continue
		}
		if m.Start == 0 && m.Offset == 0 {
			biases[m] = 0 // made up by a profiler that did not know the memory map
		} else if bias, ok := image.Bias(m.Start, m.Limit-m.Start, m.Offset); ok {
			biases[m] = bias
		}
	}
	if len(biases) == 0 {
		return recording.Recording{}, image.NotAmong(files)
	}
	place := func(l *pb.Location) vaddr.In {
		if bias, ok := biases[l.Mapping]; ok {
			return image.Inside(l.Address - bias)
		}
		return recording.Outside
	}
	trace := recording.NewTrace()
	for i, sample := range p.Sample {
		if counts[i] == 0 {
			continue
		}
		callee := place(sample.Location[0])
		if callee != recording.Outside {
			recording.Count(trace.Samples, callee, counts[i])
		}
		for _, location := range sample.Location[1:] {
			caller := place(location)
			if caller != recording.Outside && callee != recording.Outside {
				// Profilers give the return address or the byte before it; one less is in the call either way.
				recording.Count(trace.Callers, recording.Pair{From: caller - 1, To: callee}, counts[i])
			}
			callee = caller
		}
	}
	return recording.Recording{Trace: trace}, nil
}

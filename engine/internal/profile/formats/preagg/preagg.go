// Package preagg reads BOLT's pre-aggregated text format, in which tools other than perf hand over their counts.
//
// A line is a letter for its kind, virtual addresses in hexadecimal, and a count: "B 401020 401100 7 0"
// is a branch that was taken 7 times and never mispredicted.
package preagg

import (
	"strconv"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

// forms gives a record's number of addresses and its spelling.
func forms(kind string) (addresses int, form string) {
	switch kind {
	case "S":
		return 1, `"S ADDRESS COUNT"`
	case "B":
		return 2, `"B FROM TO COUNT MISPREDICTS"`
	case "F", "f", "r":
		return 2, `"` + kind + ` START END COUNT"`
	case "T", "R":
		return 3, `"` + kind + ` FROM TO END COUNT"`
	}
	return 0, "a record that starts with E, S, B, F, f, r, T or R"
}

// Is reports whether text starts like a pre-aggregated profile.
func Is(text string) bool {
	fields := strings.Fields(recording.FirstLine(text))
	if len(fields) < 2 {
		return false
	}
	addresses, _ := forms(fields[0])
	return addresses > 0 || fields[0] == "E"
}

// Read parses the records that belong to image.
func Read(text string, image *recording.Image) (recording.Recording, error) {
	if image == nil {
		return recording.Recording{}, recording.ErrNeedsBinary
	}
	r := reader{image: image, trace: recording.NewTrace()}
	for line := range recording.Lines(text) {
		fields := strings.Fields(line.Text)
		if len(fields) == 0 || fields[0] == "E" {
			continue
		}
		if addresses, form := forms(fields[0]); !r.record(fields[0], addresses, fields[1:]) {
			return recording.Recording{}, line.Expected(form)
		}
	}
	if r.trace.Empty() && r.otherBuild != "" {
		return recording.Recording{}, image.OtherBuild(r.otherBuild)
	}
	return recording.Recording{Trace: r.trace}, nil
}

type reader struct {
	image      *recording.Image
	trace      *recording.Trace
	otherBuild string
}

func (r *reader) record(kind string, addresses int, fields []string) (ok bool) {
	counts := len(fields) - addresses
	switch {
	case kind == "B":
		ok = counts == 2
	case addresses == 3: // newer writers add mispredicts
		ok = counts == 1 || counts == 2
	default:
		ok = counts == 1 && addresses > 0
	}
	var at [3]vaddr.In
	var numbers [2]uint64
	for i := 0; ok && i < len(fields); i++ {
		if i < addresses {
			at[i], ok = r.location(fields[i])
			continue
		}
		number, err := strconv.ParseUint(fields[i], 10, 64)
		numbers[i-addresses], ok = number, err == nil
	}
	if !ok {
		return false
	}
	switch count := numbers[0]; {
	case kind == "S":
		if at[0] != recording.Outside {
			recording.Count(r.trace.Samples, at[0], count)
		}
	case kind == "B" || addresses == 3:
		if (at[0] != recording.Outside || at[1] != recording.Outside) && (kind == "B" || !isRunOnly(fields[0])) {
			recording.Count(r.trace.Branches, recording.Pair{From: at[0], To: at[1]}, count)
		}
		r.run(at[1], at[2], count)
	default:
		r.run(at[0], at[1], count)
	}
	return true
}

// isRunOnly reports whether a trace's FROM stands for no branch: such a trace is an F record.
func isRunOnly(from string) bool {
	return from == "-1" || strings.EqualFold(strings.TrimPrefix(from, "0x"), "ffffffffffffffff")
}

func (r *reader) run(start, end vaddr.In, count uint64) {
	if start != recording.Outside && start <= end {
		recording.Count(r.trace.Runs, recording.Pair{From: start, To: end}, count)
	}
}

func (r *reader) location(field string) (address vaddr.In, ok bool) {
	buildID, digits, hasID := strings.Cut(field, ":")
	if !hasID {
		digits = field
	}
	if digits == "-1" || digits == "-2" || digits == "-3" {
		return recording.Outside, true
	}
	value, err := strconv.ParseUint(strings.TrimPrefix(digits, "0x"), 16, 64)
	if hasID && !r.image.Is("", buildID) {
		if r.otherBuild == "" && buildID != "X" {
			r.otherBuild = buildID
		}
		return recording.Outside, err == nil
	}
	return r.image.Inside(value), err == nil
}

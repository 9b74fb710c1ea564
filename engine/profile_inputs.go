package engine

import (
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// input is a file that holds counts.
type input struct {
	// operand is what the user named: the file, or its folder.
	operand, path string
	// position is the operand's among all of them.
	position int
	// counted is the build that a counter file from a folder belongs to. Otherwise it has no name.
	counted counters.Build
}

// openInputs tells the binary among the operands from the files that hold counts. There
// may be many thousands of those, so it looks only at their starts, and leaves none open.
func (j *operation) openInputs(operands []string) (im *importing, inputs []input, err error) {
	im = j.importingFor(nil)
	var binary string
	for position, operand := range operands {
		paths, err := filesOf(operand)
		if err != nil {
			return nil, nil, err
		}
		for _, path := range paths {
			head, err := j.Peek(path)
			switch {
			case err != nil:
				return nil, nil, err
			case index.Is(head):
				return nil, nil, fmt.Errorf("%s: is an index, which holds no counts; give it with --index", path)
			case !elffile.Is(head):
				in := input{operand: operand, path: path, position: position}
				if path != operand {
					in.counted = counters.BuildOf(head)
				}
				inputs = append(inputs, in)
			case binary != "":
				return nil, nil, fmt.Errorf("%s: is a second binary; make a profile for each, and merge those", path)
			default:
				binary = path
			}
		}
	}
	if binary != "" {
		if err := im.loadRecorded(binary); err != nil {
			return nil, nil, err
		}
		if len(inputs) == 0 {
			return nil, nil, fmt.Errorf("%s: is a binary, and holds no counts; name a profile or counters too", binary)
		}
	}
	return im, im.withoutOtherBinaries(inputs), j.Stage("profile")
}

// addTo reads an input into sum, and closes it again.
func (im *importing) addTo(sum *profile.Sum, path string, weight uint64) error {
	// A program may be counting in a counter file even now.
	return im.Borrow(path, counters.Is, func(data []byte) error {
		if elffile.Is(data) {
			return fmt.Errorf("%s: is a binary, which can't be read from a pipe; name its file", path)
		}
		functions, err := im.read(path, data)
		if err == nil {
			sum.Add(functions, weight)
		}
		return err
	})
}

// withoutOtherBinaries picks the binary's counters from a folder that it shared with its libraries,
// whose functions may have the same names. It goes by the files' headers, as they may have been renamed.
func (im *importing) withoutOtherBinaries(inputs []input) []input {
	names, builds, own := map[string]bool{}, map[[16]byte]bool{}, map[[16]byte]bool{}
	for _, in := range inputs {
		if name := in.counted.Binary; name != "" {
			names[name], builds[in.counted.ID] = true, true
			if im.image != nil && im.image.HasName(name) {
				own[in.counted.ID] = true
			}
		}
	}
	switch {
	case len(names) < 2 || len(builds) < 2:
	case len(own) == 0:
		im.Warn("the counters of %s were merged; for a profile of one of them, name that binary or its counter files", job.Brief(slices.Sorted(maps.Keys(names))))
	default:
		inputs = slices.DeleteFunc(inputs, func(in input) bool { return in.counted.Binary != "" && !own[in.counted.ID] })
	}
	return inputs
}

// filesOf returns an operand, or the counter files in it.
func filesOf(operand string) ([]string, error) {
	if info, err := os.Stat(operand); err != nil || !info.IsDir() {
		return []string{operand}, nil
	}
	paths, err := counters.Find(operand)
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s: holds no counter files; run the instrumented program with POSTLINK_COUNTERS set to this folder", operand)
	}
	return paths, err
}

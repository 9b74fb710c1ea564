package load

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Inputs are the files of counts that one command was given, with the binary among them if there is one.
type Inputs struct {
	loader *loader
	files  []input
}

// input is a file that holds counts.
type input struct {
	// operand is what the user named: the file, or its folder.
	operand, path string
	// position is the operand's among all of them.
	position int
	// counted is the build that wrote a counter file which was found in a folder. It is zero for other inputs.
	counted counters.Build
}

// Open tells the binary among the operands from the files that hold counts, and loads it with the options. debugPath is for [program.Open].
// There may be many thousands of files, so it looks only at their starts, and leaves none open.
func Open(j *job.Job, operands []string, debugPath string, options program.Options) (*Inputs, error) {
	l := newLoader(j, nil)
	var inputs []input
	var binary string
	for position, operand := range operands {
		paths, err := filesOf(operand)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			head, err := j.Peek(path)
			switch {
			case err != nil:
				return nil, err
			case index.Is(head):
				return nil, fmt.Errorf("%s: is an index, which holds no counts; give it with --index", path)
			case !elffile.Is(head):
				in := input{operand: operand, path: path, position: position}
				if path != operand {
					in.counted = counters.BuildOf(head)
				}
				inputs = append(inputs, in)
			case binary != "":
				return nil, fmt.Errorf("%s: is a second binary; make a profile for each, and merge those", path)
			default:
				binary = path
			}
		}
	}
	if binary != "" {
		if err := l.loadRecorded(binary, debugPath, options); err != nil {
			return nil, err
		}
	}
	return &Inputs{l, l.withoutOtherBinaries(inputs)}, j.Stage("profile")
}

// Program returns the binary among the inputs, or nil.
func (in *Inputs) Program() *program.Program { return in.loader.program }

// NeedCounts fails if there is no file of counts.
func (in *Inputs) NeedCounts() error {
	switch {
	case len(in.files) > 0:
		return nil
	case in.Program() == nil:
		return errors.New("no profile was given")
	}
	return fmt.Errorf("%s: is a binary, and holds no counts; name a profile or counters too", in.loader.image.Path)
}

// Sum merges all the files. Weights multiplies the counts of the operands that it lists.
func (in *Inputs) Sum(weights map[string]uint64) ([]profile.Function, error) {
	var sum profile.Sum
	for _, file := range in.files {
		if err := in.loader.addTo(&sum, file.path, cmp.Or(weights[file.operand], 1)); err != nil {
			return nil, err
		}
	}
	in.loader.warnOfMisfits()
	return sum.Functions(), nil
}

// SumEach returns a profile for each operand. Only the files of one folder are merged.
func (in *Inputs) SumEach() (profiles [][]profile.Function, err error) {
	sum := new(profile.Sum)
	for i, file := range in.files {
		if err := in.loader.addTo(sum, file.path, 1); err != nil {
			return nil, err
		}
		if i+1 == len(in.files) || in.files[i+1].position != file.position {
			profiles, sum = append(profiles, sum.Functions()), new(profile.Sum)
		}
	}
	in.loader.warnOfMisfits()
	return profiles, nil
}

// Match lays merged functions over the binary, which must be among the inputs. The result's Outcomes are in their order.
func (in *Inputs) Match(functions []profile.Function) (*match.Result, error) {
	return in.loader.matchFunctions(functions)
}

func (l *loader) addTo(sum *profile.Sum, path string, weight uint64) error {
	return l.borrow(path, func(functions []profile.Function) { sum.Add(functions, weight) })
}

// borrow reads an input for use, and closes it again.
func (l *loader) borrow(path string, use func([]profile.Function)) error {
	// A program may be counting in a counter file even now.
	return l.job.Borrow(path, counters.Is, func(data []byte) error {
		if elffile.Is(data) {
			return fmt.Errorf("%s: is a binary, which can't be read from a pipe; name its file", path)
		}
		functions, err := l.read(path, data)
		if err == nil {
			use(functions)
		}
		return err
	})
}

// withoutOtherBinaries leaves out the counter files of other binaries. A program and its libraries count
// in one folder, and may have functions of the same name. It goes by the files' headers, as they may have been renamed.
func (l *loader) withoutOtherBinaries(inputs []input) []input {
	names, builds, own := map[string]bool{}, map[[16]byte]bool{}, map[[16]byte]bool{}
	for _, in := range inputs {
		if name := in.counted.Binary; name != "" {
			names[name], builds[in.counted.ID] = true, true
			if l.image != nil && l.image.HasName(name) {
				own[in.counted.ID] = true
			}
		}
	}
	switch {
	case len(names) < 2 || len(builds) < 2:
	case len(own) == 0:
		l.job.Warn("the counters of %s were merged; for a profile of one of them, name that binary or its counter files", job.Brief(slices.Sorted(maps.Keys(names))))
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

// Moves returns the map of the binary if that is an optimized one, and otherwise nil.
func (in *Inputs) Moves() *addrmap.Map { return in.loader.moves }

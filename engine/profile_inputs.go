package engine

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/counters"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/files"
	"github.com/postlink/postlink/engine/internal/index"
)

// input is the content of a file that holds counts.
type input struct {
	// operand is what the user named: the file, or its folder.
	operand, path string
	data          []byte
	// position is the operand's among all of them.
	position int
}

// openInputs tells the binary among the operands from the files that hold counts.
func (j *job) openInputs(operands []string) (im *importing, inputs []input, err error) {
	im = &importing{job: j, guessed: map[index.FuncID]uint64{}}
	for position, operand := range operands {
		paths, err := filesOf(operand)
		if err != nil {
			return nil, nil, err
		}
		for _, path := range paths {
			data, err := j.content(path)
			switch {
			case err != nil:
			case index.Is(data):
				err = fmt.Errorf("%s: is an index, which holds no counts; give it with --index", path)
			case !elffile.Is(data):
				inputs = append(inputs, input{operand, path, data, position})
			case im.binary != nil:
				err = fmt.Errorf("%s: is a second binary; make a profile for each, and merge those", path)
			default:
				err = im.loadRecorded(path)
			}
			if err != nil {
				return nil, nil, err
			}
		}
	}
	if len(inputs) == 0 && im.binary != nil {
		return nil, nil, fmt.Errorf("%s: is a binary, and holds no counts; name a profile or counters too", im.binary.Path)
	}
	return im, im.withoutOtherBinaries(inputs), j.stage("profile")
}

// withoutOtherBinaries picks the binary's counters from a folder that it shared with
// its libraries, whose functions may have the same names.
func (im *importing) withoutOtherBinaries(inputs []input) []input {
	var names []string
	for _, in := range inputs {
		if in.path != in.operand {
			names = append(names, counters.BinaryOf(in.path))
		}
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) < 2 {
		return inputs
	}
	if im.binary == nil || !slices.Contains(names, filepath.Base(im.binary.Path)) {
		im.warn("the counters of %s were merged; for a profile of one of them, name that binary or its counter files", strings.Join(names, ", "))
		return inputs
	}
	return slices.DeleteFunc(inputs, func(in input) bool {
		return in.path != in.operand && counters.BinaryOf(in.path) != filepath.Base(im.binary.Path)
	})
}

// filesOf returns an operand, or the counter files in it.
func filesOf(operand string) ([]string, error) {
	if info, err := os.Stat(operand); err != nil || !info.IsDir() {
		return []string{operand}, nil
	}
	paths, err := counters.List(operand)
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s: holds no counter files; run the instrumented program with POSTLINK_COUNTERS set to this folder", operand)
	}
	return paths, err
}

// content maps a file, or reads a pipe to its end.
func (j *job) content(path string) (data []byte, err error) {
	if path == "-" {
		if err := j.readsFrom(os.Stdin); err != nil {
			return nil, err
		}
		data, err = io.ReadAll(os.Stdin)
	} else if info, _ := os.Stat(path); info != nil && info.Mode()&os.ModeNamedPipe != 0 {
		data, err = os.ReadFile(path)
	} else {
		m, err := j.mapFile(path)
		if err != nil {
			return nil, err
		}
		return m.Data, nil
	}
	if err != nil {
		return nil, files.Error(path, err)
	}
	return data, nil
}

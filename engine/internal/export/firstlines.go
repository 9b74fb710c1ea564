package export

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/profile/ingest/sourcelines"
)

// firstLine is a scope for which DWARF does not give the line of the function's name, with the earliest line of its code.
// The compiler counts from the name, so a wrong guess gives each line the count of another.
type firstLine struct {
	scope *sourcelines.Scope
	file  string
	line  int64
}

func (f *firstLine) notAfter(at sourcelines.Position) {
	if at.Line != 0 && (f.line == 0 || at.File == f.file && at.Line < f.line) {
		f.file, f.line = at.File, at.Line
	}
}

// findFirstLines looks for the functions' names in their source files. Where it finds none, the earliest line of code stands.
func findFirstLines(j *job.Job, missing []firstLine) error {
	byFile := map[string][]firstLine{}
	for _, f := range missing {
		byFile[f.file] = append(byFile[f.file], f)
	}
	for _, path := range slices.Sorted(maps.Keys(byFile)) {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || path == "-" {
			continue
		}
		err := j.Borrow(path, func([]byte) bool { return false }, func(text []byte) error {
			lines := bytes.Split(text, []byte("\n"))
			for _, f := range byFile[path] {
				f.scope.FirstLine = lineOfName(lines, identifier(f.scope.Name), f.line)
			}
			return nil
		})
		if errors.Is(err, files.ErrIsInput) {
			return err
		}
	}
	return nil
}

// identifier returns the word that names a function where it is defined.
func identifier(name string) string {
	const longestBits = 16
	name = demangle.Filter(name, demangle.NoParams, demangle.NoTemplateParams, demangle.MaxLength(longestBits))
	if end := strings.IndexAny(name, "<[."); end >= 0 {
		name = name[:end]
	}
	return name[strings.LastIndexByte(name, ':')+1:]
}

// lineOfName returns the nearest line at or before from that defines the name, or else from. Lines count from 1.
func lineOfName(lines [][]byte, name string, from int64) int64 {
	const farthest = 100
	for n := from; n > max(from-farthest, 0) && n <= int64(len(lines)) && name != ""; n-- {
		if defines(lines[n-1], name) {
			return n
		}
		if n < from && bytes.HasPrefix(lines[n-1], []byte("}")) {
			break
		}
	}
	return from
}

// defines reports whether a line has the name before a list of parameters, and not as a member of some object.
func defines(line []byte, name string) bool {
	// Generated code may have all its functions on one line.
	const widest = 500
	for line = line[:min(len(line), widest)]; ; {
		before, after, found := bytes.Cut(line, []byte(name))
		if !found {
			return false
		}
		startsWord := len(before) == 0 || bytes.IndexByte([]byte(" \t*&:"), before[len(before)-1]) >= 0
		if rest := bytes.TrimLeft(after, " \t\r"); startsWord && (len(rest) == 0 || rest[0] == '(' || rest[0] == '<') {
			return true
		}
		line = after
	}
}

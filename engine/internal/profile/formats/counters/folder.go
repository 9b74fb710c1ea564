package counters

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/internal/paths"
)

// list returns the paths in dir that end as those of counter files do, and the others, both sorted.
func list(dir string) (named, others []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, nil, files.Error(dir, err)
	}
	for _, entry := range entries {
		switch path := paths.Join(dir, entry.Name()); {
		case entry.IsDir():
		case strings.HasSuffix(path, extension):
			named = append(named, path)
		default:
			others = append(others, path)
		}
	}
	return named, others, nil
}

// Find returns the paths of the counter files in dir. A file with another ending may be one that was
// renamed, or one that a program is still making. So it is taken only if it is whole, has counts,
// and is not a second name of one that is taken already.
func Find(dir string) ([]string, error) {
	found, others, err := list(dir)
	taken := map[files.ID]bool{}
	isNew := func(path string) bool {
		info, err := os.Stat(path)
		if err != nil || taken[files.IDOf(info)] {
			return false
		}
		taken[files.IDOf(info)] = true
		return true
	}
	for _, path := range found {
		isNew(path)
	}
	for _, path := range others {
		if isNew(path) && hasCounts(path) {
			found = append(found, path)
		}
	}
	return found, err
}

func hasCounts(path string) bool {
	if head, err := files.Head(path); err != nil || !Is(head) {
		return false
	}
	data, _ := os.ReadFile(path) // what is missing does not parse
	f, err := Parse(data)
	return err == nil && slices.ContainsFunc(f.words[f.controlWords*WordSize:], func(b byte) bool { return b != 0 })
}

// Reset zeroes the files in dir that end in ".counters", which programs may be counting in.
// Renamed ones are left alone. If one fails, the others are still reset.
func Reset(dir string) error {
	named, _, err := list(dir)
	if err != nil {
		return err
	}
	if len(named) == 0 {
		return fmt.Errorf("%s: no counter files here; name the folder that the instrumented program writes to, once it has started", dir)
	}
	var failures []error
	for _, path := range named {
		if err := resetFile(path); err != nil {
			failures = append(failures, err)
		}
	}
	const shown = 5
	if len(failures) > shown {
		failures = append(failures[:shown], fmt.Errorf("%s: %d more of its files could not be reset", dir, len(failures)-shown))
	}
	return errors.Join(failures...)
}

func resetFile(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // nothing is written through it
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return fmt.Errorf("%s: %w", path, damaged("it is empty"))
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	parsed, err := Parse(data)
	if err != nil {
		return errors.Join(fmt.Errorf("%s: %w", path, err), unix.Munmap(data))
	}
	parsed.clear()
	return unix.Munmap(data)
}

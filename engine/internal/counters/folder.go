package counters

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// List returns the paths of the counter files in dir, sorted. A file that is
// still being made has another ending, and is left out.
func List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		if !entry.IsDir() && strings.HasSuffix(entry.Name(), extension) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, nil
}

// BinaryOf returns the name of the binary that a listed file is named after.
func BinaryOf(path string) string {
	name := strings.TrimSuffix(filepath.Base(path), extension)
	return strings.TrimSuffix(name, filepath.Ext(name))
}

// Reset zeroes every counter file in dir, also under programs that are running.
// A file that can't be reset does not keep the others from it.
func Reset(dir string) error {
	paths, err := List(dir)
	if err != nil {
		return err
	}
	if len(paths) == 0 {
		return fmt.Errorf("%s: no counter files here; name the folder that the instrumented program writes to, once it has started", dir)
	}
	var failures []error
	for _, path := range paths {
		failures = append(failures, resetFile(path))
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
	// Whole words, since a write of bytes could interleave with a carry. Slots
	// are freed too, or the warm-up's targets would keep the real ones out.
	words := unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(&parsed.words[0])), len(parsed.words)/wordSize)
	for i := range words {
		if words[i].Load() != 0 {
			words[i].Store(0)
		}
	}
	return unix.Munmap(data)
}

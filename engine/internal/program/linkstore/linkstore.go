// Package linkstore keeps the unstripped links of programs that postlink-cc stripped.
//
// A build that links with -s has no symbols or relocations left to optimize with. So postlink-cc links without it,
// keeps that file here, and gives the build a stripped copy.
//
// A link is found by the content of the stripped program. So any copy of that leads to it, a changed one never does,
// and the program holds no path. Unlike a cache's entries, a link can't be made again from what is at hand, so the
// store is apart from the cache.
package linkstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/elffile"
)

const (
	folderVariable = "POSTLINK_UNSTRIPPED_DIR"
	limitVariable  = "POSTLINK_UNSTRIPPED_SIZE"
	defaultMiB     = 4096
	// leastCharge is the size that even a small link counts for. That limits the number of files, so the folder is
	// quick to list.
	leastCharge = 1 << 20

	unfinishedPrefix = "unfinished-link-"
	abandonedAfter   = time.Hour
)

// entryName is link-SIZE-CONTENT-PATH, all of the stripped program. The folder may hold other files.
var entryName = regexp.MustCompile(`^link-[0-9]+-[0-9a-f]{32}-[0-9a-f]{16}$`)

// Limit returns the store's size in bytes. With 0, no link is to be kept.
func Limit() (int64, error) {
	size := cmp.Or(os.Getenv(limitVariable), strconv.Itoa(defaultMiB))
	mebibytes, err := strconv.ParseUint(size, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%s is %q; set it to a whole number of MiB", limitVariable, size)
	}
	return int64(mebibytes) << 20, nil
}

// folders returns the places of the store, the best first.
func folders() []string {
	if folder := os.Getenv(folderVariable); folder != "" {
		return []string{folder}
	}
	var list []string
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		list = append(list, filepath.Join(state, "postlink"))
	} else if _, err := os.Stat(os.Getenv("HOME")); err == nil {
		list = append(list, filepath.Join(os.Getenv("HOME"), ".local", "state", "postlink"))
	}
	// Builds in containers often have no home to write to.
	return append(list, filepath.Join(os.TempDir(), "postlink-links-"+strconv.Itoa(os.Getuid())))
}

// isTrusted rejects a folder that another user made under our name, since code from its links ends up in our output.
func isTrusted(folder string) bool {
	info, err := os.Lstat(folder)
	return err == nil && (os.Getenv(folderVariable) != "" || int(info.Sys().(*syscall.Stat_t).Uid) == os.Getuid())
}

func sizePrefix(stripped []byte) string { return fmt.Sprintf("link-%d-", len(stripped)) }

func contentPrefix(stripped []byte) string {
	hash, rest := xxh3.New(), stripped
	// The go command fills in this note after the link.
	if file, err := elffile.Parse(stripped); err == nil {
		if note := file.Section(".note.go.buildid"); note != nil && note.Data != nil {
			_, _ = hash.Write(stripped[:note.Off])
			rest = stripped[note.Off+note.Size:]
		}
	}
	_, _ = hash.Write(rest)
	return fmt.Sprintf("%s%x-", sizePrefix(stripped), hash.Sum128().Bytes())
}

// pathSuffix tells apart programs that differ only in what was stripped, such as a function's name.
func pathSuffix(path string) string {
	path, _ = filepath.Abs(path)
	return fmt.Sprintf("%016x", xxh3.HashString(path))
}

// Add keeps the joined parts as the link of a stripped program, which will be at path. It then
// evicts the oldest links until the rest fit the limit. The newest always stays.
func Add(path string, stripped []byte, link [][]byte, limit int64) (err error) {
	name := contentPrefix(stripped) + pathSuffix(path)
	for _, folder := range folders() {
		if err = write(folder, name, link); err == nil {
			trim(folder, name, limit)
			return nil
		}
		err = fmt.Errorf("%w; set %s to a folder that can be written", files.Error(folder, err), folderVariable)
	}
	return err
}

func write(folder, name string, parts [][]byte) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	if !isTrusted(folder) {
		return errors.New("is another user's")
	}
	file, err := os.CreateTemp(folder, unfinishedPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	err = file.Chmod(0o644)
	for _, part := range parts {
		if err == nil {
			_, err = file.Write(part)
		}
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(folder, name))
}

func trim(folder, newest string, limit int64) {
	var used int64
	for _, entry := range list(folder, "") {
		name := entry.Name()
		if entryName.MatchString(name) {
			if used += max(entry.Size(), leastCharge); used <= limit || name == newest {
				continue
			}
		} else if !strings.HasPrefix(name, unfinishedPrefix) || time.Since(entry.ModTime()) < abandonedAfter {
			continue
		}
		_ = os.Remove(filepath.Join(folder, name))
	}
}

// list returns the files whose names start with prefix, the newest first.
func list(folder, prefix string) (infos []fs.FileInfo) {
	entries, _ := os.ReadDir(folder) // A folder that can't be read holds nothing.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			if info, err := entry.Info(); err == nil {
				infos = append(infos, info)
			}
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return infos
}

// Find returns the link of the stripped program at path, or "" if there is none.
func Find(path string, stripped []byte) string {
	for _, folder := range folders() {
		// Most programs are not in the store, and their size shows that without reading them.
		entries := list(folder, sizePrefix(stripped))
		if len(entries) == 0 || !isTrusted(folder) {
			continue
		}
		prefix := contentPrefix(stripped)
		for _, want := range []string{prefix + pathSuffix(path), prefix} {
			if i := slices.IndexFunc(entries, func(entry fs.FileInfo) bool { return strings.HasPrefix(entry.Name(), want) }); i >= 0 {
				return filepath.Join(folder, entries[i].Name())
			}
		}
	}
	return ""
}

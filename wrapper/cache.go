package wrapper

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
)

// A cache keeps files that can be made again. An entry is named KEY-DIGEST after its key and its
// content, and appears by rename, so parallel links need no lock and damage shows on reading.
type cache struct {
	folder string
	limit  int64 // bytes
}

const (
	unfinishedPrefix = "postlink-unfinished-"
	abandonedAfter   = time.Hour
	touchedAfter     = 10 * time.Minute
)

// entryName guards eviction: the folder is the user's choice and may hold other files.
var entryName = regexp.MustCompile(`^(index|profile|orders|memo)-[0-9a-f]{32}-[0-9a-f]{32}$`)

// get returns the path of the entry of that kind for key, and calls write to make it if it is
// missing or damaged. Another link may evict the entry at any time.
func (c *cache) get(kind, key string, write func(path string) error) (string, error) {
	if path := c.find(kind, key); path != "" {
		return path, nil
	}
	return c.put(kind, key, write)
}

func entryPrefix(kind, key string) string {
	return fmt.Sprintf("%s-%x-", kind, xxh3.HashString128(key).Bytes())
}

// find returns the path of a whole entry, or "".
func (c *cache) find(kind, key string) string {
	prefix := entryPrefix(kind, key)
	for _, entry := range c.list() {
		want, ok := strings.CutPrefix(entry.Name(), prefix)
		if !ok {
			continue
		}
		path := filepath.Join(c.folder, entry.Name())
		if got, err := digest(path); err == nil && got == want {
			// To a link that has the entry mapped, a new time stamp looks like a change.
			if time.Since(entry.ModTime()) > touchedAfter {
				_ = os.Chtimes(path, time.Time{}, time.Now())
			}
			return path
		}
		remove(path)
	}
	return ""
}

// put adds an entry, and returns its path.
func (c *cache) put(kind, key string, write func(path string) error) (string, error) {
	if err := os.MkdirAll(c.folder, 0o777); err != nil {
		return "", err
	}
	folder, err := os.MkdirTemp(c.folder, unfinishedPrefix)
	if err != nil {
		return "", err
	}
	defer remove(folder)
	fresh := filepath.Join(folder, kind)
	if err := write(fresh); err != nil {
		return "", err
	}
	sum, err := digest(fresh)
	if err != nil {
		return "", err
	}
	path := filepath.Join(c.folder, entryPrefix(kind, key)+sum)
	return path, os.Rename(fresh, path)
}

// trim evicts the entries used longest ago until the rest fit, and what killed links left behind.
func (c *cache) trim() {
	entries := c.list()
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var used int64
	for _, entry := range entries {
		path := filepath.Join(c.folder, entry.Name())
		switch {
		case entryName.MatchString(entry.Name()):
			if used+entry.Size() > c.limit {
				remove(path)
			} else {
				used += entry.Size()
			}
		case strings.HasPrefix(entry.Name(), unfinishedPrefix) && time.Since(entry.ModTime()) > abandonedAfter:
			remove(path)
		}
	}
}

func (c *cache) list() []fs.FileInfo {
	entries, _ := os.ReadDir(c.folder) // A folder that can't be read is an empty cache.
	var infos []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	return infos
}

func digest(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	hash := xxh3.New()
	if _, err := io.Copy(hash, file); err != nil {
		return "", err
	}
	return fmt.Sprintf("%x", hash.Sum128().Bytes()), nil
}

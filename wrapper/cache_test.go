package wrapper

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestTrimEvictsOnlyItsOwnOldestEntries(t *testing.T) {
	c := &cache{folder: t.TempDir(), limit: 250}
	write := func(path string) error { return os.WriteFile(path, make([]byte, 100), 0o666) }
	age := func(path string, hours int) string {
		if err := os.Chtimes(path, time.Time{}, time.Now().Add(time.Duration(-hours)*time.Hour)); err != nil {
			t.Fatal(err)
		}
		return path
	}
	entry := func(key string) string {
		path, err := c.get("index", key, write)
		if err != nil {
			t.Fatal(err)
		}
		return path
	}
	other := func(name string) string {
		path := filepath.Join(c.folder, name)
		if err := write(path); err != nil {
			t.Fatal(err)
		}
		return path
	}
	kept := map[string]bool{
		age(entry("used again"), 9):           true,
		age(entry("old"), 8):                  false,
		age(entry("new"), 7):                  true,
		age(other("notes.txt"), 99):           true,
		age(other(unfinishedPrefix+"old"), 2): false,
		other(unfinishedPrefix + "running"):   true,
	}
	entry("used again")
	c.trim()
	for path, want := range kept {
		if got := isRegularFile(path); got != want {
			t.Errorf("%s: kept is %v", filepath.Base(path), got)
		}
	}
}

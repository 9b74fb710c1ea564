package training

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const original, instrumented = "the original", "an instrumented copy"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks that err mentions want, or is nil if that is empty.
func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %q", err, want)
	}
}

// folder holds a read-only program "app" with an old time stamp.
type folder struct {
	*testing.T
	dir, app string
	built    time.Time
	warnings string
}

func newFolder(t *testing.T, content string) *folder {
	f := &folder{T: t, dir: t.TempDir(), built: time.Unix(1e9, 123456789)}
	f.app = filepath.Join(f.dir, "app")
	check(t, os.WriteFile(f.app, []byte(content), 0o555))
	check(t, os.Chtimes(f.app, f.built, f.built))
	return f
}

func (f *folder) claim() *Swap {
	f.Helper()
	s, err := Claim(f.app, func(warning string) { f.warnings += warning + "\n" })
	check(f.T, err)
	return s
}

func (f *folder) install(content string) *Swap {
	f.Helper()
	s := f.claim()
	check(f.T, s.Install([]byte(content)))
	return s
}

func (f *folder) shell(script string) {
	f.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = f.dir
	check(f.T, cmd.Run())
}

// holds checks the content of the one file that matches pattern, and returns its attributes.
func (f *folder) holds(pattern, want string) os.FileInfo {
	f.Helper()
	paths, _ := filepath.Glob(filepath.Join(f.dir, pattern))
	if len(paths) != 1 {
		f.Fatalf("%s matches %v", pattern, paths)
	}
	if got, _ := os.ReadFile(paths[0]); string(got) != want {
		f.Errorf("%s holds %.40q, want %.40q", pattern, got, want)
	}
	info, err := os.Stat(paths[0])
	check(f.T, err)
	return info
}

func (f *folder) holdsAsBuilt(pattern, want string) {
	f.Helper()
	if info := f.holds(pattern, want); info.Mode() != 0o555 || !info.ModTime().Equal(f.built) {
		f.Errorf("%s has mode %v and time %v", pattern, info.Mode(), info.ModTime())
	}
}

func (f *folder) hasFiles(n int) {
	f.Helper()
	if entries, _ := os.ReadDir(f.dir); len(entries) != n {
		f.Errorf("the folder holds %v, want %d files", entries, n)
	}
}

func TestSwapKeepsLinksModeAndTime(t *testing.T) {
	f := newFolder(t, original)
	f.shell("ln app hard; ln -s app soft")
	f.app = filepath.Join(f.dir, "soft")
	s := f.install(instrumented)
	f.holdsAsBuilt("hard", instrumented)
	for _, name := range []string{"app", "hard"} {
		_, err := Claim(filepath.Join(f.dir, name), nil)
		wantError(t, err, "another training")
	}
	check(t, s.Release())
	f.holdsAsBuilt("hard", original)
	f.hasFiles(3)
}

func TestNextClaimUndoesAKillAtAnyPoint(t *testing.T) {
	for _, written := range []int{0, 5, len(original) + 1, len(instrumented)} {
		for _, content := range []string{
			instrumented[:written] + original[min(written, len(original)):],
			original[:min(written, len(original))] + instrumented[min(written, len(original)):],
		} {
			f := newFolder(t, original)
			f.install(instrumented).unlock()
			check(t, os.Chmod(f.app, 0o755))
			check(t, os.WriteFile(f.app, []byte(content), 0))
			s := f.claim()
			f.holdsAsBuilt("app", original)
			check(t, s.Install([]byte(instrumented)))
			check(t, s.Release())
			f.holdsAsBuilt("app", original)
			f.hasFiles(1)
		}
	}
}

func TestJournalVersion1(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1.journal")
	check(t, err)
	f := newFolder(t, instrumented)
	f.shell("touch app; chmod 700 app")
	check(t, os.WriteFile(journalPath(f.app), stored, 0o600))
	check(t, f.claim().Release())
	f.holdsAsBuilt("app", original)

	for size := range stored {
		if _, err := parseJournal(stored[:size]); !errors.Is(err, errUnfinished) {
			t.Errorf("cut at %d: %v", size, err)
		}
	}
	stored[len(stored)-10]++
	check(t, os.WriteFile(journalPath(f.app), stored, 0o600))
	_, err = Claim(f.app, nil)
	wantError(t, err, "is damaged")
	f.holds(".app.postlink-swap", string(stored))
}

func TestWhatTheCommandWroteStays(t *testing.T) {
	for _, script := range []string{"chmod u+w app; printf rebuilt >app", "rm -f app; printf rebuilt >app", "rm -rf \"$PWD\"; mkdir \"$PWD\"; printf rebuilt >\"$PWD/app\""} {
		for _, killed := range []bool{false, true} {
			if killed && strings.Contains(script, "-rf") {
				continue // which removes the journal too
			}
			f := newFolder(t, original)
			s := f.install(instrumented)
			f.shell(script)
			if killed {
				s.unlock()
				s = f.claim()
			}
			check(t, s.Release())
			f.holds("app", "rebuilt")
			f.holdsAsBuilt("app.*.original", original)
			f.hasFiles(2)
			if !strings.Contains(f.warnings, "was rebuilt") {
				t.Errorf("warnings are %q", f.warnings)
			}
		}
	}
}

func TestOriginalKeepsItsOwner(t *testing.T) {
	// Root can give a file to anyone, and other users to any of their groups.
	owner, group := 1234, 5678
	if os.Getuid() != 0 {
		groups, err := os.Getgroups()
		check(t, err)
		owner, group = os.Getuid(), slices.Max(append(groups, os.Getgid()))
	}
	f := newFolder(t, original)
	check(t, os.Chown(f.app, owner, group))
	s := f.install(instrumented)
	f.shell("cp app copy; mv -f copy app")
	check(t, s.Release())
	f.holdsAsBuilt("app", original)
	var stat unix.Stat_t
	check(t, unix.Stat(f.app, &stat))
	if int(stat.Uid) != owner || int(stat.Gid) != group {
		t.Errorf("it belongs to %d:%d, want %d:%d", stat.Uid, stat.Gid, owner, group)
	}
}

func TestRelinkLeavesNoInstrumentedLink(t *testing.T) {
	f := newFolder(t, original)
	f.shell("ln app hard")
	s := f.install(instrumented)
	f.shell("rm -f app; printf 'the original' >app")
	_, err := Claim(f.app, nil)
	wantError(t, err, "another training")
	check(t, s.Release())
	f.holdsAsBuilt("hard", original)
	f.hasFiles(2)
}

func TestFileInUse(t *testing.T) {
	sleep, err := os.ReadFile("/bin/sleep")
	check(t, err)
	grown := string(sleep) + "more"
	start := func(f *folder) (stop func()) {
		cmd := &exec.Cmd{Path: f.app, Args: []string{"sleep", "60"}}
		check(f.T, cmd.Start())
		return func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	}
	t.Run("a library, before", func(t *testing.T) {
		t.Parallel() // the others fork, and so run first
		f := newFolder(t, original)
		s := f.claim()
		mapped, err := unix.Mmap(int(s.file.Fd()), 0, 1, unix.PROT_READ, unix.MAP_PRIVATE)
		check(t, err)
		wantError(t, s.Install([]byte(instrumented)), "is in use by process")
		check(t, errors.Join(s.Release(), unix.Munmap(mapped)))
		f.holdsAsBuilt("app", original)
		f.hasFiles(1)
	})
	t.Run("a program, after", func(t *testing.T) {
		f := newFolder(t, string(sleep))
		s := f.install(grown)
		defer start(f)()
		check(t, s.Release())
		f.holdsAsBuilt("app", string(sleep))
		f.hasFiles(1)
	})
	t.Run("a program with two names, after", func(t *testing.T) {
		f := newFolder(t, string(sleep))
		f.shell("ln app hard")
		s := f.install(grown)
		stop := start(f)
		wantError(t, s.Release(), "The original is safe")
		stop()
		check(t, f.claim().Release())
		f.holdsAsBuilt("hard", string(sleep))
		f.hasFiles(2)
	})
}

func FuzzParseJournal(f *testing.F) {
	stored, err := os.ReadFile("testdata/v1.journal")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(stored)
	f.Fuzz(func(t *testing.T, data []byte) {
		if j, err := parseJournal(data); err == nil && !bytes.Contains(data, slices.Concat(j.original, j.instrumented)) {
			t.Error("the contents are not the journal's")
		}
	})
}

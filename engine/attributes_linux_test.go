package engine_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postlink/postlink/engine"
)

const stranger = 1234

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectOwnership(t *testing.T, path string, user, group int, mode uint32) {
	t.Helper()
	var stat unix.Stat_t
	check(t, unix.Stat(path, &stat))
	if got, want := fmt.Sprintf("%d:%d %o", stat.Uid, stat.Gid, stat.Mode&0o7777), fmt.Sprintf("%d:%d %o", user, group, mode); got != want {
		t.Errorf("%s has %s, want %s", filepath.Base(path), got, want)
	}
}

// setIDSample builds a set-ID program. Under root it is a stranger's; other users can't give files away.
func setIDSample(t *testing.T) (app string, user, group int) {
	app, user, group = buildSample(t), os.Geteuid(), os.Getegid()
	if user == 0 {
		user, group = stranger, stranger
	}
	check(t, os.Chown(app, user, group))
	check(t, unix.Chmod(app, 0o6755))
	return app, user, group
}

func TestInPlaceKeepsAttributes(t *testing.T) {
	app, user, group := setIDSample(t)
	// Entries are a tag, the rights and an ID: the owner, one more user, the group, the mask and others.
	list := must(binary.Append(nil, binary.LittleEndian, []uint32{2, 1 | 7<<16, 0, 2 | 5<<16, 77, 4 | 5<<16, 0, 0x10 | 5<<16, 0, 0x20 | 5<<16, 0}))
	bindService := must(binary.Append(nil, binary.LittleEndian, []uint32{2 << 24, 1 << unix.CAP_NET_BIND_SERVICE, 0, 0, 0}))
	read := func(name string) string {
		value := make([]byte, 256)
		size, _ := unix.Getxattr(app, name, value)
		return string(value[:max(size, 0)])
	}
	before := map[string]string{}
	for name, value := range map[string][]byte{"user.origin": []byte("built here"), "system.posix_acl_access": list, "security.capability": bindService} {
		// Which of them can be set depends on the user and the file system.
		if err := unix.Setxattr(app, name, value, 0); err != nil {
			t.Logf("%s: %v", name, err)
		}
		before[name] = read(name)
	}
	report := must(engine.Optimize(t.Context(), engine.OptimizeOptions{Binary: app, Output: app, Shuffle: 1}))
	if len(report.Warnings) > 0 {
		t.Error(report.Warnings)
	}
	expectOwnership(t, app, user, group, 0o6755)
	for name, want := range before {
		if got := read(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestCopiesAreSetIDOnlyForTheSameOwner(t *testing.T) {
	app, user, _ := setIDSample(t)
	mode := uint32(0o755)
	if user == os.Geteuid() {
		mode = 0o6755
	}
	must(engine.Optimize(t.Context(), engine.OptimizeOptions{Binary: app, Output: app + ".fast", Shuffle: 1}))
	check(t, engine.Instrument(t.Context(), engine.InstrumentOptions{Binary: app, Output: app + ".counting"}))
	check(t, engine.Train(t.Context(), engine.TrainOptions{Binary: app, Output: app + ".profile", Command: []string{"sh", "-c", `cp -p "$0" "$1" && "$0"`, "{}", app + ".trained"}}))
	for _, ending := range []string{".fast", ".counting", ".trained"} {
		expectOwnership(t, app+ending, os.Geteuid(), os.Getegid(), mode)
	}
}

func TestInPlaceWithoutTheRightToGiveAway(t *testing.T) {
	app, user, group := setIDSample(t)
	// The thread that writes the output loses root's rights over owners, and ends with the test.
	runtime.LockOSThread()
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	check(t, unix.Capget(&header, &sets[0]))
	sets[0].Effective &^= 1<<unix.CAP_CHOWN | 1<<unix.CAP_FSETID
	check(t, unix.Capset(&header, &sets[0]))
	options := engine.OptimizeOptions{Binary: app, Output: app, Shuffle: 1, ReportFile: app + ".json"}
	warnings := strings.Join(must(engine.Optimize(t.Context(), options)).Warnings, "\n")
	if user == os.Geteuid() {
		expectOwnership(t, app, user, group, 0o6755)
		return
	}
	expectOwnership(t, app, os.Geteuid(), os.Getegid(), 0o755)
	if !strings.Contains(warnings, "lost its group, owner, set-ID bits") {
		t.Errorf("warnings: %q", warnings)
	}
	if report := string(must(os.ReadFile(options.ReportFile))); !strings.Contains(report, "lost its group, owner, set-ID bits") {
		t.Errorf("the report file lacks the warning: %s", report)
	}
}

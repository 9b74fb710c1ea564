package rules_test

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// startCache starts nginx as an HTTP cache on loopback, and returns its URL and its files' folder.
func startCache(t *testing.T) (url, folder string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	address := listener.Addr().String()
	listener.Close()

	prefix := t.TempDir()
	config := fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; events {}
		http { access_log off; client_max_body_size 0; client_body_temp_path tmp;
			proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
			server { listen %s; root data; dav_methods PUT; create_full_put_path on; } }`, address)
	if os.Geteuid() == 0 {
		config = "user root; " + config
	}
	if err := os.WriteFile(filepath.Join(prefix, "nginx.conf"), []byte(config), 0o666); err != nil {
		t.Fatal(err)
	}
	server := exec.Command("/usr/sbin/nginx", "-p", prefix, "-c", "nginx.conf", "-e", "error.log")
	server.Stderr = os.Stderr
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	for range 300 {
		if connection, err := net.Dial("tcp", address); err == nil {
			connection.Close()
			return "http://" + address, filepath.Join(prefix, "data")
		}
		time.Sleep(100 * time.Millisecond)
	}
	t.Fatal("nginx does not answer")
	return "", ""
}

// inRules returns the matches of a pattern in the rules' source, sorted and each once.
func inRules(pattern string) (found []string) {
	for _, path := range must(filepath.Glob("private/*.bzl")) {
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(must(os.ReadFile(path)), -1) {
			found = append(found, string(match[1]))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// No log or query of Bazel's shows an estimate.
func TestEveryActionHasAnEstimate(t *testing.T) {
	calls := inRules(`(?s)(actions\.run(?:_shell)?\(.*?\n +\)\n)`)
	if len(calls) == 0 {
		t.Fatal("the rules run nothing")
	}
	for _, call := range calls {
		if !strings.Contains(call, "resource_set = ") {
			t.Errorf("no resource_set in\n%s", call)
		}
	}
}

// remoteTargets must need an action of every mnemonic.
var remoteTargets = []string{
	"//app:fast", "//app:fast.stripped", "//app:release", "//app:merged", "//app:mold", "//elsewhere:deep/dynamic", "//tested:unit_fast",
	"//fed:plain_order",
}

// likeRemoteExecution returns flags under which an action sees only its inputs and the system's
// programs, and an output stays in the cache until an action needs it.
func likeRemoteExecution(url string) []string {
	flags := []string{"--remote_cache=" + url, "--remote_download_minimal", "--experimental_use_hermetic_linux_sandbox", "--spawn_strategy=linux-sandbox"}
	// The loader needs /proc for $ORIGIN, in any test that is linked dynamically.
	for _, folder := range []string{"/bin", "/lib", "/lib64", "/proc", "/usr"} {
		flags = append(flags, "--sandbox_add_mount_pair="+folder)
	}
	return flags
}

func (w workspace) with(flags ...string) workspace {
	w.flags = slices.Concat(w.flags, flags)
	return w
}

func (w workspace) wantRunner(log spawns, want string) {
	w.t.Helper()
	if len(log) == 0 {
		w.t.Errorf("no action has the runner %q", want)
	}
	for _, s := range log {
		if s.Runner != want {
			w.t.Errorf("%s for %s: runner %q, want %q", s.Mnemonic, s.TargetLabel, s.Runner, want)
		}
	}
}

func testRemoteCache(first workspace) {
	t := first.t
	url, stored := startCache(t)
	second := newFeatures(t)
	run(t, first.dir, "cp", "-r", "app", "elsewhere", "tested", "tools", second.dir)
	remote := append(likeRemoteExecution(url), "-c", "opt", "--config=hook", "--fission=yes")
	mnemonics := inRules(`mnemonic = "(\w+)"`)

	first.bazel("clean")
	ran := first.with(remote...).build(remoteTargets...)
	first.wantRunner(ran, "linux-sandbox")
	for _, mnemonic := range mnemonics {
		if len(ran.only(mnemonic)) == 0 {
			t.Fatalf("no %s ran; add a target that needs one to remoteTargets", mnemonic)
		}
	}

	minimal := second.with(remote...)
	cached := minimal.build(remoteTargets...)
	second.wantRunner(cached, "remote cache hit")
	if len(cached) != len(ran) {
		t.Errorf("%d actions came from the cache, and %d ran", len(cached), len(ran))
	}
	if _, err := os.Stat(second.path("bazel-bin/app/fast")); err == nil {
		t.Error("app/fast was downloaded")
	}

	// Every output of every action is in the cache. Temporary folders are named after the test.
	if err := filepath.WalkDir(stored, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(first.read(path), filepath.Dir(filepath.Dir(first.outputBase))) {
			t.Errorf("the cache entry %s holds an absolute path", entry.Name())
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}

	// What is run fetches all that it needs.
	second.wantText(minimal.bazel("run", "//app:fast"), appOutput)
	second.wantText(minimal.bazel("run", "//elsewhere:deep/dynamic"), "library=", "plugin=")
	second.wantLoadsOptimized(minimal.bazel("run", "//shipped:fast"), "outer", "inner", "plugin", "helper")
	second.wantText(minimal.bazel("run", "//app:update"), "app/stored/app.profile")
	minimal.bazel("test", "//app:fresh", "//tested:gate", "//tested:libraries_gate", "//tested:libraries_fresh")

	// So does each kind of action, when the cache has all its inputs. It makes the same bytes as in the other checkout.
	for _, mnemonic := range mnemonics {
		second.bazel("clean")
		log := minimal.build(append([]string{"--modify_execution_info=" + mnemonic + "=+no-remote-cache"}, remoteTargets...)...)
		second.wantRunner(log.only(mnemonic), "linux-sandbox")
		if mnemonic != "PostlinkTrain" {
			second.wantSameOutputs(log.only(mnemonic), ran.only(mnemonic))
		}
	}
}

func (w workspace) wantSameOutputs(got, want spawns) {
	w.t.Helper()
	hashes := map[string]string{}
	for _, s := range want {
		for _, output := range s.Outputs {
			hashes[output.Path] = output.Digest.Hash
		}
	}
	for _, s := range got {
		if len(s.Outputs) == 0 {
			w.t.Errorf("%s for %s has no outputs", s.Mnemonic, s.TargetLabel)
		}
		for _, output := range s.Outputs {
			if output.Digest.Hash != hashes[output.Path] {
				w.t.Errorf("%s differs between two checkouts", output.Path)
			}
		}
	}
}

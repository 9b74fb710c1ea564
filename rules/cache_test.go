package rules_test

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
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

func testRemoteCache(first workspace) {
	t := first.t
	url, stored := startCache(t)
	second := newFeatures(t)
	run(t, first.dir, "cp", "-r", "app", "elsewhere", "tools", second.dir)
	targets := []string{"-c", "opt", "//app:fast", "//app:fast.stripped", "//app:release", "//app:merged", "//elsewhere:deep/dynamic"}

	first.bazel("clean")
	ran := first.build(append(targets, "--remote_cache="+url)...)
	cached := second.build(append(targets, "--remote_cache="+url)...)
	for _, s := range cached {
		if s.Runner != "remote cache hit" {
			t.Errorf("%s for %s: runner %q, want a cache hit", s.Mnemonic, s.TargetLabel, s.Runner)
		}
	}
	if len(cached) != len(ran) || len(cached.only("PostlinkTrain")) == 0 {
		t.Errorf("%d actions came from the cache, and %d ran", len(cached), len(ran))
	}
	second.wantText(run(t, second.dir, "bazel-bin/app/fast"), "work=135")

	// Every output of every action is in the cache. Temporary folders are named after the test.
	if err := filepath.WalkDir(stored, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(first.read(path), filepath.Dir(filepath.Dir(first.outputBase))) {
			t.Errorf("the cache entry %s holds an absolute path", entry.Name())
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}

	// Made anew elsewhere, they are the same bytes.
	second.bazel("clean")
	second.build(targets...)
	for _, name := range []string{"app/release", "app/merged.profile", "app/app.postlink/relinked/app.index", "app/release.postlink/app.report.json", "elsewhere/deep/dynamic"} {
		if first.read("bazel-bin/"+name) != second.read("bazel-bin/"+name) {
			t.Errorf("%s differs between two checkouts", name)
		}
	}
}

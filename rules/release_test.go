package rules_test

import (
	"debug/elf"
	"debug/macho"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.yaml.in/yaml/v4"
)

const (
	version     = "1.2.3-rc1"
	releaseName = "postlink-" + version
)

// A site serves a release on loopback, and notes which archives were asked for.
type site struct {
	url, folder string
	lock        sync.Mutex
	fetched     map[string]bool
}

func newSite(t *testing.T) *site {
	s := &site{folder: filepath.Join(t.TempDir(), "site"), fetched: map[string]bool{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, ok := strings.CutSuffix(r.URL.Path, ".tar.gz"); ok {
			s.lock.Lock()
			s.fetched[strings.Replace(name, "/"+releaseName, "postlink", 1)] = true
			s.lock.Unlock()
		}
		http.FileServer(http.Dir(s.folder)).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// wantFetched checks the archives that were asked for since its last call.
func (s *site) wantFetched(w workspace, want ...string) {
	w.t.Helper()
	s.lock.Lock()
	defer s.lock.Unlock()
	if got := slices.Sorted(maps.Keys(s.fetched)); !slices.Equal(got, want) {
		w.t.Errorf("downloaded %v, want %v", got, want)
	}
	clear(s.fetched)
}

func (s *site) registryFile(name string) string {
	return filepath.Join(s.folder, "registry", "modules", "postlink", name)
}

// unpack returns the folder with the tools for a host.
func (s *site) unpack(t *testing.T, host string) string {
	folder := t.TempDir()
	run(t, folder, "tar", "-xf", filepath.Join(s.folder, releaseName+"-"+host+".tar.gz"), "--strip-components=1")
	return folder
}

// newCheckout commits a copy of the source, whose files and commit have the given date.
func newCheckout(t *testing.T, date string) string {
	source := copySource(t, t.TempDir())
	run(t, source, "sh", "-ec", `echo "the owner's choice" >LICENSE; find . -exec touch -d "$0" {} +; git init -q; git add -A
		git -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit -qm source --date="$0"`, date)
	return source
}

// withoutGo makes Bazel start with no Go on PATH, no Go rules to be had, and only loopback to download from.
func (w workspace) withoutGo() workspace {
	setup := strings.TrimSpace(run(w.t, w.dir, filepath.Join(repository(), "scripts", "bazel-setup")))
	rc, downloader := filepath.Join(w.t.TempDir(), "bazelrc"), filepath.Join(w.t.TempDir(), "downloader")
	w.write(downloader, "allow 127.0.0.1\nblock *\n")
	// Bazel refuses an override of a module that nothing depends on, so those that only Go needs must go too.
	unwanted := regexp.MustCompile(`(?m)^.*(=GO|--disk_cache|downloader_config|/(rules_go|gazelle|bazel_features|package_metadata|rules_shell)).*\n`)
	w.write(rc, unwanted.ReplaceAllString(w.read(setup+"/offline.bazelrc"), "")+
		"common --repository_cache= --experimental_downloader_config="+downloader+"\n")

	// A folder that has gcc too must stay, so a failing go comes first.
	decoy := w.t.TempDir()
	run(w.t, decoy, "ln", "-s", must(exec.LookPath("false")), "go")
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(folder string) bool {
		_, goErr := os.Stat(folder + "/go")
		_, gccErr := os.Stat(folder + "/gcc")
		return goErr == nil && gccErr != nil
	})
	w.launcher = []string{"env", "-u", "GOROOT", "PATH=" + decoy + ":" + strings.Join(path, ":"), setup + "/bin/bazel", "--bazelrc=" + rc}
	return w
}

func TestRelease(t *testing.T) {
	s := newSite(t)
	checkout := newCheckout(t, "2021-02-03T04:05:06")
	run(t, checkout, "scripts/release", version, s.url, s.folder)

	t.Run("reproducible", func(t *testing.T) {
		other, parent := newCheckout(t, "2024-05-06T07:08:09"), t.TempDir()
		run(t, parent, "sh", "-ec", `umask 077; TZ=Asia/Tokyo GOARM64=v9.0 GOFLAGS=-tags=other "$@"`, "sh", other+"/scripts/release", version, s.url+"/", "again")
		run(t, parent, "diff", "-r", "again", s.folder)
	})
	t.Run("refusals", func(t *testing.T) { testReleaseRefusals(t, checkout, s) })
	t.Run("files", func(t *testing.T) { testReleaseFiles(t, s) })
	t.Run("arm64 gives the same bytes", func(t *testing.T) { testSameOnArm(t, s) })

	// The workspace is the archive's example, with nothing else of the archive.
	module := t.TempDir()
	unpack := []string{"tar", "-xf", filepath.Join(s.folder, releaseName+".tar.gz"), "--strip-components=1"}
	run(t, module, append(unpack, releaseName+"/examples/bazel")...)
	w := newWorkspace(t, filepath.Join(module, "examples", "bazel"), "--registry="+s.url+"/registry").withoutGo()
	var archive struct{ URL, Integrity string }
	if err := json.Unmarshal([]byte(w.read(s.registryFile(version+"/source.json"))), &archive); err != nil {
		t.Fatal(err)
	}
	source := fmt.Sprintf("urls = [%q], integrity = %q, strip_prefix = %q", archive.URL, archive.Integrity, releaseName)
	optimizes := func(w workspace, flags ...string) {
		w.t.Helper()
		w.bazel(append([]string{"build", "--config=release", "fast", "release", "primes"}, flags...)...)
		for _, name := range []string{"bazel-bin/fast", "bazel-bin/release", "bazel-bin/primes"} {
			w.wantOptimized(name, true)
			w.wantText(run(w.t, w.dir, name, "1000"), "168\n")
		}
	}

	const dependencies = `bazel_dep(name = "platforms", version = "1.1.0")
bazel_dep(name = "rules_cc", version = "0.1.5")
bazel_dep(name = "postlink", version = "` + version + `")
`
	w.step("from a registry", func(w workspace) {
		w.write("MODULE.bazel", dependencies)
		w.bazel("build", "--config=dev", "fast")
		s.wantFetched(w, "postlink")
		optimizes(w)
		s.wantFetched(w, "postlink-linux-amd64")
		w.wantText(w.bazel("run", "--config=release", "@postlink//cmd/postlink", "--", "--version"), version)
		// Bazel's own word that neither is in the module graph.
		for _, name := range []string{"gazelle", "rules_go"} {
			w.fails("nonexistent module(s): "+name, "build", "--override_module="+name+"="+emptyModule(w, name), "fast")
		}
	})
	w.step("other execution platforms", func(w workspace) { testReleaseHosts(w, s) })
	w.step("archive_override", func(w workspace) {
		w.write("MODULE.bazel", dependencies+`archive_override(module_name = "postlink", `+source+")")
		optimizes(w)
	})
	w.step("WORKSPACE", func(w workspace) {
		w.write("WORKSPACE", regexp.MustCompile(`local_repository\([^)]*\)`).ReplaceAllLiteralString(w.read("WORKSPACE"),
			`load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")`+"\n"+`http_archive(name = "postlink", `+source+")"))
		w.replace("WORKSPACE", "postlink_setup()", "postlink_setup(go_version = None)")
		optimizes(w, "--config=workspace")
		w.wantText(w.bazel("run", "--config=workspace", "--config=release", "@postlink//cmd/postlink", "--", "--version"), version)
	})
	w.step("the registry's presubmit", func(w workspace) {
		run(w.t, module, unpack...)
		testPresubmit(w, s)
	})
}

func emptyModule(w workspace, name string) string {
	folder := w.t.TempDir()
	w.write(folder+"/MODULE.bazel", fmt.Sprintf("module(name = %q)", name))
	return folder
}

func testReleaseRefusals(t *testing.T, checkout string, s *site) {
	out := filepath.Join(t.TempDir(), "out")
	refuses := func(message string, args ...string) {
		t.Helper()
		got, err := exec.Command(checkout+"/scripts/release", args...).CombinedOutput()
		if left := must(os.ReadDir(filepath.Dir(out))); err == nil || !strings.Contains(string(got), message) || len(left) > 0 {
			t.Errorf("%v: got %v and left %v, want a failure with %q\n%s", args, err, left, message, got)
		}
	}
	refuses("usage:", version)
	refuses("is no version", "v1.2.3", s.url, out)
	refuses("the URL must name the folder", version, "downloads/postlink", out)
	refuses("exists already", version, s.url, s.folder)
	run(t, checkout, "touch", "rules/private/forgotten.bzl")
	refuses("forgotten.bzl", version, s.url, out)
}

func testReleaseFiles(t *testing.T, s *site) {
	w := workspace{t: t, dir: s.folder}
	if got := run(t, s.folder, "sha256sum", "--strict", "-c", "SHA256SUMS"); strings.Count(got, ": OK\n") != 5 {
		t.Errorf("want five archives in:\n%s", got)
	}
	packed := run(t, s.folder, "tar", "-xOf", releaseName+".tar.gz", releaseName+"/MODULE.bazel")
	if listed := w.read(s.registryFile(version + "/MODULE.bazel")); listed != packed {
		t.Errorf("the registry has\n%sand the archive\n%s", listed, packed)
	}
	w.wantText(w.read(s.registryFile("metadata.json")), `"homepage"`, `"`+version+`"`, `"`+s.url+`"`)
	w.wantText(run(t, s.folder, "tar", "-tf", releaseName+".tar.gz"), "/LICENSE\n")

	for host, want := range map[string]fmt.Stringer{
		"darwin-amd64": macho.CpuAmd64, "darwin-arm64": macho.CpuArm64, "linux-amd64": elf.EM_X86_64, "linux-arm64": elf.EM_AARCH64,
	} {
		folder := s.unpack(t, host)
		w.wantText(w.read(folder+"/LICENSE"), "choice")
		for _, name := range []string{"postlink", "postlink-cc"} {
			path := filepath.Join(folder, name)
			var got fmt.Stringer
			if strings.HasPrefix(host, "darwin") {
				got = must(macho.NewFile(strings.NewReader(w.read(path)))).Cpu
			} else {
				got = must(elf.NewFile(strings.NewReader(w.read(path)))).Machine
				w.wantSection(path, ".dynamic", false)
			}
			if got != want {
				t.Errorf("%s of %s is for %v", name, host, got)
			}
			if host == "linux-amd64" {
				w.wantText(run(t, folder, path, "--version"), name+" version "+version+"\n")
			}
		}
	}
}

func testSameOnArm(t *testing.T, s *site) {
	run(t, t.TempDir(), "sh", "-ec", `g++ -O2 -g "$0" -Wl,--emit-relocs -o app
		"$1" train app -o app.profile -- {} --selftest
		steps() {
			mkdir $1; cd $1; shift
			"$@" instrument ../app -o counting
			"$@" optimize ../app -p ../app.profile -o fast --verify
		}
		(steps amd64 "$1"); (steps arm64 qemu-aarch64 "$2")
		diff -r amd64 arm64; arm64/fast --selftest`,
		filepath.Join(repository(), "examples/cpp/calculator.cc"), s.unpack(t, "linux-amd64")+"/postlink", s.unpack(t, "linux-arm64")+"/postlink")
}

// testReleaseHosts resolves the toolchain for a Linux target on the hosts that can't run here.
func testReleaseHosts(w workspace, s *site) {
	run(w.t, w.dir, "cp", "-r", filepath.Join(repository(), "rules/testdata/hosts"), ".")
	flags := []string{"--extra_execution_platforms=//hosts:all"}
	w.bazel(append([]string{"build", "//hosts:darwin-arm64", "//hosts:linux-arm64"}, flags...)...)
	s.wantFetched(w, "postlink-darwin-arm64", "postlink-linux-arm64")
	for _, host := range []string{"darwin-arm64", "linux-arm64"} {
		run(w.t, w.dir, "cmp", "bazel-bin/hosts/"+host, s.unpack(w.t, host)+"/postlink")
	}

	run(w.t, s.folder, "cp", releaseName+"-linux-arm64.tar.gz", releaseName+"-darwin-amd64.tar.gz")
	w.fails("Checksum was", append([]string{"build", "//hosts:darwin-amd64"}, flags...)...)
}

// testPresubmit builds what the Bazel Central Registry would, in the test module as it is shipped.
func testPresubmit(w workspace, s *site) {
	type tasks map[string]struct {
		Flags   []string `yaml:"build_flags"`
		Targets []string `yaml:"build_targets"`
	}
	var presubmit struct {
		Tasks  tasks
		Module struct {
			Path  string `yaml:"module_path"`
			Tasks tasks
		} `yaml:"bcr_test_module"`
	}
	if err := yaml.Unmarshal([]byte(w.read(s.registryFile(version+"/presubmit.yml"))), &presubmit); err != nil {
		w.t.Fatal(err)
	}
	if !strings.HasSuffix(w.dir, "/"+presubmit.Module.Path) || len(presubmit.Tasks) == 0 || len(presubmit.Module.Tasks) == 0 {
		w.t.Fatalf("presubmit.yml says %+v", presubmit)
	}
	for _, group := range []tasks{presubmit.Tasks, presubmit.Module.Tasks} {
		for _, task := range group {
			w.bazel(slices.Concat([]string{"build"}, task.Flags, task.Targets)...)
		}
	}
	w.wantOptimized("bazel-bin/fast", true)
}

package amd64_test

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
)

const harnessRounds = 20000

var prober = amd64.Arch().Probes

// first is the first word that is a counter.
const first = arch.ControlWords

// image is a program with the runtime and some probes linked in by hand.
type image struct {
	path    string
	layout  counters.Layout
	symbols map[string]vaddr.Out
}

// probeText is assembler source for a probe whose counter is the given word.
func probeText(code []byte, links []arch.Link, word int, original string) string {
	target := func(kind arch.LinkKind) string {
		switch kind {
		case arch.LinkCounter, arch.LinkSite:
			return fmt.Sprintf("counters+%d", 8*word)
		case arch.LinkFirstTarget:
			return fmt.Sprintf("counters+%d", 8*word+8)
		case arch.LinkDetour:
			return "8f+detour_entry"
		case arch.LinkBack:
			return "7b+detour_back"
		case arch.LinkBase:
			return "private+16"
		case arch.LinkOriginal:
			return original
		case arch.LinkMode:
			return "counters"
		case arch.LinkWaits:
			return "private"
		}
		return fmt.Sprintf("runtime+%d", prober.RuntimeAddress(new(arch.RuntimeConfig), kind))
	}
	var text strings.Builder
	for i := 0; i < len(code); i++ {
		if len(links) > 0 && int(links[0].Offset) == i {
			fmt.Fprintf(&text, ".long %s-.-%d\n", target(links[0].To), 4+links[0].Trailing)
			links, i = links[1:], i+3
		} else {
			fmt.Fprintf(&text, ".byte %d\n", code[i])
		}
	}
	return text.String()
}

func countText(word int, saveFlags bool) string {
	code, links := amd64.NativeProbes.AppendCount(nil, nil, saveFlags)
	return probeText(code, links, word, "")
}

func recordText(t *testing.T, branch string, word int, original string, careful bool) string {
	t.Helper()
	var inst amd64.Inst
	if !amd64.Decode([]byte(branch), &inst) {
		t.Fatalf("% x does not decode", branch)
	}
	// Offsets must count from the probe's start, not the slice's.
	code, links, ok := amd64.NativeProbes.AppendRecordTarget([]byte{0}, nil, &inst, []byte(branch+"\xcc"), careful)
	if !ok {
		t.Fatalf("% x was refused", branch)
	}
	detour := amd64.DetourOf(code[1:])
	return fmt.Sprintf(".set detour_entry, %d; .set detour_back, %d; 7:\n%s.pushsection .text, 1; 8:\n%s.popsection\n",
		detour.Entry, detour.Back, probeText(code[1:], links, word, original), probeText(detour.Code, detour.Links, word, ""))
}

// linkImage links text with room for the runtime, then fills that in.
func linkImage(t *testing.T, config arch.RuntimeConfig, layout counters.Layout, text string, args ...string) image {
	t.Helper()
	dir := t.TempDir()
	im := image{filepath.Join(dir, layout.Binary), layout, map[string]vaddr.Out{}}
	config.FileName = layout.FileName()
	const description = "edges"
	var digest counters.Digest
	digest.Add([]byte(description))
	header := layout.Header(&digest)
	source := fmt.Sprintf(`
		.section .note.GNU-stack, "", @progbits
		.bss; .balign 4096; counters: .zero %d; private: .zero %d
		.section .rodata; header: .zero %d; description: .ascii %q
		.text; runtime: .zero %d
		.set stub, runtime+%d; .globl stub
		%s`, layout.CountersSize(), arch.PrivateSize, len(header), description, prober.RuntimeSize(&config), prober.RuntimeStart(&config), text)
	noError(t, os.WriteFile(im.path+".s", []byte(source), 0o666))
	outputOf(t, exec.Command("gcc", append(args, "-O1", "-pthread", "-o", im.path, im.path+".s")...))

	data, err := os.ReadFile(im.path)
	noError(t, err)
	file, err := elf.NewFile(bytes.NewReader(data))
	noError(t, err)
	symbols, err := file.Symbols()
	noError(t, err)
	base := vaddr.Base(file.Section(".text").Addr &^ (vaddr.Limit - 1))
	for _, symbol := range symbols {
		im.symbols[symbol.Name], _ = base.Out(symbol.Value)
	}
	at := func(section, symbol string) []byte {
		s := file.Section(section)
		return data[s.Offset+vaddr.Virtual(base, im.symbols[symbol])-s.Addr:]
	}
	config.Addr, config.Next = im.symbols["runtime"], im.symbols["_start"]
	config.ImageStart, _ = base.Out(file.Section(".text").Addr - 1)
	config.ImageEnd = im.symbols["counters"]
	config.Counters, config.CountersSize, config.Plain = im.symbols["counters"], uint32(layout.CountersSize()), uint32(layout.Plain)
	config.Header, config.HeaderSize = im.symbols["header"], uint32(len(header))
	config.Description, config.DescriptionSize = im.symbols["description"], digest.Size()
	code := prober.Runtime(&config)
	copy(at(".text", "runtime"), code)
	copy(at(".rodata", "header"), header)
	// A child forked by another test must not inherit a descriptor that writes to the program.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	noError(t, os.WriteFile(im.path, data, 0o777))
	return im
}

func linkHarness(t *testing.T, config arch.RuntimeConfig, args ...string) image {
	t.Helper()
	layout := counters.Layout{Binary: "app", ID: [16]byte{1, 2, 3, 4}, Plain: 1000, Sites: 2}
	text := ".globl count0, count1, call_recorded, targets\n" +
		"count0:\n" + countText(first, false) + "ret\n" +
		"count1:\n" + countText(999, true) + "ret\n" +
		"call_recorded:\n" + recordText(t, "\xff\xe7", layout.Plain+arch.TargetSiteWords, "", false) + "jmp *%rdi\n" +
		"targets: .fill 10, 1, 0xc3\n"
	if config.Library {
		args = append(args, "-shared", "-fPIC", "-DLIBRARY")
	} else {
		args = append(args, "-Wl,-e,stub")
	}
	return linkImage(t, config, layout, text, append(args, "testdata/runtime_harness.c")...)
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func outputOf(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// onOneCore is a command whose threads and processes never run at once. The harnesses have no gates, and would lose counts otherwise.
func onOneCore(args ...string) *exec.Cmd {
	status, _ := os.ReadFile("/proc/self/status") // without it, CPU 0 is tried
	_, allowed, _ := strings.Cut(string(status), "Cpus_allowed_list:")
	var first int
	_, _ = fmt.Sscan(strings.NewReplacer("-", " ", ",", " ").Replace(allowed), &first)
	return exec.Command("taskset", append([]string{"-c", fmt.Sprint(first)}, args...)...)
}

// countingIn is a command whose $POSTLINK_COUNTERS is dir, among look-alikes.
func countingIn(dir string, args ...string) *exec.Cmd {
	cmd := onOneCore(args...)
	cmd.Env = []string{"PROBE=kept", "POSTLINK_COUNTERS_X=/", "LONG=" + strings.Repeat("x", 9000), "POSTLINK_COUNTERS=" + dir, "P="}
	return cmd
}

func (im image) counts(t *testing.T, dir string) *counters.File {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, im.layout.FileName()))
	noError(t, err)
	file, err := counters.Parse(data)
	noError(t, err)
	return file
}

// expect checks a harness's counts after so many rounds of work and early calls.
func (im image) expect(t *testing.T, dir string, works, early uint64) {
	t.Helper()
	file := im.counts(t, dir)
	if file.Count(first) != works*harnessRounds || file.Count(999) != early {
		t.Errorf("counts are %d and %d, want %d and %d", file.Count(first), file.Count(999), works*harnessRounds, early)
	}
	each := works * harnessRounds / 10
	var want []counters.Target
	for i := range vaddr.Out(arch.TargetSlots) {
		want = append(want, counters.Target{Addr: im.symbols["targets"] + i, Count: each})
	}
	want[2].Count += early
	if got := file.Targets(1); !slices.Equal(got, want) || slotless(file, 1) != each*(10-arch.TargetSlots) {
		t.Errorf("targets are %v and %d others, want %v", got, slotless(file, 1), want)
	}
	if len(file.Targets(0)) != 0 || slotless(file, 0) != 0 {
		t.Error("a site that never ran has counts")
	}
}

func TestRuntimeCodeMatchesItsSource(t *testing.T) {
	fresh := filepath.Join(t.TempDir(), "code.txt")
	outputOf(t, exec.Command("go", "run", "../runtime_generate.go", "amd64", fresh))
	outputOf(t, exec.Command("cmp", fresh, "runtime_code.go"))
}

func TestCountsAddUpHoweverProcessesEnd(t *testing.T) {
	for _, link := range []string{"-pie", "-no-pie", "-static", "-static-pie", "-Wl,-Ttext-segment=0x7e0000000000"} {
		t.Run(link, func(t *testing.T) {
			t.Parallel()
			im := linkHarness(t, arch.RuntimeConfig{}, link)
			dir := filepath.Join(t.TempDir(), "made", "on demand")
			var runs sync.WaitGroup
			for _, mode := range slices.Repeat([]string{"threads", "fork", "_exit", "kill"}, 3) {
				runs.Go(func() {
					out, err := countingIn(dir, im.path, mode).CombinedOutput()
					if len(out) > 0 || (err != nil) != (mode == "kill") {
						t.Errorf("%s: %v\n%s", mode, err, out)
					}
				})
			}
			runs.Wait()
			im.expect(t, dir, 3*(4+2+1+1), 12)
			if entries, _ := os.ReadDir(dir); len(entries) != 1 {
				t.Errorf("first runs at once left %v", entries)
			}
			if out := outputOf(t, countingIn(dir, im.path, "state")); out != "errno 0, descriptor 3, kept\n" {
				t.Errorf("the program started with %q", out)
			}
		})
	}
}

func TestRuntimeChoosesItsFolder(t *testing.T) {
	t.Parallel()
	baked, named := t.TempDir(), t.TempDir()
	im := linkHarness(t, arch.RuntimeConfig{})
	outputOf(t, countingIn("", im.path, "_exit"))
	outputOf(t, exec.Command("/lib64/ld-linux-x86-64.so.2", im.path, "_exit"))
	im.expect(t, filepath.Dir(im.path), 2, 2)

	im = linkHarness(t, arch.RuntimeConfig{Dir: baked})
	outputOf(t, exec.Command(im.path, "_exit"))
	outputOf(t, countingIn(named, im.path, "fork"))
	im.expect(t, baked, 1, 1)
	im.expect(t, named, 2, 1)

	baked = t.TempDir()
	im = linkHarness(t, arch.RuntimeConfig{Dir: baked, IgnoreEnvironment: true})
	outputOf(t, countingIn(named, im.path, "_exit"))
	im.expect(t, baked, 1, 1)
}

func TestRuntimeInALibrary(t *testing.T) {
	t.Parallel()
	loader := filepath.Join(t.TempDir(), "loader")
	outputOf(t, exec.Command("gcc", "-o", loader, "testdata/runtime_loader.c"))
	for _, args := range [][]string{{"-Wl,-init,stub"}, {"-Wl,--defsym=uncalled_stub=stub"}} {
		im, dir := linkHarness(t, arch.RuntimeConfig{Library: true}, args...), t.TempDir()
		outputOf(t, countingIn(dir, loader, im.path, "threads"))
		im.expect(t, dir, 4, 0)
		outputOf(t, onOneCore(loader, im.path, "fork"))
		im.expect(t, filepath.Dir(im.path), 2, 0)
		if args[0] == "-Wl,-init,stub" { // only the loader's own arguments show what setenv did
			dir = t.TempDir()
			outputOf(t, exec.Command(loader, im.path, "_exit", dir))
			im.expect(t, dir, 1, 0)
		}
	}
}

func TestRuntimeWarnsAndRunsOn(t *testing.T) {
	t.Parallel()
	im := linkHarness(t, arch.RuntimeConfig{})
	warns := func(cmd *exec.Cmd, reason string) {
		t.Helper()
		warning, rest, _ := strings.Cut(outputOf(t, cmd), "\n")
		if !strings.HasPrefix(warning, "postlink: warning: cannot write counters to /") ||
			!strings.HasSuffix(warning, "/app.01020304.counters: "+reason+"; this run is not counted") ||
			rest != "errno 0, descriptor 3, kept\n" {
			t.Errorf("want a warning of %q and a normal run, got:\n%s\n%s", reason, warning, rest)
		}
	}
	warns(countingIn(im.path, im.path, "state"), "part of its path is not a folder")
	warns(countingIn(strings.Repeat("/long", 2000), im.path, "state"), "file name too long")

	dir := t.TempDir()
	warns(countingIn(dir, "/bin/sh", "-c", `ulimit -f 8; exec "$0" state`, im.path), "it is larger than ulimit -f allows")

	noError(t, os.Chmod(dir, 0o555))
	cmd := countingIn(dir, im.path, "state")
	if os.Geteuid() == 0 { // root may write anywhere
		noError(t, os.Chmod(filepath.Dir(dir), 0o755))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	warns(cmd, "permission denied")
	noError(t, os.Chmod(dir, 0o755))

	// A disk with room for the header alone. Nothing may be left on it.
	warns(countingIn(dir, "unshare", "--map-root-user", "--mount", "/bin/sh", "-c",
		`/bin/mount -t tmpfs -o size=4k none "$1" && "$0" state && /bin/ls -A "$1"`, im.path, dir), "no space left on device")

	path := filepath.Join(dir, im.layout.FileName())
	noError(t, os.Mkdir(path, 0o777))
	warns(countingIn(dir, im.path, "state"), "errno 021")
	noError(t, os.Remove(path))

	outputOf(t, countingIn(dir, im.path, "state"))
	whole, err := os.ReadFile(path)
	noError(t, err)
	foreign := slices.Clone(whole)
	foreign[40]++
	for _, content := range [][]byte{nil, whole[:len(whole)-1], foreign} {
		noError(t, os.WriteFile(path, content, 0o666))
		warns(countingIn(dir, im.path, "state"), "it is damaged or another build's, so delete it")
		if after, _ := os.ReadFile(path); !bytes.Equal(after, content) {
			t.Error("a file that was not used has changed")
		}
	}
}

// slotless counts the calls at a site that left the image or found no free slot.
func slotless(file *counters.File, site int) uint64 {
	return file.Count(file.Plain + site*arch.TargetSiteWords + 2*arch.TargetSlots)
}

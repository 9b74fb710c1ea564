package perfdata

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/profile/formats/importtest"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

const rounds = "30000000"

func read(t *testing.T, data []byte, p *importtest.Program) *recording.Trace {
	t.Helper()
	r, err := Read(data, p.Image)
	if err != nil {
		t.Fatal(err)
	}
	return r.Trace
}

// checkSamples compares our count for each of the program's functions with `perf script`'s.
func checkSamples(t *testing.T, path string, p *importtest.Program) *recording.Trace {
	t.Helper()
	trace := read(t, importtest.Read(t, path), p)
	got, want := map[string]uint64{}, map[string]uint64{}
	for address, count := range trace.Samples {
		got[p.SymbolAt(address)] += count
	}
	for line := range strings.Lines(string(importtest.Run(t, "perf", "script", "-i", path, "-G", "-F", "ip,sym,dso"))) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[2] == "("+p.Path+")" {
			want[fields[1]]++
		}
	}
	for _, counts := range []map[string]uint64{got, want} {
		maps.DeleteFunc(counts, func(name string, _ uint64) bool { return name != "main" && name != "step" && name != "rare" })
	}
	if !maps.Equal(got, want) || got["step"] == 0 {
		t.Errorf("samples %v, but perf script has %v", got, want)
	}
	return trace
}

func TestLinkers(t *testing.T) {
	for _, flags := range []string{"-no-pie", "-pie", "-fuse-ld=gold", "-fuse-ld=mold", "-fuse-ld=lld -B/usr/lib/llvm-19/bin"} {
		t.Run(flags, func(t *testing.T) {
			p := importtest.Build(t, strings.Fields(flags)...)
			checkSamples(t, importtest.Perf(t, "-e", "cpu-clock:u", p.Path, rounds), p)
		})
	}
}

func TestRecordingOptions(t *testing.T) {
	p := importtest.Build(t, "-fno-omit-frame-pointer", "-O0")
	for _, options := range []string{"-z", "--buildid-mmap", "--no-buildid", "--per-thread", "--sample-cpu -e task-clock:u", "--call-graph=dwarf,64", "-R"} {
		t.Run(options, func(t *testing.T) {
			checkSamples(t, importtest.Perf(t, append(strings.Fields(options), "-e", "cpu-clock:u", p.Path, "8000000")...), p)
		})
	}
	t.Run("fork and exec", func(t *testing.T) {
		checkSamples(t, importtest.Perf(t, "-e", "cpu-clock:u", "sh", "-c", `"$0" 8000000 fork; "$0" 8000000`, p.Path), p)
	})
	t.Run("pipe", func(t *testing.T) {
		stream := importtest.Run(t, "perf", "record", "--no-bpf-event", "-e", "cpu-clock:u", "-o", "-", p.Path, "8000000")
		checkSamples(t, importtest.Write(t, "stream", stream), p)
	})
	t.Run("callers", func(t *testing.T) {
		calls := map[string]uint64{}
		for pair, count := range checkSamples(t, importtest.Perf(t, "-g", "-e", "cpu-clock:u", p.Path, rounds), p).Callers {
			calls[p.SymbolAt(pair.From)+">"+p.SymbolAt(pair.To)] += count
		}
		if calls["main>step"] == 0 || calls["step>main"] != 0 {
			t.Errorf("calls %v", calls)
		}
	})
}

func TestSharedLibrary(t *testing.T) {
	library := importtest.Build(t, "-shared", "-fPIC")
	program := importtest.Compile(t, "", "gcc", library.Path)
	checkSamples(t, importtest.Perf(t, "-e", "cpu-clock:u", program.Path, rounds), library)
}

func TestDataAddresses(t *testing.T) {
	p := importtest.Build(t)
	path := importtest.Perf(t, "-e", "page-faults:u", "-c", "1", "-d", p.Path, "0")
	pages := 0
	for pair := range read(t, importtest.Read(t, path), p).Accesses {
		if p.SymbolAt(pair.From) == "touch" && p.SymbolAt(pair.To) == "table" && (pair.To-p.Address("table"))%4096 == 0 {
			pages++
		}
	}
	if pages != 16 {
		t.Errorf("touch faulted on %d pages of table, want 16", pages)
	}
}

func TestBranchStacks(t *testing.T) {
	p := importtest.Build(t)
	branches := p.Branches(t, "1000")
	trace := read(t, p.BranchRecording(branches, len(branches)/4+1), p)
	var calls, runs uint64
	for pair, count := range trace.Branches {
		if pair.To == p.Address("rare") && p.SymbolAt(pair.From) == "step" {
			calls += count
		}
	}
	for pair, count := range trace.Runs {
		if pair.From == p.Address("rare") && p.SymbolAt(pair.To) == "rare" {
			runs += count
		}
	}
	// A run that spans two of the four stacks is lost.
	if calls != 250 || runs < 247 || runs > 250 {
		t.Errorf("%d calls of rare and %d runs through it, want 250", calls, runs)
	}
}

func TestStacksOfCallsLeaveTheSamples(t *testing.T) {
	const user, noFlagsOrCycles = 1, 3 << 14
	p := importtest.Build(t)
	branches := p.Branches(t, "10")
	callOf := func(name string) importtest.Branch {
		return branches[slices.IndexFunc(branches, func(b importtest.Branch) bool { return b.To == p.Bias()+uint64(p.Address(name)) })]
	}
	sample := importtest.Sample{IP: callOf("rare").To, Stack: []importtest.Branch{callOf("step"), callOf("rare")}}
	both := map[string]uint64{"main>step": 3, "step>rare": 3}
	for option, c := range map[string]struct {
		branchType uint64
		calls      map[string]uint64
	}{
		"--call-graph lbr":    {branchCallStack | noFlagsOrCycles | branchHardwareIndex, both},
		"-j any,stack":        {branchCallStack | branchAny, both},
		"-j any_call":         {branchAnyCall, both},
		"-j any_call,any_ret": {branchAnyCall | branchAnyReturn, nil},
	} {
		trace := read(t, p.StackRecording(user|c.branchType, []importtest.Sample{sample, sample, sample}), p)
		calls := map[string]uint64{}
		for pair, count := range trace.Callers {
			calls[p.SymbolAt(pair.From)+">"+p.SymbolAt(pair.To)] += count
		}
		// Any branch would take the place of the samples.
		if len(trace.Branches)+len(trace.Runs) > 0 || trace.Samples[p.Address("rare")] != 3 || !maps.Equal(calls, c.calls) {
			t.Errorf("%s: %+v, with calls %v", option, trace, calls)
		}
	}
}

func TestWhichBinary(t *testing.T) {
	p := importtest.Build(t)
	data := importtest.Read(t, importtest.Perf(t, "-e", "cpu-clock:u", p.Path, rounds))
	if err := os.Rename(p.Path, p.Path+"-renamed"); err != nil {
		t.Fatal(err)
	}
	if read(t, data, importtest.Open(t, p.Path+"-renamed")).Empty() {
		t.Error("a renamed binary was not found by its build-id")
	}
	other := importtest.Build(t, "-O1").Image
	if _, err := Read(data, other); err == nil || !strings.Contains(err.Error(), p.Image.BuildID) {
		t.Errorf("another build: %v", err)
	}
	other.Path = "unrelated"
	if _, err := Read(data, other); err == nil || !strings.Contains(err.Error(), `"app"`) {
		t.Errorf("another program: %v", err)
	}
	unfinished := bytes.Clone(data)
	clear(unfinished[48:56])
	for _, damaged := range [][]byte{data[:len(data)/4], data[:50], unfinished} {
		if _, err := Read(damaged, p.Image); !errors.Is(err, errDamaged) {
			t.Errorf("%d bytes: %v", len(damaged), err)
		}
	}
}

func FuzzRead(f *testing.F) {
	p := importtest.Build(f)
	f.Add(p.BranchRecording([]importtest.Branch{{From: 0x109100, To: 0x109000}, {From: 0x109010, To: 0x109100}}, 2))
	f.Add(importtest.Read(f, importtest.Perf(f, "-e", "cpu-clock:u", "-z", p.Path, "1000000")))
	f.Add(importtest.Run(f, "perf", "record", "--no-bpf-event", "-e", "cpu-clock:u,task-clock:u", "-g", "-o", "-", p.Path, "1000000"))
	f.Fuzz(func(_ *testing.T, data []byte) { _, _ = Read(data, p.Image) })
}

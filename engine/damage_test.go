package engine_test

import (
	"context"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// sampleSource has a cold part, a switch, labels, an exception table and a thread-local variable.
const sampleSource = `extern "C" int puts(const char*);
thread_local int total;
struct Guard { ~Guard() { puts("end"); } };
__attribute__((noinline)) static int step(int n) {
  switch (n) { case 0: return puts("a"); case 1: return total * 3; case 2: throw n; case 3: return puts("b") + 1; case 4: return -total; }
  return 0;
}
int main(int argc, char**) {
  static void* const labels[] = {&&again, &&done};
  Guard guard;
again:
  try { total += step(argc++); } catch (int) { total++; }
  goto *labels[argc > 5];
done:
  return 0;
}`

// buildSample returns the path of a program that is linked with the flags.
func buildSample(tb testing.TB, flags ...string) string {
	path := filepath.Join(tb.TempDir(), "app")
	cmd := exec.Command("g++", append([]string{"-O2", "-xc++", "-", "-o", path}, flags...)...)
	cmd.Stdin = strings.NewReader(sampleSource)
	if output, err := cmd.CombinedOutput(); err != nil {
		tb.Fatalf("%v\n%s", err, output)
	}
	return path
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func samples(tb testing.TB) (files []*elffile.File) {
	for _, flags := range [][]string{
		{"-Wl,--emit-relocs,-z,pack-relative-relocs"},
		{"-Wl,--emit-relocs", "-fno-pie", "-no-pie", "-fpatchable-function-entry=3,1"},
		{"-shared", "-fPIC"},
	} {
		files = append(files, must(elffile.Parse(must(os.ReadFile(buildSample(tb, flags...))))))
	}
	return files
}

const editSize = 6

// damage applies edits. Each picks a header table or a section, a place in it, and a change.
func damage(file *elffile.File, edits []byte) []byte {
	data := slices.Clone(file.Data)
	h := &file.Header
	sections := data[h.Shoff:][:int(h.Shnum)*elffile.SectionSize]
	symbols := data[file.Symbols.Section.Off:][:file.Symbols.Section.Size]
	segments := data[h.Phoff:][:int(h.Phnum)*elffile.SegmentSize]
	regions := slices.Concat([][]byte{data[:elffile.HeaderSize]}, slices.Repeat([][]byte{segments, sections, sections, sections, symbols}, 4))
	for _, s := range file.Sections {
		if len(s.Data) > 0 {
			regions = append(regions, data[s.Off:][:s.Size])
		}
	}
	for ; len(edits) >= editSize; edits = edits[editSize:] {
		region := regions[int(edits[0])%len(regions)]
		at := int(binary.LittleEndian.Uint16(edits[1:])) % len(region)
		switch value := edits[4]; edits[3] % 5 {
		case 0:
			region[at] = value
		case 1:
			region[at] ^= 1 << (value % 8)
		case 2:
			region[at&^3] += value%16 - 8
		case 3:
			copy(region[at&^3:], slices.Repeat([]byte{-(value & 1)}, 4<<(edits[5]&1)))
		default:
			copy(region[at&^7:], region[int(edits[5])*8%len(region):][:min(8, len(region)-int(edits[5])*8%len(region))])
		}
	}
	return data
}

// survive fails unless optimizing and instrumenting end soon, in bounded memory, with an output or a proper refusal.
func survive(dir string, data []byte) (refused bool, err error) {
	const maxAllocation, maxTime = 256 << 20, time.Minute
	input, output := filepath.Join(dir, "damaged"), filepath.Join(dir, "out")
	if err := os.WriteFile(input, data, 0o666); err != nil {
		return false, err
	}
	hang := time.AfterFunc(maxTime, func() { panic("hangs on " + input) })
	defer hang.Stop()
	settings := engine.Settings{Workers: 1}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, optimizeErr := engine.Optimize(context.Background(), engine.OptimizeOptions{Settings: settings, Binary: input, Output: output, Shuffle: 1, Verify: true})
	instrumentErr := engine.Instrument(context.Background(), engine.InstrumentOptions{Settings: settings, Binary: input, Output: output})
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > maxAllocation {
		return false, fmt.Errorf("allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
	for _, err := range []error{optimizeErr, instrumentErr} {
		if err != nil && (strings.Contains(err.Error(), "internal error") || !strings.Contains(err.Error(), dir) || strings.Contains(err.Error(), "\n")) {
			return false, err
		}
	}
	return optimizeErr != nil, nil
}

func FuzzRewrite(f *testing.F) {
	files, dir := samples(f), f.TempDir()
	for i := range files {
		f.Add(uint8(i), []byte{2, 200, 1, 1, 3, 0})
	}
	// A pointer in a section of relocations that is no addend.
	f.Add(uint8(0x94), []byte("CA'10X"))
	f.Fuzz(func(t *testing.T, sample uint8, edits []byte) {
		if _, err := survive(dir, damage(files[int(sample)%len(files)], edits)); err != nil {
			t.Fatal(err)
		}
	})
}

func TestDamagedBinaries(t *testing.T) {
	count, refusals := 600, 0
	if os.Getenv("POSTLINK_TEST_WIDE") != "" {
		count = 10000
	}
	files, dir := samples(t), t.TempDir()
	for seed := range count {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		edits := make([]byte, editSize*(1+random.IntN(4)))
		for i := range edits {
			edits[i] = byte(random.Uint32())
		}
		refused, err := survive(dir, damage(files[seed%len(files)], edits))
		if err != nil {
			t.Errorf("seed %d: %v", seed, err)
		} else if refused {
			refusals++
		}
	}
	if refusals < count/20 || refusals > count*19/20 {
		t.Errorf("%d of %d were refused: the damage is too light or too heavy to test much", refusals, count)
	}
}

// expectRefusal optimizes over an existing output, which must survive.
func expectRefusal(ctx context.Context, t *testing.T, options engine.OptimizeOptions, want string) {
	t.Helper()
	dir := t.TempDir()
	options.Output = filepath.Join(dir, "out")
	if err := os.WriteFile(options.Output, []byte("kept"), 0o666); err != nil {
		t.Fatal(err)
	}
	if _, err := engine.Optimize(ctx, options); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, want)
	}
	if string(must(os.ReadFile(options.Output))) != "kept" || len(must(os.ReadDir(dir))) != 1 {
		t.Errorf("after %q, the output's folder has changed", want)
	}
}

func TestEveryBitOfAProfileCounts(t *testing.T) {
	app := buildSample(t)
	profile := app + ".profile"
	if err := engine.Train(t.Context(), engine.TrainOptions{Binary: app, Output: profile, Command: []string{"{}"}}); err != nil {
		t.Fatal(err)
	}
	whole := must(os.ReadFile(profile))
	for at := range whole {
		data := slices.Clone(whole)
		data[at] ^= 1 << (at % 8)
		if err := os.WriteFile(profile, data, 0o666); err != nil {
			t.Fatal(err)
		}
		expectRefusal(t.Context(), t, engine.OptimizeOptions{Binary: app, Profile: profile}, profile+":")
	}
}

func TestDisturbedAtEachStage(t *testing.T) {
	app := buildSample(t, "-Wl,--emit-relocs")
	whole := must(os.ReadFile(app))
	for _, stage := range []string{"match", "layout", "link", "write"} {
		at := func(disturb func() error) engine.OptimizeOptions {
			if err := os.WriteFile(app, whole, 0o666); err != nil {
				t.Fatal(err)
			}
			// The clock of time stamps is coarse.
			if err := os.Chtimes(app, time.Time{}, time.Unix(1, 0)); err != nil {
				t.Fatal(err)
			}
			return engine.OptimizeOptions{Binary: app, Shuffle: 1, Settings: engine.Settings{Progress: func(now string) {
				if now == stage {
					if err := disturb(); err != nil {
						t.Error(err)
					}
				}
			}}}
		}
		changed := app + ": changed while it was being read"
		expectRefusal(t.Context(), t, at(func() error { return os.Truncate(app, 0) }), changed)
		expectRefusal(t.Context(), t, at(func() error { return os.WriteFile(app, make([]byte, len(whole)), 0o666) }), changed)
		ctx, cancel := context.WithCancel(t.Context())
		expectRefusal(ctx, t, at(func() error { cancel(); return nil }), app+": interrupted")
	}
}

func TestAnInterruptedTrainingSaysSoOnce(t *testing.T) {
	app := buildSample(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	settings := engine.Settings{Progress: func(string) { cancel() }}
	err := engine.Train(ctx, engine.TrainOptions{Settings: settings, Binary: app, Output: app + ".profile", Command: []string{"{}"}})
	if want := app + ": interrupted, and nothing was written: context canceled"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestAPanicKeepsItsStack(t *testing.T) {
	app := buildSample(t)
	for name, fail := range map[string]func(string){
		"here": faultyStage,
		"on a worker's worker": func(stage string) {
			parallel.Workers(2).Run(func() { parallel.Workers(2).Run(func() { faultyStage(stage) }) })
		},
	} {
		_, err := engine.Optimize(t.Context(), engine.OptimizeOptions{Binary: app, Output: app, Shuffle: 1, Settings: engine.Settings{Progress: fail}})
		for _, want := range []string{app + ": internal error", "index out of range", "faultyStage", "damage_test.go:"} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v\nlacks %q", name, err, want)
			}
		}
	}
}

func faultyStage(stage string) { _ = stage[len(stage)+len(stage)] }

func TestLimits(t *testing.T) {
	app := buildSample(t)
	file := must(elffile.Parse(must(os.ReadFile(app))))
	const symbolBytes = (elffile.MaxSymbols + 1) * elffile.SymbolSize
	symbolsHeader := file.Header.Shoff + uint64(file.Symbols.Section.Index)*elffile.SectionSize
	lastLoad := 0
	for i, p := range file.Segments {
		if elf.ProgType(p.Type) == elf.PT_LOAD {
			lastLoad = i
		}
	}
	lastSize := file.Header.Phoff + uint64(lastLoad)*elffile.SegmentSize + 40
	for want, edit := range map[string]func(data []byte){
		"more than 268435456 symbols": func(data []byte) { binary.LittleEndian.PutUint64(data[symbolsHeader+32:], symbolBytes) },
		"more than 65000 sections":    func(data []byte) { binary.LittleEndian.PutUint16(data[60:], elffile.MaxSections+1) },
		"spans more than 2 GiB":       func(data []byte) { binary.LittleEndian.PutUint64(data[lastSize:], vaddr.Limit) },
		"above 2 GiB with its moved code": func(data []byte) {
			binary.LittleEndian.PutUint64(data[lastSize:], vaddr.Limit-file.Segments[lastLoad].Vaddr-1)
		},
	} {
		data := slices.Clone(file.Data)
		edit(data)
		if err := os.WriteFile(app, data, 0o666); err != nil {
			t.Fatal(err)
		}
		// The file is sparse.
		if err := os.Truncate(app, int64(len(data))+symbolBytes); err != nil {
			t.Fatal(err)
		}
		expectRefusal(t.Context(), t, engine.OptimizeOptions{Binary: app, Shuffle: 1}, want)
	}
}

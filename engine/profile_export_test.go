package engine

import (
	"bytes"
	"math"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	pb "github.com/google/pprof/profile"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile/formats/importtest"
)

func TestWriteProfileExports(t *testing.T) {
	program := importtest.Compile(t, interpreter, "gcc", "-g")
	recorded, _ := recordBranches(t, program)
	write := func(o ProfileOptions) []byte {
		t.Helper()
		o.Inputs, o.Output = []string{program.Path, recorded}, filepath.Join(t.TempDir(), "out")
		if warnings, err := WriteProfile(t.Context(), o); err != nil || len(warnings) > 0 {
			t.Fatal(o.Format, err, warnings)
		}
		return importtest.Read(t, o.Output)
	}
	// The greatest counts must not wrap around in any reader.
	for _, weight := range []uint64{1, math.MaxUint64} {
		weights := map[string]uint64{recorded: weight}
		llvm := importtest.Write(t, "afdo", write(ProfileOptions{Format: FormatLLVM, Weights: weights}))
		if shown := string(importtest.Run(t, "llvm-profdata-19", "show", "--sample", llvm)); !strings.Contains(shown, "calls: early:") {
			t.Errorf("no call of early in:\n%s", shown)
		}
		p, err := pb.ParseData(write(ProfileOptions{Format: FormatPprof, Weights: weights}))
		if err != nil || len(p.Sample) == 0 {
			t.Fatal(p, err)
		}
		sums := make([]int64, len(p.SampleType))
		for _, sample := range p.Sample {
			for i, value := range sample.Value {
				if sums[i] += value; value < 0 || sums[i] < 0 {
					t.Fatalf("the value %d of %s overflows", value, p.SampleType[i].Type)
				}
			}
		}
		if order := write(ProfileOptions{Format: FormatSymbolOrder, Weights: weights}); !bytes.Contains(order, []byte("choose\n")) {
			t.Errorf("choose is not in:\n%s", order)
		}
	}
	if !bytes.Equal(write(ProfileOptions{Fdata: true}), write(ProfileOptions{Format: FormatFdata})) {
		t.Error("the two ways to ask for fdata differ")
	}
	if _, err := WriteProfile(t.Context(), ProfileOptions{Inputs: []string{recorded}, Output: "out", Format: "gcov"}); err == nil || !strings.Contains(err.Error(), "no format") {
		t.Errorf("an unknown format gave %v", err)
	}
}

func TestExportOfDamagedLines(t *testing.T) {
	program := importtest.Compile(t, interpreter, "gcc", "-g")
	recorded, _ := recordBranches(t, program)
	sound := importtest.Read(t, program.Path)
	file, err := elffile.Parse(sound)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 120 {
		section := file.Section([]string{".debug_info", ".debug_abbrev", ".debug_line"}[round%3])
		damaged := bytes.Clone(sound)
		for range 3 {
			damaged[section.Off+random.Uint64N(section.Size)] = byte(random.Uint32())
		}
		binary, format := importtest.Write(t, "app", damaged), []ProfileFormat{FormatLLVM, FormatPprof}[round%2]
		_, err := WriteProfile(t.Context(), ProfileOptions{Inputs: []string{binary, recorded}, Output: binary + ".out", Format: format})
		if err != nil && !strings.Contains(err.Error(), "can't be read") && !strings.Contains(err.Error(), "has no lines") {
			t.Errorf("round %d: %v", round, err)
		}
	}
}

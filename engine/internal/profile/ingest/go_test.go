package ingest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
	"github.com/postlink/postlink/engine/internal/profile/formats/importtest"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// In each function of goSource, the call of usual should come out hotter than that of rare, if only by its samples.
const goSource = `package main

var kind, debug int
var flags [16]int

//go:noinline
func usual() {}

//go:noinline
func rare() {}

//go:noinline
func leavesLoop(list []int) {
	for i, x := range list {
		if x != i {
			rare()
			return
		}
		usual()
	}
}

//go:noinline
func flagIsOff() {
	if debug != 0 {
		rare()
	} else {
		usual()
	}
}

//go:noinline
func oneOfMany() {
	if kind == 7 {
		rare()
	} else {
		usual()
	}
}

//go:noinline
func againstTheOdds() {
	if kind == 7 {
		usual()
	} else {
		rare()
	}
}

//go:noinline
func ifWithoutElse(a, b int) {
	if a < b {
		rare()
	}
	usual()
}

//go:noinline
func farDown(list []int) {
	if f := &flags; f[0] != 0 && f[1] != 0 && f[2] != 0 && f[3] != 0 && f[4] != 0 && f[5] != 0 && f[6] != 0 && f[7] != 0 &&
		f[8] != 0 && f[9] != 0 && f[10] != 0 && f[11] != 0 && f[12] != 0 && f[13] != 0 && f[14] != 0 && f[15] != 0 {
		rare()
	}
	list[kind]++
	usual()
}

func main() {
	farDown([]int{0})
	leavesLoop(nil)
	ifWithoutElse(kind, debug)
	flagIsOff()
	oneOfMany()
	againstTheOdds()
}
`

func buildGo(t *testing.T) *subject {
	t.Helper()
	path := filepath.Join(t.TempDir(), "app")
	if err := os.WriteFile(path+".go", []byte(goSource), 0o600); err != nil {
		t.Fatal(err)
	}
	importtest.Run(t, "go", "build", "-o", path, path+".go")
	file, err := elffile.Parse(importtest.Read(t, path))
	if err != nil {
		t.Fatal(err)
	}
	runtime, err := golang.Read(file)
	if err != nil {
		t.Fatal(err)
	}
	return &subject{program: load(t, file, runtime.Describe(0))}
}

func TestGuessesAboutGoCode(t *testing.T) {
	s := buildGo(t)
	x := s.program.Index
	usual := x.Lookup("main.usual").Addr
	// estimated has samples at a function's entry, and below the calls of usual that are on stacks.
	estimated := func(name string, samples uint64, onStacks ...string) (rareCalls, usualCalls float64) {
		trace := recording.NewTrace()
		trace.Samples[x.Lookup(name).Addr] = samples
		for _, caller := range onStacks {
			_, graph := s.graph(caller)
			trace.Callers[recording.Pair{From: callOf(graph, x.StartingAt(usual)), To: usual}] = 20
		}
		functions, _ := Bind(s.program, golang.BranchModel(), Symbolize(x, trace), nil, nil, 0)
		f := importtest.Find(t, functions, name)
		return float64(calls(f, "main.rare")), float64(calls(f, "main.usual"))
	}
	for name, most := range map[string]float64{"main.leavesLoop": 1.1, "main.flagIsOff": 0.7, "main.oneOfMany": 0.8, "main.ifWithoutElse": 0.35} {
		if rare, usual := estimated(name, 1); rare == 0 || rare > most*usual {
			t.Errorf("%s: %g rare calls to %g usual ones", name, rare, usual)
		}
	}

	if rare, usual := estimated("main.againstTheOdds", 1, "main.againstTheOdds"); rare > usual/3 {
		t.Errorf("the stacks did not overrule the guess: %g rare calls to %g usual ones", rare, usual)
	}
	without, _ := estimated("main.ifWithoutElse", 5)
	if with, _ := estimated("main.ifWithoutElse", 5, "main.oneOfMany"); with > without/2 {
		t.Errorf("a call that is on no stack: %g with stacks, %g without", with, without)
	}
}

// A block with no count goes to the cold part, and samples are too few to say that of any but the runtime's own paths.
func TestSamplesLeaveOnlyUnlikelyGoBlocksCold(t *testing.T) {
	s := buildGo(t)
	x, trace := s.program.Index, recording.NewTrace()
	trace.Samples[x.Lookup("main.farDown").Addr] = 1
	functions, _ := Bind(s.program, golang.BranchModel(), Symbolize(x, trace), nil, nil, 0)
	f := importtest.Find(t, functions, "main.farDown")
	_, graph := s.graph("main.farDown")
	unlikely := 0
	for id, block := range graph.Blocks[:graph.Hubs()] {
		if block.Has(cfg.CallsCold) {
			unlikely++
		}
		if count := f.Blocks[id].Count; (count == 0) != block.Has(cfg.CallsCold) {
			t.Errorf("block %d at %#x: count %d, unlikely %t", id, block.Addr, count, block.Has(cfg.CallsCold))
		}
	}
	if unlikely < 2 {
		t.Errorf("%d unlikely blocks, want the bounds panic and stack growth", unlikely)
	}
}

func callOf(graph *cfg.Graph, callee index.FuncID) vaddr.In {
	for _, call := range graph.Calls {
		if call.Callee == callee {
			return call.Addr
		}
	}
	return 0
}

package bind

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postlink/postlink/engine/internal/cfg"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/goruntime"
	"github.com/postlink/postlink/engine/internal/importer/importtest"
	"github.com/postlink/postlink/engine/internal/importer/recording"
	"github.com/postlink/postlink/engine/internal/index"
	"github.com/postlink/postlink/engine/internal/profile"
)

// In each function of goSource, the call of usual should come out hotter than that of rare.
const goSource = `package main

var kind, debug int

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

func main() {
	leavesLoop(nil)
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
	runtime, err := goruntime.Read(file)
	if err != nil {
		t.Fatal(err)
	}
	return &subject{program: load(t, file, runtime.Managed(0))}
}

func TestGuessesAboutGoCode(t *testing.T) {
	s := buildGo(t)
	x := s.program.Index
	estimated := func(name string, trace *recording.Trace) *profile.Function {
		functions, _ := Functions(s.program, Name(x, trace), nil, 0)
		return importtest.Find(t, functions, name)
	}
	for _, name := range []string{"main.leavesLoop", "main.flagIsOff", "main.oneOfMany"} {
		trace := recording.NewTrace()
		trace.Samples[x.Lookup(name).Addr] = 1
		if f := estimated(name, trace); calls(f, "main.usual") <= calls(f, "main.rare") || calls(f, "main.rare") == 0 {
			t.Errorf("%s: %+v", name, f.Calls)
		}
	}

	_, graph := s.graph("main.againstTheOdds")
	trace, usual := recording.NewTrace(), x.Lookup("main.usual").Addr
	trace.Callers[recording.Pair{From: callOf(graph, x.StartingAt(usual)), To: usual}] = 20
	if f := estimated("main.againstTheOdds", trace); calls(f, "main.usual") <= 2*calls(f, "main.rare") {
		t.Errorf("the stacks did not overrule the guess: %+v", f.Calls)
	}
}

func callOf(graph *cfg.Graph, callee index.FuncID) uint32 {
	for _, call := range graph.Calls {
		if call.Callee == callee {
			return call.Addr
		}
	}
	return 0
}

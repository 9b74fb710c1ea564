package fdata

import (
	"reflect"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/importtest"
)

func read(t *testing.T, text string) []profile.Function {
	t.Helper()
	r, err := Read(text)
	if err != nil || !Is(text) {
		t.Fatalf("recognised: %v; error: %v", Is(text), err)
	}
	return r.Functions
}

func TestWrittenByBolt(t *testing.T) {
	p := importtest.Build(t)
	branches := importtest.Write(t, "perf.data", p.BranchRecording(p.Branches(t, "1000"), 32))
	for _, path := range []string{p.BoltInstrumented(t, "1000"), p.Perf2bolt(t, branches, "-ignore-build-id")} {
		functions := read(t, string(importtest.Read(t, path)))
		step, rare := importtest.Find(t, functions, "step/1"), importtest.Find(t, functions, "rare")
		if step.Entries != 1000 || rare.Entries != 250 || importtest.Total(step, profile.Branch, "rare") != 250 || step.Sampled {
			t.Errorf("%s: step %+v, rare %+v", path, step, rare)
		}
	}
	samples := p.Perf2bolt(t, importtest.Perf(t, "-e", "cpu-clock:u", p.Path, "30000000"), "-ba")
	step := importtest.Find(t, read(t, string(importtest.Read(t, samples))), "step/1")
	if !step.Sampled || importtest.Total(step, profile.Sample, "") == 0 {
		t.Errorf("step %+v", step)
	}
}

const varied = `boltedcollection
1 a\ b\\/dir/x.c/2 1f 2 a\ b\\/dir/x.c/2 4 0 7
0 [unknown] 0 1 g 0 0 2
1 g 5 1 puts@PLT 0 1 3
1 g 5 0 /lib/libc.so.6 7fff00000000 0 4
4 g 31 5 table/1 8 5
`

func TestRecords(t *testing.T) {
	want := []profile.Function{
		{Name: `a b\`, File: "dir/x.c", FileRank: 2, Records: []profile.Record{{Kind: profile.Branch, From: 0x1f, To: 4, Count: 7}}},
		{
			Name: "g", Entries: 2,
			Records:  []profile.Record{{Kind: profile.Branch, From: 5, Target: profile.Unknown, Count: 7}},
			Accesses: []profile.Access{{Offset: 0x31, Symbol: "table", SymbolRank: 1, SymbolOffset: 8, Count: 5}},
		},
	}
	if got := read(t, varied); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	for _, header := range []string{"no_lbr cycles:u:\nboltedcollection\n", "boltedcollection\nno_lbr\n"} {
		if got := read(t, header+"1 f a 3\n"); importtest.Total(&got[0], profile.Sample, "") != 3 {
			t.Errorf("%q: %+v", header, got)
		}
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	for _, line := range []string{"no_lbr", "1 f 0 1 g 0 0", "1 f 0 1 g 0 0 1 1", "1 f x 1 g 0 0 1", "1 f 0 1 g 0 0 -1", "7 f 0 1 g 0 0 1", "1 f 0 4 g 0 0 1", "1 f 100000000 1 g 0 0 1"} {
		if _, err := Read("1 f 0 1 g 0 0 1\n\n" + line); err == nil || !strings.HasPrefix(err.Error(), "line 3: ") {
			t.Errorf("%q: %v", line, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(varied)
	f.Add("no_lbr\n1 f a 3\n")
	f.Fuzz(func(_ *testing.T, text string) {
		Is(text)
		_, _ = Read(text)
	})
}

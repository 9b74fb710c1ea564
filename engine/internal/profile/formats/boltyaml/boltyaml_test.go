package boltyaml

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/importtest"
)

func TestWrittenByBolt(t *testing.T) {
	p := importtest.Build(t)
	path := filepath.Join(t.TempDir(), "app.yaml")
	importtest.Run(t, "llvm-bolt-22", p.Path, "-o", "out", "-data", p.BoltInstrumented(t, "1000"), "-w", path)
	text := string(importtest.Read(t, path))
	r, err := Read(text, p.Image)
	if err != nil || !Is(text) {
		t.Fatal(Is(text), err)
	}
	step := importtest.Find(t, r.Functions, "step/1")
	skipsRare := slices.ContainsFunc(step.Records, func(r profile.Record) bool { return r.Kind == profile.Exit && r.From == 0 && r.Count == 750 })
	if step.Entries != 1000 || importtest.Total(step, profile.Branch, "rare") != 250 || !skipsRare {
		t.Errorf("step %+v", step)
	}
	if _, err := Read(text, importtest.Build(t, "-O1").Image); err == nil || !strings.Contains(err.Error(), p.Image.BuildID) {
		t.Errorf("another build: %v", err)
	}
}

func TestSamplesWrittenByBolt(t *testing.T) {
	p := importtest.Build(t)
	samples := importtest.Write(t, "app.fdata", []byte("no_lbr cpu-clock:u:\n1 rare 0 7\n"))
	path := filepath.Join(t.TempDir(), "app.yaml")
	importtest.Run(t, "llvm-bolt-22", p.Path, "-o", "out", "-data", samples, "-w", path)
	r, err := Read(string(importtest.Read(t, path)), nil)
	if err != nil {
		t.Fatal(err)
	}
	if rare := importtest.Find(t, r.Functions, "rare"); !rare.Sampled || importtest.Total(rare, profile.Sample, "") != 7 {
		t.Errorf("rare %+v", rare)
	}
}

const large = `---
header: {profile-version: 1, profile-flags: [lbr], dfs-order: false}
functions:
  - name: f
    fid: 1
    blocks:
      - {bid: 0, hash: 0x10000, succ: [{bid: 9, cnt: 3}]}
      - {bid: 5, hash: 0x1F000}
      - {bid: 9, hash: 0x10010}
      - {bid: 10, hash: 0x1F000, succ: [{bid: 5, cnt: 1}]}
`

func TestOffsetsBeyond64KiB(t *testing.T) {
	r, err := Read(large, nil)
	want := []profile.Record{{Kind: profile.Exit, To: 0x10010, Count: 3}, {Kind: profile.Exit, From: 0xf000, To: 0xf000, Count: 1}}
	if err != nil || !slices.Equal(r.Functions[0].Records, want) {
		t.Errorf("%+v, %v", r, err)
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	if _, err := Read(strings.Replace(large, "fid: 1", "fid: one", 1), nil); err == nil || !strings.Contains(err.Error(), "line 5") {
		t.Error(err)
	}
	if _, err := Read(large+"...\n"+large, nil); err == nil || !strings.Contains(err.Error(), "line 12: a second document") {
		t.Error(err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(large)
	f.Fuzz(func(_ *testing.T, text string) { _, _ = Read(text, nil) })
}

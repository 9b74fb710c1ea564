package counters

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func sampleLayout() Layout {
	return Layout{Binary: "app", ID: [16]byte{0x1a, 0x2b, 0x3c, 0x4d, 15: 1}, Plain: ControlWords + 2, Sites: 1}
}

const sampleText = "two edges"

// digestOf gives a description to a digest in two parts.
func digestOf(description []byte) *Digest {
	var d Digest
	d.Add(description[:len(description)/2])
	d.Add(description[len(description)/2:])
	return &d
}

// sample has a site with a target in two slots, and a slot claimed but not yet counted.
func sample() []byte {
	l := sampleLayout()
	data := make([]byte, pageSize+l.CountersSize())
	copy(data, l.Header(digestOf([]byte(sampleText))))
	for i, word := range []uint64{7, 1 << 40, 5, 0x2000, 3, 0x1000, 1, 0x2000, 0, 0x3000, 16: 9} {
		binary.LittleEndian.PutUint64(data[pageSize+(ControlWords+i)*WordSize:], word)
	}
	return append(data, sampleText...)
}

// lastWord counts the calls at a site that have no slot.
func lastWord(f *File, site int) uint64 { return f.Count(f.siteWord(site+1) - 1) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestEachVersionOpens(t *testing.T) {
	if !bytes.Equal(must(os.ReadFile("testdata/v2.counters")), sample()) {
		t.Error("the format has changed, but not its version")
	}
	for name, first := range map[string]int{"v1": 0, "v2": ControlWords} {
		f, want := must(Parse(must(os.ReadFile("testdata/"+name+".counters")))), sampleLayout()
		if want.Plain = first + 2; f.Layout != want || string(f.Description) != sampleText || f.FileName() != "app.1a2b3c4d.counters" || f.raced() {
			t.Errorf("%s: layout is %+v, named %s", name, f.Layout, f.FileName())
		}
		if f.Count(first) != 7 || f.Count(first+1) != 1<<40 || lastWord(f, 0) != 9 || !slices.Equal(f.Targets(0), []Target{{0x1000, 3}, {0x2000, 6}}) {
			t.Errorf("%s: read %d, %d, %v and %d others", name, f.Count(first), f.Count(first+1), f.Targets(0), lastWord(f, 0))
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	whole := sample()
	for size := len(magic); size < len(whole); size++ {
		if _, err := Parse(whole[:size]); err == nil || !strings.Contains(err.Error(), "torn") {
			t.Fatalf("cut at %d: %v", size, err)
		}
	}
	for i := range whole {
		if i >= len(sampleLayout().Header(&Digest{})) && i < 2*pageSize {
			continue
		}
		whole[i] ^= 1
		if _, err := Parse(whole); err == nil {
			t.Errorf("a change of byte %d went unseen", i)
		}
		whole[i] ^= 1
	}
}

func TestResetReachesARunningProgram(t *testing.T) {
	dir := t.TempDir()
	if err := Reset(dir); err == nil {
		t.Error("a folder without counters was reset")
	}
	for name, data := range map[string][]byte{"a.counters": sample()[:5000], "b.counters": sample(), "c.counters.00000001": nil} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	file := must(os.Open(filepath.Join(dir, "b.counters")))
	defer file.Close()
	live := must(unix.Mmap(int(file.Fd()), 0, len(sample()), unix.PROT_READ, unix.MAP_SHARED))

	err := Reset(dir)
	if err == nil || !strings.Contains(err.Error(), "a.counters: torn") || strings.Contains(err.Error(), "\n") {
		t.Errorf("want only the torn file named, got %v", err)
	}
	if words := must(Parse(live)).words; !bytes.Equal(words, make([]byte, pageSize)) {
		t.Error("counts or targets are left")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample())
	f.Add(must(os.ReadFile("testdata/v1.counters")))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Parse(data)
		if err != nil {
			return
		}
		if !bytes.HasSuffix(data, file.Description) || len(file.words) != file.CountersSize() {
			t.Fatal("the parts do not add up")
		}
		file.raced()
		for site := range file.Sites {
			if targets := file.Targets(site); slices.ContainsFunc(targets, func(t Target) bool { return t.Addr == 0 }) {
				t.Fatalf("a free slot is among %v", targets)
			}
			lastWord(file, site)
		}
	})
}

package pprof

import (
	"bytes"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	pb "github.com/google/pprof/profile"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/importtest"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

//go:noinline
func spin(x uint64) uint64 {
	for range 10_000_000 {
		x = x*x + 1
	}
	return x
}

func ownProfile(t testing.TB) []byte {
	t.Helper()
	for limit := 100 * time.Millisecond; ; limit *= 2 {
		var out bytes.Buffer
		if err := pprof.StartCPUProfile(&out); err != nil {
			t.Fatal(err)
		}
		for start := time.Now(); time.Since(start) < limit; {
			runtime.KeepAlive(spin(3))
		}
		pprof.StopCPUProfile()
		if p, err := pb.ParseData(out.Bytes()); err != nil || len(p.Sample) > 3 {
			return out.Bytes()
		}
	}
}

func TestWrittenByGo(t *testing.T) {
	data := ownProfile(t)
	r, err := Read(data, nil)
	if err != nil {
		t.Fatal(err)
	}
	var heat, calls uint64
	for i, f := range r.Functions {
		if strings.HasSuffix(f.Name, ".spin") {
			heat = importtest.Total(&r.Functions[i], profile.Sample, "")
			calls = importtest.Total(importtest.Find(t, r.Functions, strings.Replace(f.Name, ".spin", ".ownProfile", 1)), profile.Uses, f.Name)
		}
	}
	if heat == 0 || calls != heat {
		t.Fatalf("%d samples in spin, %d under its caller", heat, calls)
	}

	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	file, err := elffile.Parse(importtest.Read(t, path))
	if err != nil {
		t.Fatal(err)
	}
	if r, err = Read(data, recording.ImageOf(path, file)); err != nil {
		t.Fatal(err)
	}
	var inSpin uint64
	for address, count := range r.Trace.Samples {
		if f := runtime.FuncForPC(uintptr(address)); f != nil && strings.HasSuffix(f.Name(), ".spin") {
			inSpin += count
		}
	}
	if inSpin != heat {
		t.Errorf("%d samples in spin by address, %d by name", inSpin, heat)
	}
	if _, err := Read(data, importtest.Build(t).Image); err == nil {
		t.Error("the profile was accepted for another program")
	}
}

func TestHeapProfileIsRefused(t *testing.T) {
	var out bytes.Buffer
	if err := pprof.WriteHeapProfile(&out); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(out.Bytes(), nil); err == nil || !strings.Contains(err.Error(), "CPU profile") {
		t.Error(err)
	}
}

func FuzzRead(f *testing.F) {
	p, err := pb.ParseData(ownProfile(f))
	var plain bytes.Buffer
	if err != nil || p.WriteUncompressed(&plain) != nil {
		f.Fatal(err)
	}
	f.Add(plain.Bytes())
	image := &recording.Image{Path: p.Mapping[0].File, End: 1 << 30, Code: []recording.Segment{{Size: 1 << 30}}}
	f.Fuzz(func(_ *testing.T, data []byte) {
		_, _ = Read(data, nil)
		_, _ = Read(data, image)
	})
}

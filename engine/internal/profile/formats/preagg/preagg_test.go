package preagg

import (
	"reflect"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

func image() *recording.Image { return &recording.Image{Path: "app", BuildID: "abcd", End: 0x1000} }

const varied = `E cycles
S 10 3
B 20 abcd:30 5 1
B X:20 30 2 0
B beef:20 beef:30 9 0
F 30 40 1
f 30 40 1
T 20 30 40 10
R X:0 30 40 100 2
T -1 30 40 1000
T ffffffffffffffff 30 40 2000
T 50 60 ffffffffffffffff 4
`

func TestRecords(t *testing.T) {
	want := recording.NewTrace()
	want.Samples[0x10] = 3
	want.Branches = map[recording.Pair]uint64{{From: 0x20, To: 0x30}: 15, {From: recording.Outside, To: 0x30}: 102, {From: 0x50, To: 0x60}: 4}
	want.Runs[recording.Pair{From: 0x30, To: 0x40}] = 3112
	if got, err := Read(varied, image()); err != nil || !Is(varied) || !reflect.DeepEqual(got.Trace, want) {
		t.Errorf("got %+v, %v", got.Trace, err)
	}
}

func TestFaults(t *testing.T) {
	for text, want := range map[string]string{
		"S 1 1\nB 1 2 3": "line 2: ", "S 1 1\nS z 3": "line 2: ", "Q 1": "line 1: ", "T 1 2 3 4 5 6": "line 1: ", "S beef:10 1": "build-id beef",
	} {
		if _, err := Read(text, image()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(varied)
	f.Fuzz(func(_ *testing.T, text string) {
		Is(text)
		_, _ = Read(text, image())
	})
}

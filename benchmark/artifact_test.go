package main

import (
	"os"
	"testing"
)

func TestArtifactIsReusedOnlyWhileUpToDate(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, run := range []struct {
		why, file, text string
		reused          bool
	}{
		{"first run", "input", "one", false},
		{"same content", "input", "one", true},
		{"changed input", "input", "two", false},
		{"damaged output", "output", "tw", false},
		{"damaged stamp", "output.stamp", "{", false},
		{"unrelated file", "other", "", true},
	} {
		if err := os.WriteFile(run.file, []byte(run.text), 0o666); err != nil {
			t.Fatal(err)
		}
		a := &artifact{path: "output", command: []string{"cp", "input", "output"}}
		a.keepWhileSame("input")
		if err := need(t.Context(), a); err != nil {
			t.Fatal(err)
		}
		if reused := a.cost.Wall == 0; reused != run.reused {
			t.Errorf("%s: reused is %v, cost is %+v", run.why, reused, a.cost)
		}
	}
}

func TestFailureReachesWhatNeedsTheArtifact(t *testing.T) {
	broken := &artifact{path: "broken", command: []string{"false"}}
	for range 2 {
		if need(t.Context(), &artifact{path: "user", command: []string{"true"}, needs: []*artifact{broken}}) == nil {
			t.Error("no error")
		}
	}
}

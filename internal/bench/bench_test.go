package bench

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestMedianUsesTheSignTestsRanks(t *testing.T) {
	for n, low := range map[int]float64{1: 1, 2: 1, 6: 1, 8: 1, 9: 2, 12: 3, 20: 6, 100: 40, 2000: 956} {
		samples := make([]float64, n)
		for i := range samples {
			samples[i] = float64(n - i)
		}
		if got, want := Median(samples), (Estimate{float64(n+1) / 2, low, float64(n+1) - low}); got != want {
			t.Errorf("%d samples: got %v, want %v", n, got, want)
		}
	}
}

func TestIntervalCoversTheTruthUnderSkewedNoise(t *testing.T) {
	const trials = 4000
	rng := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{MinSamples, 20} {
		covered := 0
		for range trials {
			a, b := make([]float64, n), make([]float64, n)
			for i := range a {
				a[i], b[i] = 1+rng.ExpFloat64()/5, 0.9*(1+rng.ExpFloat64()/5)
			}
			if r := PairedRatio(b, a); r.Low <= 0.9 && 0.9 <= r.High {
				covered++
			}
		}
		if share := float64(covered) / trials; share < 0.945 || share > 0.98 {
			t.Errorf("%d pairs: covered in %.3f of trials", n, share)
		}
	}
}

func TestCombiningEstimates(t *testing.T) {
	for _, c := range [][2]Estimate{
		{GeometricMean([]Estimate{{2, 1, 2}, {8, 8, 8}}), {4, 4 / math.Sqrt2, 4}},
		{GeometricMean(slices.Repeat([]Estimate{{1, 0.25, 4}}, 4)), {1, 0.5, 2}},
		{Estimate{10, 10, 10}.Over(Estimate{2, 1, 2.5}), {5, 4, 10}},
	} {
		if c[0].String() != c[1].String() {
			t.Errorf("got %v, want %v", c[0], c[1])
		}
	}
}

func TestVerdict(t *testing.T) {
	quiet := Estimate{1, 0.99, 1.01}
	for _, c := range []struct {
		ratio, noise Estimate
		want         string
	}{
		{Estimate{0.8, 0.78, 0.83}, quiet, "B takes 20.0% less"},
		{Estimate{1.05, 1.02, 1.07}, quiet, "B takes 5.0% more"},
		{Estimate{0.9, 0.8, 1.01}, quiet, "Can't tell"},
		{Estimate{0.97, 0.95, 0.99}, Estimate{0.96, 0.9, 1}, "Can't tell"},
	} {
		if got := (Comparison{Ratio: c.ratio, Noise: c.noise}).Verdict(); !strings.HasPrefix(got, c.want) {
			t.Errorf("ratio %v, noise %v: got %q, want %q", c.ratio, c.noise, got, c.want)
		}
	}
}

// scripts moves to a new folder that holds the shell scripts a and b.
func scripts(t *testing.T, a, b string) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"a": a, "b": b} {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func readLog(t *testing.T) []string {
	log, err := os.ReadFile("log")
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(log))
}

func TestRoundsAlternate(t *testing.T) {
	scripts(t, "echo a >>log; echo same", "echo b >>log; echo same")
	c, err := Plan{Command: []string{"sh", "{}"}, Rounds: 3}.Compare(t.Context(), "a", "b")
	if err != nil {
		t.Fatal(err)
	}
	if got, want := strings.Join(readLog(t), ""), "aab"+"aab"+"baa"+"aab"; got != want {
		t.Errorf("ran %s, want %s", got, want)
	}
	if c.SecondsA <= 0 || c.SecondsB <= 0 {
		t.Errorf("no CPU time in %+v", c)
	}
}

func TestConcurrentRunsOverlapOnOneCore(t *testing.T) {
	// Each waits for the other, so runs in turn would fail.
	const meet = `awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status >>log
		touch "$0.here"
		for _ in $(seq 600); do [ -e a.here ] && [ -e b.here ] && exit; sleep 0.05; done
		exit 1`
	scripts(t, meet, meet)
	if _, err := (Plan{Command: []string{"sh", "{}"}, Rounds: 1, Concurrent: true, AlreadyWarm: true}).Measure(t.Context(), "a", "b"); err != nil {
		t.Fatal(err)
	}
	if cores := readLog(t); len(cores) != 2 || cores[0] != cores[1] || strings.ContainsAny(cores[0], "-,") {
		t.Errorf("allowed cores: %v", cores)
	}
}

func TestConcurrentNoiseIsMeasuredApart(t *testing.T) {
	scripts(t, "echo a >>log", "echo b >>log")
	if _, err := (Plan{Command: []string{"sh", "{}"}, Rounds: 1, Concurrent: true, AlreadyWarm: true}).Compare(t.Context(), "a", "b"); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(readLog(t), ""); got != "abaa" && got != "baaa" {
		t.Errorf("the runs are %s, want a beside b, and then a beside itself", got)
	}
}

func TestPlaceholderBecomesAnAbsolutePathInsideWords(t *testing.T) {
	scripts(t, "", "")
	plan := Plan{Command: []string{"sh", "-c", `echo "$0" >log`, "--bin={}"}}
	if _, err := plan.Measure(t.Context(), "a"); err != nil {
		t.Fatal(err)
	}
	if path, _ := filepath.Abs("a"); readLog(t)[0] != "--bin="+path {
		t.Errorf("got %v", readLog(t))
	}
}

func TestBadRunsAreErrors(t *testing.T) {
	for _, c := range []struct{ a, b, want string }{
		{"echo 1", "echo 2", "b: the output differs from that of a"},
		{"echo $$", "echo $$", "a: the output changes from run to run"},
		{"echo 1", "[ -e warm ] && echo 2 || echo 1; touch warm", "b: the output differs"},
		{"true", "echo no such table >&2; exit 3", "b: the command failed: exit status 3\nno such table"},
	} {
		scripts(t, c.a, c.b)
		plan := Plan{Command: []string{"sh", "{}"}, Rounds: 2}
		if _, err := plan.Compare(t.Context(), "a", "b"); err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%q against %q: got %v, want %q", c.b, c.a, err, c.want)
		}
		plan.IgnoreOutput = true
		if _, err := plan.Compare(t.Context(), "a", "b"); (err != nil) != strings.Contains(c.want, "failed") {
			t.Errorf("%q against %q, ignoring output: got %v", c.b, c.a, err)
		}
	}
}

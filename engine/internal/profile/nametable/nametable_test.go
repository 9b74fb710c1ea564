package nametable

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
)

func TestGUID(t *testing.T) {
	// llvm-profdata prints this number for main.
	if GUID("main") != 15822663052811949562 || GUID("15822663052811949562") != GUID("main") {
		t.Error(GUID("main"))
	}
}

func TestEverySizeOfTree(t *testing.T) {
	tree := func(guids []uint64) Eytzinger { return NewEytzinger(slices.Clone(guids)) }
	for size := range uint64(70) {
		var guids []uint64
		for i := range size {
			guids = append(guids, (2*i+1)<<56, (2*i+1)<<56)
		}
		lazy := Lazy(len(guids), func(i int) uint64 { return guids[i] })
		for _, table := range []Table{lazy, tree(guids), Spans{nil, tree(guids[:size]), tree(guids[size:])}} {
			used := make([]bool, table.Len())
			for i := range 2*size + 2 {
				slot, found := table.Find(i << 56)
				if want := i%2 == 1 && i < 2*size; found != want || found && used[slot] {
					t.Fatalf("%T of %d: wrong answer for %d", table, size, i)
				}
				if found {
					used[slot] = true
				}
			}
		}
	}
}

func TestIndexIsBuiltOnceAndOnDemand(t *testing.T) {
	reads := 0
	table := Lazy(3, func(i int) uint64 { reads++; return GUID(fmt.Sprint("f", i)) })
	has := func(name string) bool { _, found := table.Find(GUID(name)); return found }
	if reads != 0 || !has("f2") || has("f3") || reads != 3 {
		t.Errorf("%d reads", reads)
	}
}

// BenchmarkLookup asks a million GUIDs for random ones, half of which are present.
func BenchmarkLookup(b *testing.B) {
	const size = 1_000_000
	questions := make([]uint64, 2*size)
	for i := range questions {
		questions[i] = GUID(fmt.Sprint("function", i))
	}
	sorted := slices.Sorted(slices.Values(questions[:size]))
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(questions), func(i, j int) { questions[i], questions[j] = questions[j], questions[i] })
	tree := NewEytzinger(slices.Clone(sorted))
	newSet := func() map[uint64]struct{} {
		set := make(map[uint64]struct{}, size)
		for _, guid := range sorted {
			set[guid] = struct{}{}
		}
		return set
	}
	set := newSet()
	ask := func(name string, contains func(uint64) bool) {
		b.Run(name, func(b *testing.B) { repeat(b, func(i int) { contains(questions[i%len(questions)]) }) })
	}
	ask("eytzinger", func(guid uint64) bool { _, found := tree.Find(guid); return found })
	ask("sorted", func(guid uint64) bool { _, found := slices.BinarySearch(sorted, guid); return found })
	ask("map", func(guid uint64) bool { _, found := set[guid]; return found })
	b.Run("build-map", func(b *testing.B) { repeat(b, func(int) { newSet() }) })
}

// repeat also reports CPU time, which holds up on a busy machine.
func repeat(b *testing.B, do func(i int)) {
	now := func() int64 {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	start := now()
	for i := 0; b.Loop(); i++ {
		do(i)
	}
	b.ReportMetric(float64(now()-start)/float64(b.N), "cpu-ns/op")
}

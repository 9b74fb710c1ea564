package memo

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
)

var kind = KindOf("test", 1)

// fileOf returns a memo file of keys and values in turn.
func fileOf(pairs ...string) []byte {
	m := New(nil, true)
	for pair := range slices.Chunk(pairs, 2) {
		m.Computed(kind.Key([]byte(pair[0])), func() []byte { return []byte(pair[1]) })
	}
	return m.Encode()
}

func joined(t *testing.T, record bool, contents ...[]byte) *Memo {
	t.Helper()
	var files []*File
	for _, data := range contents {
		f, err := Open(data)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, f)
	}
	return New(files, record)
}

func TestFilesAreJoined(t *testing.T) {
	m := joined(t, false, fileOf("a", "one", "b", "two"), fileOf("a", "one", "b", "other"))
	for key, want := range map[string]string{"a": "[one]", "b": "[two other]", "c": "[]"} {
		if got := fmt.Sprintf("%s", slices.Collect(m.Values(kind.Key([]byte(key))))); got != want {
			t.Errorf("%s has %s, want %s", key, got, want)
		}
	}
	if got := slices.Collect(m.Values(KindOf("test", 2).Key([]byte("a")))); got != nil {
		t.Errorf("a later version of the stage gets %s", got)
	}
}

func TestValuesOfOneKeyAreBounded(t *testing.T) {
	var pairs []string
	for i := range 1000 {
		pairs = append(pairs, "a", fmt.Sprint(i))
	}
	if got := len(slices.Collect(joined(t, false, fileOf(pairs...)).Values(kind.Key([]byte("a"))))); got != maxValues {
		t.Errorf("got %d values", got)
	}
}

func TestNewMemoHoldsWhatWasUsed(t *testing.T) {
	m, key := joined(t, true, fileOf("used", "one", "unused", "two")), kind.Key([]byte("used"))
	m.Computed(kind.Key([]byte("new")), func() []byte { return []byte("three") })
	for value := range m.Values(key) {
		m.Reused(key, value)
	}
	if !bytes.Equal(m.Encode(), fileOf("used", "one", "new", "three", "new", "three")) {
		t.Error("it holds other results, or their order matters")
	}
}

// FuzzOpen checks that a changed file gives no results.
func FuzzOpen(f *testing.F) {
	whole := fileOf("a", "one", "b", "two")
	f.Add(whole)
	f.Add(whole[:len(whole)-8])
	f.Add(slices.Concat([]byte(magic), []byte{version + 1}, whole[len(magic)+1:]))
	f.Fuzz(func(t *testing.T, data []byte) {
		if file, err := Open(data); (err == nil && len(file.entries) > 0) != bytes.Equal(data, whole) {
			t.Fatalf("opening it gave %v", err)
		}
	})
}

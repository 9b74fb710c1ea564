package index

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzOpen checks that no index is accepted for a binary but its own, as it was written.
func FuzzOpen(f *testing.F) {
	path := filepath.Join(f.TempDir(), "app")
	cmd := exec.Command("gcc", "-xc", "-", "-Wl,--emit-relocs", "-o", path)
	cmd.Stdin = strings.NewReader("int main(void) { return 0; }")
	if output, err := cmd.CombinedOutput(); err != nil {
		f.Fatalf("%v\n%s", err, output)
	}
	built := indexFile(f, path, 1)
	whole := bytes.Join(built.Encode(1), nil)
	f.Add(whole)
	f.Add(whole[:len(whole)-8])
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := Open(data, built.File, 1); (err == nil) != bytes.Equal(data, whole) {
			t.Fatalf("opening it gave %v", err)
		}
	})
}

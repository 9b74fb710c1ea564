package wrapper

import (
	"slices"
	"testing"
)

const clangRecord = "\x04\x00\x00\x00/sdk/bin/clang\x00\x00\x00\x00clang\x00-fuse-ld=lld\x00\x00@a b\x00HOME=/\x00"

func TestProcArgs(t *testing.T) {
	program, args, err := parseProcArgs([]byte(clangRecord))
	if err != nil || program != "/sdk/bin/clang" || !slices.Equal(args, []string{"-fuse-ld=lld", "", "@a b"}) {
		t.Errorf("got %q, %q, %v", program, args, err)
	}
	for size := range len(clangRecord) - len("HOME=/\x00") {
		if _, args, err := parseProcArgs([]byte(clangRecord[:size])); err == nil {
			t.Errorf("the first %d bytes gave %q", size, args)
		}
	}
}

func FuzzProcArgs(f *testing.F) {
	f.Add([]byte(clangRecord))
	f.Fuzz(func(t *testing.T, record []byte) {
		if _, args, err := parseProcArgs(record); err == nil && byte(len(args)+1) != record[0] {
			t.Errorf("%q gave %q", record, args)
		}
	})
}

func TestDescendantsKeepOrphans(t *testing.T) {
	const first, guard, driver, collect2, linker, other = 1, 10, 11, 12, 13, 20
	known := descendants(map[int]int{guard: first, driver: guard, collect2: driver, other: first}, guard, nil)
	if !slices.Equal(known, []int{driver, collect2}) {
		t.Errorf("at first: %v", known)
	}
	// The driver has died, and its child has started another.
	left := descendants(map[int]int{guard: first, collect2: first, linker: collect2, other: first}, guard, known)
	if !slices.Equal(left, []int{collect2, linker}) {
		t.Errorf("later: %v", left)
	}
}

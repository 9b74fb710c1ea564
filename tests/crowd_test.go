package tests

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"syscall"

	"github.com/rogpeppe/go-internal/testscript"
)

// crowd copies an instrumented binary, and makes the copy start as if threads had just been seen running at once.
// One thread then runs mostly the code that does not count, and takes a turn at counting now and then.
func crowd(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return err
	}
	// The start-up code sets the mode with `movb $0, (%r12)` before a call, or with `mov w1, #0; strb w1, [x20]`.
	setMode, setCrowded := "\x41\xc6\x04\x24\x00\xe8", "\x41\xc6\x04\x24\x02"
	if file.Machine == elf.EM_AARCH64 {
		setMode, setCrowded = "\x01\x00\x80\x52\x81\x02\x00\x39", "\x41"
	}
	section := file.Section(".text.postlink.runtime")
	runtime := data[section.Offset:][:section.Size]
	if n := bytes.Count(runtime, []byte(setMode)); n != 1 {
		return fmt.Errorf("%s sets its mode in %d places", from, n)
	}
	copy(runtime[bytes.Index(runtime, []byte(setMode)):], setCrowded)
	// A child forked by another test must not inherit a descriptor that writes to the program.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(to, data, 0o777)
}

// crowded INSTRUMENTED COPY is crowd for scripts.
func crowded(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 2 {
		ts.Fatalf("usage: crowded INSTRUMENTED COPY")
	}
	ts.Check(crowd(ts.MkAbs(args[0]), ts.MkAbs(args[1])))
}

package verify_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/engine/internal/base/parallel"
)

// manyFunctions returns a program whose lists of relocations, FDEs and symbols are each checked in several parts.
// call is the machine's name for that instruction. The program is never run.
func manyFunctions(call string) string {
	const count = 2500
	var text strings.Builder
	function := func(name string) {
		fmt.Fprintf(&text, ".text\n.globl %[1]s\n.type %[1]s, %%function\n%[1]s:\n.cfi_startproc\n%[2]s f0\nnop\nret\n.cfi_endproc\n.size %[1]s, .-%[1]s\n", name, call)
	}
	for i := range count {
		function(fmt.Sprint("f", i))
		fmt.Fprintf(&text, ".data\n.balign 8\npointer%[1]d: .quad f%[1]d\n", i)
	}
	function("main")
	return text.String() + ".section .note.GNU-stack, \"\"\n"
}

// TestFirstFaultIsNamedByAnyNumberOfWorkers damages two late parts of each long list.
func TestFirstFaultIsNamedByAnyNumberOfWorkers(t *testing.T) {
	faults := []struct {
		name, message string
		damage        func(p *pair, number string)
	}{
		{"pointer", `held the address of .* "f1500", and now holds none`, func(p *pair, n string) { put(p.out, p.old("pointer"+n)+4, 1) }},
		{"symbol", `the symbol "f(1500|2400)" at .* does not match`, func(p *pair, n string) { p.symbol(p.out, "f"+n).Size++ }},
		{"FDE", `in "f1500": has an FDE at .* that differs`, func(p *pair, n string) {
			const rememberState = 0x0a
			_, data := p.frame(p.old("f" + n))
			data[1] = rememberState
		}},
	}
	for command, call := range map[string]string{"gcc -pie": "call", "gcc -no-pie": "call", "aarch64-linux-gnu-gcc -no-pie": "bl"} {
		t.Run(command, func(t *testing.T) {
			in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
			compiler, kind, _ := strings.Cut(command, " ")
			build := exec.Command(compiler, kind, "-Wl,--emit-relocs", "-x", "assembler", "-", "-o", in)
			build.Stdin = strings.NewReader(manyFunctions(call))
			if text, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, text)
			}
			must(engine.Optimize(t.Context(), engine.OptimizeOptions{Binary: in, Output: out, Shuffle: 1}))
			sample := load(t, in, out)
			if err := sample.checkWith(4); err != nil {
				t.Fatalf("false alarm: %v", err)
			}
			for _, fault := range faults {
				p := sample.clone(t)
				fault.damage(p, "1500")
				fault.damage(p, "2400")
				alone := p.check()
				if alone == nil || !regexp.MustCompile(fault.message).MatchString(alone.Error()) {
					t.Fatalf("%s: got %v, want %s", fault.name, alone, fault.message)
				}
				for _, workers := range []parallel.Workers{2, 7} {
					if err := p.checkWith(workers); err == nil || err.Error() != alone.Error() {
						t.Errorf("%s: %d workers say %v, but one says %v", fault.name, workers, err, alone)
					}
				}
			}
		})
	}
}

package wrapper

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func parse(t *testing.T, line string) *command {
	t.Helper()
	words, d := splitWords(line), driverDialect
	if words[0] == "ld" {
		d = linkerDialect
	}
	c, err := parseCommand(d, words[1:])
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestOutput(t *testing.T) {
	for _, line := range []string{
		"cc -o x", "cc -ox", "cc --output x", "cc --output=x", "cc -o y -o x", "cc -Wl,-o,x -o y", "cc -Wl,-ox",
		"cc -Wl,-o -Wl,x", "cc -Wl,--output=x", "cc -Xlinker -o -Xlinker x", "cc --for-linker=--output=x",
		"cc -o x -MT -oy", "cc -o x -Wl,--oformat=elf64-x86-64,--orphan-handling=warn,--omagic,-O1",
		"ld -o x", "ld -ox", "ld --output x", "ld -o x -plugin-opt -oy", "ld -o x -orphan-handling=warn",
	} {
		if got := parse(t, line).output(); got != "x" {
			t.Errorf("%s: the output is %q", line, got)
		}
	}
}

func TestLinks(t *testing.T) {
	for want, lines := range map[bool][]string{
		true: {
			"cc a.o", "cc -lapp", "cc -xc -", "cc -v a.o", "cc -MD -MF a.d a.c", "cc a.o -Wl,-E", "cc a.o -Xlinker -S",
			"cc a.o -Wl,-M", "cc -shared a.o", "cc -Wl,--whole-archive,a.a", "cc a.o -dumpbase a", "ld a.o -rpath x",
		},
		false: {
			"cc", "cc -v", "cc -c a.c", "cc -S a.c", "cc -E a.c", "cc -MM a.c", "cc -r a.o", "cc a.o -Wl,-r", "cc a.hpp -o a.gch",
			"cc -x c++-header a.cc", "cc -print-prog-name=ld a.o", "cc -dumpmachine", "cc -fsyntax-only a.c", "cc -### a.o",
			"cc a.o -Wl,-plugin-opt,thinlto-index-only=a", "ld -v", "ld -m elf_x86_64 -V", "ld -Ur a.o", "ld --relocatable a.o",
		},
	} {
		for _, line := range lines {
			if got := parse(t, line).links(); got != want {
				t.Errorf("%s: links is %v", line, got)
			}
		}
	}
}

func TestStripOptionsAreTakenOut(t *testing.T) {
	for line, want := range map[string]struct {
		flags []stripFlag
		args  string
	}{
		"cc a.o -Wl,-S -s":                           {[]stripFlag{stripAll, stripDebug}, "a.o"},
		"cc a.o -Wl,-O1,--strip-all":                 {[]stripFlag{stripAll}, "a.o -Xlinker -O1"},
		"cc a.o -Xlinker --strip-deb":                {[]stripFlag{stripDebug}, "a.o"},
		"cc a.o -o -s -Wl,-soname,-s":                {nil, "a.o -o -s -Wl,-soname,-s"},
		"ld a.o -strip-all -static -Xx":              {[]stripFlag{stripAll, discardLabels, discardAll}, "a.o -static"},
		"cc a.o -Wl,-rpath,@loader_path/":            {nil, "a.o -Wl,-rpath,@loader_path/"},
		"cc a.o -Wl,--retain-symbols-file -Wl,k":     {[]stripFlag{retainSymbols}, "a.o"},
		"ld a.o -z now -z nosectionheader":           {[]stripFlag{noSectionHeaders}, "a.o -z now"},
		"ld a.o --strip-debug-gdb --strip-discarded": {nil, "a.o --strip-debug-gdb --strip-discarded"},
	} {
		if c := parse(t, line); !slices.Equal(c.stripFlags, want.flags) || strings.Join(c.args, " ") != want.args {
			t.Errorf("%s: got %v %q, want %v", line, c.stripFlags, c.args, want)
		}
	}
}

func TestResponseFileAsSavedOnWindows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "args")
	if err := os.WriteFile(path, []byte("\ufeff-o\r\n\r\n'a b'\\ c \"\" \"it's\"\r\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	got, err := expandResponseFiles([]string{"@" + path}, 0)
	if want := []string{"-o", "a b c", "", "it's"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func FuzzCommand(f *testing.F) {
	f.Add(`-o 'a b' -Wl,-s,-o,x -Xlinker \" ""`)
	f.Fuzz(func(t *testing.T, text string) {
		words := splitWords(strings.ReplaceAll(text, "@", "")) // Read no files.
		if again := splitWords(string(joinWords(words))); !slices.Equal(again, words) {
			t.Errorf("%q came back as %q", words, again)
		}
		for _, d := range []dialect{driverDialect, linkerDialect} {
			c, _ := parseCommand(d, words)
			if again, _ := parseCommand(d, c.args); slices.Contains(again.stripFlags, stripAll) || again.output() != c.output() {
				t.Errorf("%q became %q", words, c.args)
			}
		}
	})
}

func TestOutputKey(t *testing.T) {
	for output, want := range map[string]string{
		"bazel-out/k8-opt-ST-1/bin/bin/app":      "bin/app",
		"./bazel-out/cfg/bin/external/other/app": "external/other/app",
		"bazel-out/other/k8-opt/bin/bin/app":     "external/other/bin/app",
		"/usr/bin/app":                           "",
	} {
		if got := outputKey(output); got != want {
			t.Errorf("%s: got %q, want %q", output, got, want)
		}
	}
}

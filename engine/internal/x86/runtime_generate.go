//go:build ignore

// This program assembles runtime.asm and writes it as Go source to the file
// that its argument names.
package main

import (
	"bytes"
	"debug/elf"
	"flag"
	"fmt"
	"go/format"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	flag.Parse()
	if err := generate(flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func generate(output string) error {
	dir, err := os.MkdirTemp("", "runtime")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	object := filepath.Join(dir, "runtime.o")
	if out, err := exec.Command("as", "--64", "--fatal-warnings", "-o", object, "runtime.asm").CombinedOutput(); err != nil {
		return fmt.Errorf("as: %w\n%s", err, out)
	}
	file, err := elf.Open(object)
	if err != nil {
		return err
	}
	defer file.Close()
	if file.Section(".rela.text") != nil {
		return fmt.Errorf("runtime.asm must need no relocation")
	}
	code, err := file.Section(".text").Data()
	if err != nil {
		return err
	}
	symbols, err := file.Symbols()
	if err != nil {
		return err
	}

	var source bytes.Buffer
	source.WriteString("// Code generated from runtime.asm by runtime_generate.go. DO NOT EDIT.\n\npackage x86\n\n")
	source.WriteString("// Offsets in runtimeCode.\nconst (\n")
	for _, symbol := range symbols {
		if elf.ST_BIND(symbol.Info) == elf.STB_GLOBAL {
			fmt.Fprintf(&source, "runtime%s%s = %#x\n", strings.ToUpper(symbol.Name[:1]), symbol.Name[1:], symbol.Value)
		}
	}
	source.WriteString(")\n\nconst runtimeCode = \"\"")
	for line := range slices.Chunk(code, 24) {
		source.WriteString(" +\n\"")
		for _, b := range line {
			fmt.Fprintf(&source, `\x%02x`, b)
		}
		source.WriteString(`"`)
	}
	formatted, err := format.Source(append(source.Bytes(), '\n'))
	if err != nil {
		return err
	}
	return os.WriteFile(output, formatted, 0o666)
}

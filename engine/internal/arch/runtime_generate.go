//go:build ignore

// This program assembles the runtime.asm of the working folder. Its arguments are that
// package's name, and the file to which it writes the result as Go source.
package main

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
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
	if err := generate(flag.Arg(0), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

// assemblers has the name that each package's assembler has on any host.
var assemblers = map[string]string{"amd64": "x86_64-linux-gnu-as", "arm64": "aarch64-linux-gnu-as"}

func generate(name, output string) error {
	dir, err := os.MkdirTemp("", "runtime")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	object := filepath.Join(dir, "runtime.o")
	if out, err := exec.Command(assemblers[name], "--fatal-warnings", "-o", object, "runtime.asm").CombinedOutput(); err != nil {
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
	frames, err := linkFrames(file)
	if err != nil {
		return err
	}
	symbols, err := file.Symbols()
	if err != nil {
		return err
	}

	var source bytes.Buffer
	fmt.Fprintf(&source, "// Code generated from runtime.asm by runtime_generate.go. DO NOT EDIT.\n\npackage %s\n\n", name)
	source.WriteString("// Offsets in runtimeCode.\nconst (\n")
	for _, symbol := range symbols {
		if elf.ST_BIND(symbol.Info) == elf.STB_GLOBAL {
			fmt.Fprintf(&source, "runtime%s%s = %#x\n", strings.ToUpper(symbol.Name[:1]), symbol.Name[1:], symbol.Value)
		}
	}
	source.WriteString(")\n\n")
	writeConstant(&source, "runtimeCode", code)
	source.WriteString("// runtimeFrames is the runtime's .eh_frame, linked as if it lay at the same address as the code.\n")
	writeConstant(&source, "runtimeFrames", frames)
	formatted, err := format.Source(source.Bytes())
	if err != nil {
		return err
	}
	return os.WriteFile(output, formatted, 0o666)
}

// linkFrames returns .eh_frame with its relocations applied, all of which are distances to .text in four bytes.
func linkFrames(file *elf.File) ([]byte, error) {
	frames, err := file.Section(".eh_frame").Data()
	if err != nil {
		return nil, err
	}
	section := file.Section(".rela.eh_frame")
	relocations := make([]elf.Rela64, section.Size/section.Entsize)
	if err := binary.Read(section.Open(), binary.LittleEndian, relocations); err != nil {
		return nil, err
	}
	for _, r := range relocations {
		binary.LittleEndian.PutUint32(frames[r.Off:], uint32(r.Addend)-uint32(r.Off))
	}
	return frames, nil
}

func writeConstant(source *bytes.Buffer, name string, data []byte) {
	fmt.Fprintf(source, `const %s = ""`, name)
	for line := range slices.Chunk(data, 24) {
		source.WriteString(" +\n\"")
		for _, b := range line {
			fmt.Fprintf(source, `\x%02x`, b)
		}
		source.WriteString(`"`)
	}
	source.WriteString("\n\n")
}

//go:build ignore

// This program assembles runtime.asm and writes it as Go source to the file
// that its argument names.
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
	frames, err := linkFrames(file)
	if err != nil {
		return err
	}
	symbols, err := file.Symbols()
	if err != nil {
		return err
	}

	var source bytes.Buffer
	source.WriteString("// Code generated from runtime.asm by runtime_generate.go. DO NOT EDIT.\n\npackage amd64\n\n")
	source.WriteString("// Offsets in runtimeCode.\nconst (\n")
	for _, symbol := range symbols {
		if elf.ST_BIND(symbol.Info) == elf.STB_GLOBAL {
			fmt.Fprintf(&source, "runtime%s%s = %#x\n", strings.ToUpper(symbol.Name[:1]), symbol.Name[1:], symbol.Value)
		}
	}
	source.WriteString(")\n\n")
	writeConstant(&source, "runtimeCode", code)
	source.WriteString("// RuntimeFrames is the runtime's .eh_frame, linked as if it lay at the same address as the code.\n")
	writeConstant(&source, "RuntimeFrames", frames)
	formatted, err := format.Source(source.Bytes())
	if err != nil {
		return err
	}
	return os.WriteFile(output, formatted, 0o666)
}

// linkFrames returns .eh_frame with its relocations applied, all of which are R_X86_64_PC32 against .text.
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

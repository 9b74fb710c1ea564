package golang

import (
	"debug/elf"
	"encoding/binary"
	"errors"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// These symbols start what the rewrite must find in a program's data.
const (
	functionValuesSymbol = "go:funcdesc"
	lastModuleSymbol     = "runtime.lastmoduledatap"
)

// RestoreSymbols gives a Go program that was linked with -s the symbols that its tables imply. They are in no section of the file.
func RestoreSymbols(file *elffile.File) error {
	if len(file.Symbols.List) > 0 {
		return nil
	}
	p, err := Read(file)
	if p == nil {
		return err
	}
	t := symbolTable{file: file, SymbolTable: elffile.SymbolTable{List: make([]elffile.Symbol, 1, len(p.entries)+4), Strings: []byte{0}}}
	p.nameFunctions(&t)
	switch places := p.pointersTo(p.moduleAddr); len(places) {
	case 0:
	case 1:
		t.add(lastModuleSymbol, elf.STT_OBJECT, places[0], 8)
	default:
		return errors.New("is a stripped Go program that refers to the runtime's module; link it without -s, and optimize it with --strip")
	}
	// In a PIE, the types have a section without strings, and relocations show the function values.
	if start, end := p.findFunctionValues(); end > start && !file.IsPIC() {
		t.add("go:string.*", elf.STT_OBJECT, p.findEndOfTypes(start), 0)
		t.add(functionValuesSymbol, elf.STT_OBJECT, start, 0)
		t.add("runtime.gcbits.*", elf.STT_OBJECT, end, 0)
	}
	file.Symbols = t.SymbolTable
	return nil
}

type symbolTable struct {
	elffile.SymbolTable
	file *elffile.File
}

func (t *symbolTable) add(name string, kind elf.SymType, addr, size uint32) {
	if home := t.file.SectionAt(addr); home != nil {
		t.List = append(t.List, elffile.Symbol{
			Name: uint32(len(t.Strings)), Info: elf.ST_INFO(elf.STB_GLOBAL, kind), Shndx: uint16(home.Index), Value: uint64(addr), Size: uint64(size),
		})
		t.Strings = append(append(t.Strings, name...), 0)
	}
}

// nameFunctions spells names as the linker does, so that one profile fits a program with and without -s.
// The tables don't show which assembly has Go's own calling convention, so all of it gets the other's suffix.
func (p *Program) nameFunctions(t *symbolTable) {
	var functions []function
	// hasGo says of each name that a function in Go bears it, and not only a wrapper between the two calling conventions.
	hasGo := map[string]bool{}
	for i := range len(p.entries) - 1 {
		if f, ok := p.function(i); ok {
			functions = append(functions, f)
			hasGo[p.nameOf(f)] = hasGo[p.nameOf(f)] || f.flags&assemblyFlag == 0 && f.kind != wrapperKind
		}
	}
	for _, f := range functions {
		name, size := p.nameOf(f), uint32(0)
		if f.flags&assemblyFlag != 0 || f.kind == wrapperKind && hasGo[name] {
			name += ".abi0"
		}
		for end := range runsOf(p.values, f.frameSizes) {
			size = end
		}
		t.add(name, elf.STT_FUNC, f.addr, min(size, f.end-f.addr))
	}
}

// pointersTo returns the words that hold addr, in the data that the collector does not scan.
func (p *Program) pointersTo(addr uint32) (places []uint32) {
	data := slice{addr: p.module.plainData, length: (p.module.plainDataEnd - p.module.plainData) / 8}
	words := append([]uint64(nil), flat.Records[uint64](p.content(data, 8))...)
	p.relocate(words, data.addr)
	for i, word := range words {
		if word == uint64(addr) {
			places = append(places, uint32(data.addr)+8*uint32(i))
		}
	}
	return places
}

// findFunctionValues returns the last long run of functions' addresses before the collector's data.
// Only the types' pointer masks lie between the two (cmd/link/internal/sym/symkind.go).
func (p *Program) findFunctionValues() (start, end uint32) {
	const long = 16
	constants := p.content(slice{addr: p.module.types, length: (p.module.collectorData - p.module.types) / 8}, 8)
	run := 0
	for at := len(constants); at > 0; at -= 8 {
		value := binary.LittleEndian.Uint64(constants[at-8:])
		if _, isEntry := p.functionAt(uint32(value)); isEntry && value < vaddr.Limit {
			run++
		} else if run < long {
			run = 0
		} else {
			return uint32(p.module.types) + uint32(at), uint32(p.module.types) + uint32(at+8*run)
		}
	}
	return 0, 0
}

// findEndOfTypes returns the end of the last method table. The strings after the types may hold
// another Go program, but its types' pointer masks can't lie above this one's function values.
func (p *Program) findEndOfTypes(functionValues uint32) uint32 {
	start := uint32(p.module.types)
	types, end := p.file.At(start)[:functionValues-start], uint32(1)
	for at := uint32(0); int(at)+typeSize <= len(types); at += 8 {
		if first, methods := methodsAt(types, at); len(methods) > 0 && flat.Records[typeHeader](types[at:])[0].mask >= uint64(functionValues) {
			end = first + uint32(len(flat.Bytes(methods)))
		}
	}
	return start + end
}

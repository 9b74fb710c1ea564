package golang

import (
	"debug/elf"
	"encoding/binary"
	"errors"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// These symbols name data that a rewrite has to find.
const (
	functionValuesSymbol = "go:funcdesc"
	firstModuleSymbol    = "runtime.firstmoduledata"
	LastModuleSymbol     = "runtime.lastmoduledatap"
)

// RestoreSymbols gives a Go program that was linked with -s the symbols that its tables imply. They exist only in memory.
func RestoreSymbols(file *elffile.File) error {
	if len(file.Symbols.List) > 0 {
		return nil
	}
	p, err := Read(file)
	if p == nil {
		return err
	}
	t := symbolTable{file: file, SymbolTable: elffile.SymbolTable{List: make([]elffile.Symbol, 1, len(p.ftab)+4), Strings: []byte{0}}}
	p.nameFunctions(&t)
	switch places := p.pointersTo(p.ModuleAddr); len(places) {
	case 0:
	case 1:
		t.add(LastModuleSymbol, elf.STT_OBJECT, places[0], 8)
	default:
		return errors.New("is a stripped Go program that refers to the runtime's module; link it without -s, and optimize it with --strip")
	}
	t.add(firstModuleSymbol, elf.STT_OBJECT, p.ModuleAddr, p.ModuleSize())
	// In a PIE, the types have a section without strings, and relocations show the function values.
	if !file.IsPIC() {
		p.nameGroups(&t)
	}
	file.Symbols = t.SymbolTable
	return nil
}

// nameGroups marks the end of the types and the bounds of the function values.
func (p *Program) nameGroups(t *symbolTable) {
	switch p.release.funcValues {
	case amongFuncData:
		if start, ok := p.file.Base.In(p.Module.GoFunc); ok {
			t.add("go:string.*", elf.STT_OBJECT, p.findEndOfTypes(start), 0)
		}
	case afterStrings:
		if start, end := p.findFunctionValues(); end > start {
			t.add("go:string.*", elf.STT_OBJECT, p.findEndOfTypes(start), 0)
			t.add(functionValuesSymbol, elf.STT_OBJECT, start, 0)
			t.add("runtime.gcbits.*", elf.STT_OBJECT, end, 0)
		}
	case inOwnSection:
		if s := p.file.Section(".go.func"); s != nil && s.Has(elf.SHF_ALLOC) {
			t.add(functionValuesSymbol, elf.STT_OBJECT, s.Start(), 0)
		}
	}
}

type symbolTable struct {
	elffile.SymbolTable
	file *elffile.File
}

func (t *symbolTable) add(name string, kind elf.SymType, addr vaddr.In, size uint32) {
	if home := t.file.SectionAt(addr); home != nil {
		t.List = append(t.List, elffile.Symbol{
			Name: uint32(len(t.Strings)), Info: elf.ST_INFO(elf.STB_GLOBAL, kind), Shndx: uint16(home.Index), Value: vaddr.Virtual(t.file.Base, addr), Size: uint64(size),
		})
		t.Strings = append(append(t.Strings, name...), 0)
	}
}

// nameFunctions spells names as the linker does, so that one profile fits a program with and without -s.
// The linker adds ".abi0" to functions with the old calling convention, ABI0. The tables don't show
// which assembly has the new one, so all assembly gets the suffix.
func (p *Program) nameFunctions(t *symbolTable) {
	var functions []Func
	// hasGo holds the names of real Go functions. A wrapper with such a name is that function's ABI0 entry.
	hasGo := map[string]bool{}
	for i := range p.funcCount() {
		if f, ok := p.function(i); ok {
			functions = append(functions, f)
			hasGo[p.nameOf(f)] = hasGo[p.nameOf(f)] || f.Flag&funcFlagAsm == 0 && f.FuncID != funcIDWrapper
		}
	}
	for _, f := range functions {
		name, size := p.nameOf(f), uint32(0)
		if f.Flag&funcFlagAsm != 0 || f.FuncID == funcIDWrapper && hasGo[name] {
			name += ".abi0"
		}
		for end := range PCValues(p.PCTab, f.PCSP, p.Quantum) {
			size = uint32(end)
		}
		t.add(name, elf.STT_FUNC, f.Code.Start, min(size, f.Code.Size()))
	}
}

// pointersTo returns the words that hold addr, in the data that the collector does not scan.
func (p *Program) pointersTo(addr vaddr.In) (places []vaddr.In) {
	data := Slice{Addr: p.Module.NoPtrData, Len: (p.Module.ENoPtrData - p.Module.NoPtrData) / 8}
	words := append([]uint64(nil), flat.Records[uint64](p.content(data, 8))...)
	p.relocate(words, data.Addr)
	for i, word := range words {
		if word == vaddr.Virtual(p.file.Base, addr) {
			places = append(places, p.file.Address(data.Addr+8*uint64(i)))
		}
	}
	return places
}

// findFunctionValues returns the last long run of functions' addresses before the collector's data.
// Only the types' pointer masks lie between the two (cmd/link/internal/sym/symkind.go).
func (p *Program) findFunctionValues() (start, end vaddr.In) {
	constants := p.content(Slice{Addr: p.Module.Types, Len: (p.Module.GCData - p.Module.Types) / 8}, 8)
	run := 0
	for at := len(constants); at > 0; at -= 8 {
		if p.isEntry(binary.LittleEndian.Uint64(constants[at-8:])) {
			run++
		} else if run < manyFunctionValues {
			run = 0
		} else {
			start = p.file.Address(p.Module.Types + uint64(at))
			return start, vaddr.Add(start, uint32(8*run))
		}
	}
	return 0, 0
}

// findEndOfTypes returns the end of the last method table. The strings after the types may embed another Go program,
// with types of its own. A real type is told from those by its pointer mask, which lies between the function values
// and the collector's data. Bytes that only look like a type, as some in a table of lines do, have no such pointer either.
func (p *Program) findEndOfTypes(functionValues vaddr.In) vaddr.In {
	start, _ := p.file.Base.In(p.Module.Types)
	types, end := p.content(Slice{Addr: p.Module.Types, Len: uint64(vaddr.Distance(start, functionValues))}, 1), uint32(1)
	for at := uint32(0); int(at)+typeSize <= len(types); at += 8 {
		first, methods := p.release.methodsAt(types, at)
		if mask := flat.Records[typeHeader](types[at:])[0].gcData; len(methods) > 0 && vaddr.Virtual(p.file.Base, functionValues) <= mask && mask <= p.Module.GCData {
			end = first + uint32(len(flat.Bytes(methods)))
		}
	}
	return vaddr.Add(start, end)
}

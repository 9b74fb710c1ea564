// Package golang reads the tables of Go's runtime, and decides what they mean for a rewrite.
//
// Go's linker keeps no relocations and writes no .eh_frame, so ELF says too little to move Go code safely.
// But the runtime has tables of its own, to scan and grow stacks, and they say more:
//
//	moduledata -> ftab -> a _func in pclntable -> pctab: frame size, line and so on, for each instruction
//	                                           -> gofunc: stack maps, inline tree
//
// [Program.Describe] turns them into facts about functions that name no language, so that no other stage has a case for Go.
// Package gotables writes the tables for moved code.
//
// Tables and fields have the runtime's names, and paths in comments are under $GOROOT/src.
package golang

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/machines"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Program is the Go part of a binary.
type Program struct {
	file    *elffile.File
	release release
	// Module is runtime.firstmoduledata, which is at ModuleAddr.
	Module     ModuleData
	ModuleAddr vaddr.In
	// Text is Module.Text, from which offsets of code count.
	Text vaddr.In
	// Quantum is the unit, in bytes, in which PCTab counts code.
	Quantum uint32
	// These are the contents of the module's slices.
	PCTab, funcnametab, pclntable []byte
	ftab                          []FuncTab
}

// Read returns the Go part of a binary, or nil if it has none. Its errors read as a continuation of the file's name.
func Read(file *elffile.File) (*Program, error) {
	if file.Section(".go.buildinfo") == nil && file.Section(".gopclntab") == nil {
		return nil, nil
	}
	release, err := releaseOf(file)
	if err != nil {
		return nil, err
	}
	p := &Program{file: file, release: release, Quantum: machines.Of(file).InstAlign}
	if err := p.findModule(); err != nil {
		return nil, err
	}
	if err := p.readTables(); err != nil {
		return nil, err
	}
	return p, nil
}

// These are runtime.pcHeader's first field, and the place of its funcnameOffset.
const headerMagic, headerNamesOffset = 0xfffffff1, 32

// findModule looks for a pointer to a header of tables, followed by one to the names that this header locates.
func (p *Program) findModule() error {
	section := p.file.Section(p.release.moduleSection)
	if section == nil || !section.Has(elf.SHF_ALLOC) {
		return fmt.Errorf("is a Go program with no %s section; link it with the linker's own script", p.release.moduleSection)
	}
	words := slices.Clone(flat.Records[uint64](section.Data))
	p.relocate(words, section.Addr)
	offsets, found := p.release.offsets(), 0
	header, names := int(offsets["pcHeader"]/8), int(offsets["funcnametab"]/8)
	for i := range len(words) - int(p.ModuleSize()/8) + 1 {
		if at := words[i+header]; words[i+names] > at && uint32(p.word(at)) == headerMagic && words[i+names] == at+p.word(at+headerNamesOffset) {
			p.Module, p.ModuleAddr = p.release.decodeModule(flat.Bytes(words[i:])), vaddr.Add(section.Start(), uint32(8*i))
			found++
		}
	}
	if found != 1 {
		return elffile.Damaged("bad Go module")
	}
	return nil
}

func (p *Program) readTables() error {
	m := &p.Module
	p.funcnametab, p.PCTab, p.pclntable = p.content(m.FuncNameTab, 1), p.content(m.PCTab, 1), p.content(m.PCLnTable, 1)
	p.ftab = flat.Records[FuncTab](p.content(m.FTab, 8))
	text, startsInside := p.file.Base.In(m.Text)
	_, endsInside := p.file.Base.In(m.MaxPC)
	p.Text = text
	switch {
	case p.funcnametab == nil || p.PCTab == nil || p.pclntable == nil || len(p.ftab) < 2 || !startsInside || !endsInside || m.Text > m.MaxPC:
		return elffile.Damaged("bad Go module")
	case m.PluginPath.Len > 0 || m.ModuleName.Len > 0:
		return errors.New("is a Go plugin or was linked with -linkshared; only a binary with a Go runtime of its own can be rewritten")
	case m.TextSectMap.Len > 1:
		return errors.New("is a Go program with several text sections; link it without -debugtextsize")
	// The runtime would not start with these either (runtime.moduledataverify1).
	case !slices.IsSortedFunc(p.ftab, ByEntry) || m.Text+uint64(p.ftab[0].EntryOff) != m.MinPC || m.Text+uint64(p.ftab[len(p.ftab)-1].EntryOff) != m.MaxPC:
		return elffile.Damaged("bad list of Go functions")
	}
	return nil
}

// relocate applies the relative relocations to a copy of the words at a virtual address.
// Some linkers leave such a word zero in the file.
func (p *Program) relocate(words []uint64, addr uint64) {
	for _, table := range p.file.Loaded {
		if !table.Is(elf.SHT_RELA) {
			continue
		}
		for _, r := range flat.Records[elffile.Relocation](table.Data) {
			if i := (r.Addr - addr) / 8; i < uint64(len(words)) && machines.Of(p.file).KindOf(&r) == arch.RelocRelative {
				words[i] = uint64(r.Addend)
			}
		}
	}
}

// content returns the bytes of a slice in the input, or nil if they are not all there.
func (p *Program) content(s Slice, elementSize uint64) []byte {
	addr, ok := p.file.Base.In(s.Addr)
	if data := p.file.At(addr); ok && s.Len <= uint64(len(data))/elementSize {
		return data[:s.Len*elementSize]
	}
	return nil
}

// word returns the eight bytes at a virtual address, or 0.
func (p *Program) word(addr uint64) uint64 {
	if data := p.content(Slice{Addr: addr, Len: 1}, 8); data != nil {
		return binary.LittleEndian.Uint64(data)
	}
	return 0
}

// Symbol returns the address of one of the input's symbols.
func (p *Program) Symbol(name string) (addr vaddr.In, found bool) {
	symbols := &p.file.Symbols
	for i := range symbols.List {
		sym := &symbols.List[i]
		if bytes.HasPrefix(symbols.Strings[min(int(sym.Name), len(symbols.Strings)):], []byte(name)) && symbols.Name(uint32(i)) == name && p.file.Home(sym) != nil {
			return p.file.Address(sym.Value), true
		}
	}
	return 0, false
}

// group returns the bytes from start up to the first symbol that is no member. The linker puts objects of one kind,
// such as types, side by side, and often names only the first. So a group ends where a symbol of another kind starts.
func (p *Program) group(start vaddr.In, isMember func(name string) bool) []byte {
	data, symbols := p.file.At(start), &p.file.Symbols
	for i := range symbols.List {
		if size := symbols.List[i].Value - vaddr.Virtual(p.file.Base, start); size > 0 && size < uint64(len(data)) && !isMember(symbols.Name(uint32(i))) {
			data = data[:size]
		}
	}
	return data
}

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
	"debug/buildinfo"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"go/version"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// release is the Go whose tables this package knows. Their magic number does not change with their layout.
const release = "go1.26"

// Program is the Go part of a binary.
type Program struct {
	file *elffile.File
	// Module is runtime.firstmoduledata, which is at ModuleAddr.
	Module     ModuleData
	ModuleAddr vaddr.In
	// Text is Module.Text, from which offsets of code count.
	Text vaddr.In
	// These are the contents of the module's slices.
	PCTab, funcnametab, pclntable []byte
	ftab                          []FuncTab
}

// Read returns the Go part of a binary, or nil if it has none. Its errors read as a continuation of the file's name.
func Read(file *elffile.File) (*Program, error) {
	if file.Section(".go.buildinfo") == nil && file.Section(".gopclntab") == nil {
		return nil, nil
	}
	if err := checkVersion(file); err != nil {
		return nil, err
	}
	p := &Program{file: file}
	if err := p.readModule(); err != nil {
		return nil, err
	}
	return p, nil
}

func checkVersion(file *elffile.File) error {
	info, err := buildinfo.Read(bytes.NewReader(file.Data))
	if err != nil {
		return fmt.Errorf("is a Go program that does not say which Go built it; build it with %s", release)
	}
	// Experiments are listed after a space or a dash.
	if name, _, _ := strings.Cut(info.GoVersion, " "); version.Lang(name) != release {
		return fmt.Errorf("was built by %.40q, whose runtime tables postlink does not know; build it with %s", info.GoVersion, release)
	}
	return nil
}

func (p *Program) readModule() error {
	section := p.file.Section(".go.module")
	if section == nil || !section.Has(elf.SHF_ALLOC) || len(section.Data) != int(ModuleDataSize) {
		return errors.New("is a Go program with no .go.module section; link it with the linker's own script")
	}
	data := bytes.Clone(section.Data)
	p.relocate(flat.Records[uint64](data), section.Addr)
	m := flat.Records[ModuleData](data)[0]
	p.Module, p.ModuleAddr = m, section.Start()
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
			if i := (r.Addr - addr) / 8; i < uint64(len(words)) && amd64.KindOf(&r) == amd64.RelocRelative {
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

// Package golang holds all that the rewriter knows of Go programs.
//
// Go's runtime reads its own tables of the code to scan and grow stacks, so
// moved code must have them too. The old tables stay and describe the old code.
// The new code gets a second module, which the runtime finds as it does a plugin's.
// Paths in comments are under $GOROOT/src.
package golang

import (
	"bytes"
	"cmp"
	"debug/buildinfo"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"go/version"
	"slices"
	"strings"
	"unsafe"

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
	// module is at moduleAddr.
	module     module
	moduleAddr uint32
	// These are the module's tables. The last entry only marks the end.
	names, values, records []byte
	entries                []entry
}

// module is runtime.moduledata (runtime/symtab.go).
type module struct {
	header                                        uint64
	names, units, files, values, records, entries slice
	buckets, minPC, maxPC, text, textEnd          uint64
	plainData, plainDataEnd                       uint64
	_                                             [9]uint64
	collectorData, _                              uint64
	types                                         uint64
	_                                             [2]uint64
	funcData                                      uint64
	_                                             uint64
	textSections, _, itabs                        slice
	_                                             slice
	pluginPath                                    text
	_, _                                          slice
	name                                          text
	_                                             slice
	_, bad                                        uint8
	_                                             [6]uint8
	_                                             [5]uint64
	next                                          uint64
}

const moduleSize = uint32(unsafe.Sizeof(module{}))

type slice struct{ addr, length, capacity uint64 }

type text struct{ _, length uint64 }

// entry says that the code from offset on, counted from the module's text, belongs to a record.
type entry struct{ offset, record uint32 }

func byOffset(a, b entry) int { return cmp.Compare(a.offset, b.offset) }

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
	if section == nil || !section.Has(elf.SHF_ALLOC) || len(section.Data) != int(moduleSize) {
		return errors.New("is a Go program with no .go.module section; link it with the linker's own script")
	}
	data := bytes.Clone(section.Data)
	p.relocate(flat.Records[uint64](data), section.Addr)
	m := flat.Records[module](data)[0]
	p.module, p.moduleAddr = m, section.Start()
	p.names, p.values, p.records = p.content(m.names, 1), p.content(m.values, 1), p.content(m.records, 1)
	p.entries = flat.Records[entry](p.content(m.entries, 8))
	switch {
	case p.names == nil || p.values == nil || p.records == nil || len(p.entries) < 2 || m.maxPC >= vaddr.Limit || m.text > m.maxPC:
		return elffile.Damaged("bad Go module")
	case m.pluginPath.length > 0 || m.name.length > 0:
		return errors.New("is a Go plugin or was linked with -linkshared; only a binary with a Go runtime of its own can be rewritten")
	case m.textSections.length > 1:
		return errors.New("is a Go program with several text sections; link it without -debugtextsize")
	// The runtime would not start with these either (runtime.moduledataverify1).
	case !slices.IsSortedFunc(p.entries, byOffset) || m.text+uint64(p.entries[0].offset) != m.minPC || m.text+uint64(p.entries[len(p.entries)-1].offset) != m.maxPC:
		return elffile.Damaged("bad list of Go functions")
	}
	return nil
}

// relocate completes a copy of the words at addr: not every linker writes a relocation's addend in its place as well.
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

// content returns the bytes of a slice in the input, or nil.
func (p *Program) content(s slice, elementSize uint64) []byte {
	if data := p.file.At(uint32(s.addr)); s.addr < vaddr.Limit && s.length <= uint64(len(data))/elementSize {
		return data[:s.length*elementSize]
	}
	return nil
}

// word returns the eight bytes at addr, or 0.
func (p *Program) word(addr uint64) uint64 {
	if data := p.content(slice{addr: addr, length: 1}, 8); data != nil {
		return binary.LittleEndian.Uint64(data)
	}
	return 0
}

func (p *Program) symbol(name string) (addr uint32, found bool) {
	symbols := &p.file.Symbols
	for i := range symbols.List {
		sym := &symbols.List[i]
		if bytes.HasPrefix(symbols.Strings[min(int(sym.Name), len(symbols.Strings)):], []byte(name)) && symbols.Name(uint32(i)) == name && p.file.Home(sym) != nil {
			return uint32(sym.Value), true
		}
	}
	return 0, false
}

// group returns the bytes of a run of like symbols, which the linker mostly leaves unnamed: from start up to the first stranger.
func (p *Program) group(start uint32, isMember func(name string) bool) []byte {
	data, symbols := p.file.At(start), &p.file.Symbols
	for i := range symbols.List {
		if size := symbols.List[i].Value - uint64(start); size > 0 && size < uint64(len(data)) && !isMember(symbols.Name(uint32(i))) {
			data = data[:size]
		}
	}
	return data
}

// Package plantest makes small programs out of machine code in hex, so that the
// phases after loading can be tested without a compiler, a linker or a file.
package plantest

import (
	"debug/elf"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Spacing is the distance from one function to the next.
const Spacing = 0x100

// Addr returns the address of a program's nth function.
func Addr(n index.FuncID) vaddr.In { return 0x1000 + Spacing*vaddr.In(n) }

// Program is a position-independent program whose functions all can move.
type Program struct {
	cfg.Input
	Graphs []*cfg.Graph
}

// New indexes a program that has the given functions, with IDs in that order.
func New(t *testing.T, functions ...string) *Program {
	t.Helper()
	code := slices.Repeat([]byte{amd64.TrapByte}, Spacing*len(functions))
	file := &elffile.File{Data: code, Header: elf.Header64{Type: uint16(elf.ET_DYN)}}
	file.Segments = []elf.Prog64{{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: uint64(Addr(0)), Filesz: uint64(len(code)), Memsz: uint64(len(code))}}
	file.Sections = []elffile.Section{{}, {Index: 1, Name: ".text", Data: code, Section64: elf.Section64{
		Type: uint32(elf.SHT_PROGBITS), Flags: uint64(elf.SHF_ALLOC | elf.SHF_EXECINSTR), Addr: uint64(Addr(0)), Size: uint64(len(code)), Addralign: 16,
	}}}
	file.Loaded = []*elffile.Section{&file.Sections[1]}
	symbols := &file.Symbols
	symbols.List, symbols.Strings = []elffile.Symbol{{}}, []byte{0}
	for i, text := range functions {
		size := copy(code[Spacing*i:], Bytes(t, text))
		symbols.List = append(symbols.List, elffile.Symbol{
			Name: uint32(len(symbols.Strings)), Info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC), Shndx: 1, Value: uint64(Addr(index.FuncID(i))), Size: uint64(size),
		})
		symbols.Strings = fmt.Appendf(symbols.Strings, "f%d\x00", i)
	}

	p := &Program{}
	var err error
	if p.Index, err = index.Build(file, index.Runtime{}, nil, 1); err != nil {
		t.Fatal(err)
	}
	if p.Unwind, err = cfg.ReadUnwind(file); err != nil {
		t.Fatal(err)
	}
	builder := &p.Builders(1)[0]
	for id := range index.FuncID(len(functions)) {
		g, why := builder.Build(id)
		if g == nil {
			t.Fatalf("function %d can't move: %v", id, why)
		}
		p.Graphs = append(p.Graphs, g)
	}
	return p
}

// Ran returns a function with a profile, given how often it was entered and how often each edge of its graph was taken.
func (p *Program) Ran(id index.FuncID, entries uint64, edges ...uint64) match.Function {
	g := p.Graphs[id]
	counts := cfg.Counts{Entries: entries, Blocks: make([]uint64, len(g.Blocks)), Edges: make([]uint64, len(g.Edges))}
	copy(counts.Edges, edges)
	counts.Blocks[0] = entries
	for i, edge := range g.Edges {
		if edge.To != cfg.Exit {
			counts.Blocks[edge.To] += counts.Edges[i]
		}
	}
	return match.Function{ID: id, Graph: g, Counts: counts}
}

// Bytes decodes hex, in which spaces don't count.
func Bytes(t *testing.T, text string) []byte {
	t.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

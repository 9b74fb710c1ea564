package golang

import (
	"strings"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// manyFunctionValues is fewer than the runtime alone has, and more than other data imitates by chance.
const manyFunctionValues = 16

// functionValues returns the places of the funcvals that capture nothing. Each is one word, the address of its function.
func (p *Program) functionValues() []vaddr.In {
	if p.release.funcValues == amongFuncData {
		return p.functionValuesAmongFuncData()
	}
	start, ok := p.Symbol(functionValuesSymbol)
	if !ok {
		return nil
	}
	return appendWords(nil, start, p.group(start, func(name string) bool { return strings.HasSuffix(name, "·f") }))
}

// functionValuesAmongFuncData relies on the linker's sorting a group by size: the funcvals lie in one run with
// the funcdata of eight bytes. Longer funcdata, such as a stack map, may well hold what looks like a function's address.
func (p *Program) functionValuesAmongFuncData() (sites []vaddr.In) {
	// starts has a bit for each byte of a word at which funcdata starts.
	starts := map[uint64]uint8{}
	for i := range p.funcCount() {
		f, _ := p.function(i)
		for _, offset := range f.FuncData {
			if addr := p.Module.GoFunc + uint64(offset); offset != NoFuncData {
				starts[addr&^7] |= 1 << (addr % 8)
			}
		}
	}
	first := (p.Module.GoFunc + 7) &^ 7
	for i, word := range flat.Records[uint64](p.content(Slice{Addr: first, Len: (p.Module.GCData - first) / 8}, 8)) {
		switch addr := first + 8*uint64(i); {
		case starts[addr] == 1:
		case starts[addr] == 0 && p.isEntry(word):
			sites = append(sites, p.file.Address(addr))
		case len(sites) >= manyFunctionValues:
			return sites
		default:
			sites = nil
		}
	}
	return nil
}

// isEntry reports whether a function starts at a virtual address.
func (p *Program) isEntry(virtual uint64) bool {
	addr, inImage := p.file.Base.In(virtual)
	_, found := p.FuncAt(addr)
	return inImage && found
}

// These are offsets in abi.ITab and abi.InterfaceType (internal/abi).
const itabMethodsOffset, interfaceMethodsOffset = 24, typeSize + 8

// itabMethods returns the places of the methods in the linker's interface tables.
func (p *Program) itabMethods() (sites []vaddr.In) {
	add := func(itab uint64) (size uint64) {
		methods := Slice{Addr: itab + itabMethodsOffset, Len: p.word(p.word(itab) + interfaceMethodsOffset + 8)}
		// The table of a type that does not implement the interface has only this zero.
		if p.word(methods.Addr) == 0 {
			return itabMethodsOffset + 8
		}
		data := p.content(methods, 8)
		sites = appendWords(sites, p.file.Address(methods.Addr), data)
		return itabMethodsOffset + uint64(len(data))
	}
	for _, itab := range flat.Records[uint64](p.content(p.Module.ItabLinks, 8)) {
		add(itab)
	}
	row := Slice{Addr: p.Module.Types + p.Module.ItabOffset, Len: p.Module.ItabSize}
	for at, size := uint64(0), uint64(len(p.content(row, 1))); at < size; {
		at += add(row.Addr + at)
	}
	return sites
}

// appendWords appends the place of each word of data, which lies at start.
func appendWords(sites []vaddr.In, start vaddr.In, data []byte) []vaddr.In {
	for at := range uint32(len(data) / 8) {
		sites = append(sites, vaddr.Add(start, 8*at))
	}
	return sites
}

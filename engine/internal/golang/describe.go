package golang

import (
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// goFlags are what holds for each function that Go's compiler made and that may move.
const goFlags = index.HasPCTables | index.NeedsByteAfter | index.PointersKnown | index.AddressOnlyCalled |
	index.JumpsByLabels | index.DroppableNops | index.NoRedZone | index.ManyChecks

// Describe tells the index what the runtime's tables show, which for a nil program is nothing.
func (p *Program) Describe(workers parallel.Workers) index.Runtime {
	if p == nil {
		return index.Runtime{}
	}
	m := index.Runtime{
		Code:      vaddr.InRange{Start: uint32(p.module.minPC), End: uint32(p.module.maxPC)},
		Functions: make([]index.RuntimeFunc, len(p.entries)-1),
		Fixed:     vaddr.InRange{Start: p.moduleAddr, End: p.moduleAddr + moduleSize},
	}
	workers.Each(len(m.Functions), func(_, i int) {
		m.Functions[i] = index.RuntimeFunc{Immovable: index.UnsupportedUnwind}
		if f, ok := p.function(i); ok {
			m.Functions[i] = index.RuntimeFunc{InRange: vaddr.InRange{Start: f.addr, End: f.end}, Immovable: p.stay(f), Flags: flagsOf(p.nameOf(f))}
			if m.Functions[i].Immovable == index.Movable {
				m.Functions[i].Flags |= goFlags
			}
		}
	})
	// With GODEBUG=fips140=on, the program hashes this code as it starts (crypto/internal/fips140/check).
	// The tables name its bounds even where the symbols don't.
	for i := range m.Functions {
		if f, ok := p.function(i); ok && p.nameOf(f) == "go:textfipsstart" {
			m.Frozen.Start = f.addr
		} else if ok && p.nameOf(f) == "go:textfipsend" {
			m.Frozen.End = f.addr + 1
		}
	}
	if !p.file.IsPIC() {
		m.Pointers = append(p.functionValues(), p.itabMethods()...)
		m.JumpTableEntries = p.jumpTableEntries
	}
	return m
}

func flagsOf(name string) index.Flags {
	// C code holds these addresses, in ways that only its relocations would show.
	if strings.HasPrefix(name, "_cgoexp_") {
		return index.AddressPinned
	}
	for _, prefix := range []string{"morestack", "gcWriteBarrier", "wbMove", "wbZero", "panic", "gopanic", "throw", "fatal"} {
		if rest, ok := strings.CutPrefix(name, "runtime."); ok && strings.HasPrefix(rest, prefix) {
			return index.Cold
		}
	}
	return 0
}

// stay returns why a function can't move.
func (p *Program) stay(f function) index.Reason {
	// Go's linker lists the C code that it links itself, with no tables.
	if f.flags&assemblyFlag != 0 || f.frameSizes == 0 {
		return index.NoPCTables
	}
	if f.flags != 0 || f.kind != normalKind && f.kind != wrapperKind {
		return index.SpecialToRuntime
	}
	// The other marks restart a sequence from its first address. The x86 assembler makes none.
	for _, value := range runsOf(p.values, f.table(safetyTable)) {
		if value != safe && value != unsafeToPreempt {
			return index.SpecialToRuntime
		}
	}
	size := f.end - f.addr
	if tree, ok := p.inlineTree(f); !ok || f.resume >= size || slices.ContainsFunc(tree, func(call inlinedCall) bool { return call.mark >= size }) {
		return index.UnsupportedUnwind
	}
	return index.Movable
}

// functionValues returns the places of the closures that capture nothing, each just a function's address.
func (p *Program) functionValues() (sites []uint32) {
	start, ok := p.symbol(functionValuesSymbol)
	if !ok {
		return nil
	}
	for at := range uint32(len(p.group(start, func(name string) bool { return strings.HasSuffix(name, "·f") })) / 8) {
		sites = append(sites, start+8*at)
	}
	return sites
}

// itabMethods returns the places of the methods in the linker's interface tables (internal/abi/iface.go).
func (p *Program) itabMethods() (sites []uint32) {
	const methodsOffset, methodCountOffset = 24, typeSize + 16
	for _, itab := range flat.Records[uint64](p.content(p.module.itabs, 8)) {
		methods := slice{addr: itab + methodsOffset, length: p.word(p.word(itab) + methodCountOffset)}
		for at := range uint32(len(p.content(methods, 8)) / 8) {
			sites = append(sites, uint32(methods.addr)+8*at)
		}
	}
	return sites
}

package golang

import (
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// goFlags are what holds for each function that Go's compiler made and that may move.
const goFlags = index.HasPCTables | index.NeedsByteAfter | index.PointersKnown | index.OpaqueAddress |
	index.JumpsByLabels | index.DroppableNops | index.NoRedZone | index.ManyChecks

// Describe tells the index what the runtime's tables show, which for a nil program is nothing.
func (p *Program) Describe(workers parallel.Workers) index.Runtime {
	if p == nil {
		return index.Runtime{}
	}
	r := index.Runtime{
		Code:      vaddr.Between(p.file.Address(p.Module.MinPC), p.file.Address(p.Module.MaxPC)),
		Functions: make([]index.RuntimeFunc, p.funcCount()),
		Frozen:    p.fipsCode(),
		// The first module goes on describing the old code.
		Fixed: vaddr.Sized(p.ModuleAddr, p.ModuleSize()),
		IsOwn: p.isOfRuntime,
	}
	// Go's linker lets any package call these, by way of go:linkname.
	for _, name := range []string{"runtime.findfunc", "runtime.findmoduledatap"} {
		if addr, ok := p.Symbol(name); ok {
			r.TableFinders = append(r.TableFinders, addr)
		}
	}
	workers.Each(len(r.Functions), func(_, i int) { r.Functions[i] = p.describeFunc(i) })
	p.markMethods(r.Functions)
	// In a PIE, dynamic relocations show all of these.
	if !p.file.IsPIC() {
		r.Pointers = append(p.functionValues(), p.itabMethods()...)
		r.JumpTableEntries = p.jumpTableEntries
	}
	return r
}

func (p *Program) describeFunc(i int) index.RuntimeFunc {
	f, ok := p.function(i)
	if !ok {
		return index.RuntimeFunc{Immovable: index.UnsupportedUnwind}
	}
	described := index.RuntimeFunc{InRange: f.Code, Immovable: p.whyImmovable(f), Flags: flagsByName(p.nameOf(f))}
	if described.Immovable == index.Movable {
		described.Flags |= goFlags
	}
	return described
}

// isOfRuntime looks through inlining: with a profile, the compiler copies even runtime.FuncForPC into its callers.
func (p *Program) isOfRuntime(entry, addr vaddr.In) bool {
	f, ok := p.FuncAt(entry)
	if !ok {
		return false
	}
	name := p.sourceNameAt(f, vaddr.OffsetFrom(entry, addr))
	return strings.HasPrefix(name, "runtime.") || strings.HasPrefix(name, "runtime/")
}

// markMethods marks the functions in the types' method tables, whose addresses reflection hands out.
func (p *Program) markMethods(functions []index.RuntimeFunc) {
	isMethod := map[vaddr.In]bool{}
	for _, entry := range p.MethodOffsets() {
		isMethod[entry] = true
	}
	for i := range functions {
		if isMethod[functions[i].Start] {
			functions[i].Flags |= index.AddressTaken
		}
	}
}

// fipsCode returns the code that the program hashes as it starts, if GODEBUG=fips140=on (crypto/internal/fips140/check).
// The tables name its bounds even where the symbols don't.
func (p *Program) fipsCode() (code vaddr.InRange) {
	for i := range p.funcCount() {
		if f, ok := p.function(i); ok && p.nameOf(f) == "go:textfipsstart" {
			code.Start = f.Code.Start
		} else if ok && p.nameOf(f) == "go:textfipsend" {
			code.End = f.Code.Start + 1
		}
	}
	return code
}

func flagsByName(name string) index.Flags {
	// C code holds these addresses, in ways that only its relocations would show.
	if strings.HasPrefix(name, "_cgoexp_") {
		return index.AddressPinned
	}
	startsWithAny := func(prefixes ...string) bool {
		rest, ok := strings.CutPrefix(name, "runtime.")
		return ok && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(rest, prefix) })
	}
	switch {
	case startsWithAny("morestack", "gcWriteBarrier", "wbMove", "wbZero", "panic"):
		return index.Cold | index.Implicit
	case startsWithAny("gopanic", "throw", "fatal"):
		return index.Cold
	}
	return 0
}

// whyImmovable returns why a function can't move.
func (p *Program) whyImmovable(f Func) index.Reason {
	// Go's linker lists the C code that it links itself, with no tables.
	if f.Flag&funcFlagAsm != 0 || f.PCSP == 0 {
		return index.NoPCTables
	}
	if f.Flag != 0 || f.FuncID != funcIDNormal && f.FuncID != funcIDWrapper {
		return index.SpecialToRuntime
	}
	// The only other value tells the runtime to start the function again. Neither machine's assembler makes it.
	for _, value := range PCValues(p.PCTab, f.PCDataOffset(PCDataUnsafePoint), p.Quantum) {
		if value > UnsafePointSafe || value < UnsafePointRestart2 {
			return index.SpecialToRuntime
		}
	}
	isAstray := func(offset vaddr.Offset) bool {
		return uint32(offset) >= f.Code.Size() || uint32(offset)%p.Quantum != 0
	}
	if tree, ok := p.InlineTree(f); !ok || isAstray(f.DeferReturn) || slices.ContainsFunc(tree, func(call InlinedCall) bool { return isAstray(call.ParentPC) }) {
		return index.UnsupportedUnwind
	}
	return index.Movable
}

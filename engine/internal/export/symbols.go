package export

import (
	"debug/elf"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/opt/order"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// SymbolOrder returns the names of the functions that ran, one to a line, in the order that a rewrite would give them.
// Functions that a rewrite would leave in place are among them, since a linker can move those too.
func (c *Counted) SymbolOrder() ([]byte, error) {
	x := c.Program.Index
	var functions []*match.Function
	var nodes []order.Node
	nodeOf := map[index.FuncID]int32{}
	for i := range c.Functions {
		f := &c.Functions[i]
		if work := c.workOf(f); work > 0 && c.linkerName(f.ID) != "" {
			nodeOf[f.ID] = int32(len(nodes))
			functions, nodes = append(functions, f), append(nodes, order.Node{Size: x.Funcs[f.ID].Size, Count: work})
		}
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%s ran no function that lld could place; for a Go program, use --format=pprof", c.Program.Path)
	}
	var out []byte
	// lld warns of a name that it is given twice, and places all static functions of that name at once.
	listed := map[string]bool{}
	copies := copiesOfLibraries(c.Program.File)
	for _, node := range order.OrderFunctions(nodes, c.callsAmong(functions, nodeOf)) {
		if name := c.linkerName(functions[node].ID); !listed[name] && !copies[name] && !mayHaveDiscardedTwin(x, name) {
			listed[name], out = true, append(append(out, name...), '\n')
		}
	}
	return out, nil
}

// workOf returns the bytes of code that a function ran. One with no graph is taken to run straight through, unless samples tell more.
func (c *Counted) workOf(f *match.Function) uint64 {
	switch {
	case f.Graph != nil:
		return opt.Work(f.Graph, &f.Counts)
	case f.RecordedWork > 0:
		return toCount(f.RecordedWork)
	}
	return profile.Scale(f.Counts.Entries, uint64(c.Program.Index.Funcs[f.ID].Size))
}

// linkerName returns the name that a function has in its object file, or "" if a linker can't place it.
func (c *Counted) linkerName(id index.FuncID) string {
	section := c.Program.File.SectionAt(c.Program.Index.Funcs[id].Addr)
	if _, isGo := c.goFunc(id); isGo || section == nil || section.IsPLT() {
		return ""
	}
	name, _, _ := strings.Cut(c.symbolOf(id), "@")
	return name
}

// copiesOfLibraries returns the instances of templates that a shared library may have too. lld warns that it can't order the library's.
func copiesOfLibraries(file *elffile.File) map[string]bool {
	weak, exportsAll := map[string]bool{}, file.IsLibrary()
	for i, symbol := range file.DynamicSymbols.List {
		if name := file.DynamicSymbols.Name(uint32(i)); symbol.InSection() {
			weak[name], exportsAll = elf.ST_BIND(symbol.Info) == elf.STB_WEAK, exportsAll || name == "main"
		}
	}
	// A program exports only what its libraries name, unless it exports all. The usual copies are then of libstdc++'s strings and streams.
	if exportsAll {
		maps.DeleteFunc(weak, func(name string, _ bool) bool {
			return !strings.Contains(name, "St11char_traits") || !strings.HasPrefix(strings.TrimLeft(name, "_ZNK"), "St")
		})
	}
	return weak
}

// mayHaveDiscardedTwin reports whether a name is that of GCC's clone of an inline C++ function. Many objects have
// such a local symbol, and lld warns of each one that it discards.
func mayHaveDiscardedTwin(x *index.Index, name string) bool {
	original, suffix, _ := strings.Cut(name, ".")
	kind, _, _ := strings.Cut(suffix, ".")
	if !slices.Contains([]string{"isra", "part", "constprop"}, kind) || !strings.HasPrefix(original, "_Z") ||
		strings.HasPrefix(original, "_ZL") || strings.Contains(original, "_GLOBAL__N") {
		return false
	}
	return !slices.ContainsFunc(x.Named(original), func(n index.Name) bool { return elf.ST_BIND(x.File.Symbols.List[n.Symbol].Info) == elf.STB_GLOBAL })
}

// callsAmong returns the calls between the functions. Those that a function with no graph made were not counted,
// so its direct calls share the entries of their callees that no counted call explains.
func (c *Counted) callsAmong(functions []*match.Function, nodeOf map[index.FuncID]int32) []order.Call {
	x := c.Program.Index
	var counted, guessed []order.Call
	explained, guesses := make([]uint64, len(functions)), make([]uint64, len(functions))
	for i, f := range functions {
		from, body := int32(i), &x.Funcs[f.ID]
		if f.Graph == nil {
			for _, ref := range x.RefsOf(f.ID) {
				if to, ran := nodeOf[ref.Func]; ran && ref.Use.IsBranch() {
					guessed = append(guessed, order.Call{From: from, To: to, Offset: vaddr.OffsetFrom(body.Addr, ref.Site)})
					guesses[to]++
				}
			}
			continue
		}
		for _, call := range f.Graph.CallCounts(&f.Counts) {
			// A part such as f.cold is not placed with its function.
			if to, ran := nodeOf[call.Callee]; ran && body.Range().Has(call.Addr) {
				counted = append(counted, order.Call{From: from, To: to, Offset: vaddr.OffsetFrom(body.Addr, call.Addr), Count: call.Count})
				explained[to] = profile.Add(explained[to], call.Count)
			}
		}
	}
	for _, call := range guessed {
		entries := functions[call.To].Counts.Entries
		if call.Count = (entries - min(entries, explained[call.To])) / guesses[call.To]; call.Count > 0 {
			counted = append(counted, call)
		}
	}
	return counted
}

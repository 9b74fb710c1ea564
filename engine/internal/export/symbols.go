package export

import (
	"fmt"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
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
	for _, node := range order.OrderFunctions(nodes, c.callsAmong(functions, nodeOf)) {
		if name := c.linkerName(functions[node].ID); !listed[name] {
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
		for call := range f.Graph.CallCounts(&f.Counts) {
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

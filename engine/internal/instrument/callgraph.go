package instrument

import (
	"iter"
	"strings"

	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// entryKind says which calls of a function pass a gate.
type entryKind uint8

const (
	// ungated is for a function that is called only by code that has chosen its copy already.
	ungated entryKind = iota
	// gatedForPointers is for one that such code calls too. Those calls enter past the gate.
	gatedForPointers
	gatedForAll
)

// callGraph is what the direct calls between functions mean for their gates.
type callGraph struct {
	entries []entryKind
	// tight says that a goroutine's stack may have no room for a gate's call of the runtime. tightAtEntry says so up to the function's own check.
	tight, tightAtEntry []bool
}

// callees yields a function's direct calls of functions, and its jumps to them.
func callees(x *index.Index, id index.FuncID) iter.Seq[*index.Ref] {
	return func(yield func(*index.Ref) bool) {
		for part := range x.Parts(id) {
			refs := x.RefsOf(part)
			for i := range refs {
				if refs[i].Use.IsBranch() && refs[i].Func != index.None && !yield(&refs[i]) {
					return
				}
			}
		}
	}
}

func newCallGraph(program *cfg.Input) *callGraph {
	x := program.Index
	c := &callGraph{entries: make([]entryKind, len(x.Funcs)), tight: make([]bool, len(x.Funcs)), tightAtEntry: make([]bool, len(x.Funcs))}
	isCalled, isEntered := make([]bool, len(x.Funcs)), make([]bool, len(x.Funcs))
	for id := range index.FuncID(len(x.Funcs)) {
		if f := &x.Funcs[id]; f.Parent == index.None {
			for ref := range callees(x, id) {
				switch {
				case program.Immovable(id) != index.Movable:
					isEntered[ref.Func] = true
				case f.Has(index.KeepNops):
					// All threads run its traced blocks in the first copy.
					c.entries[ref.Func] = gatedForAll
				default:
					isCalled[ref.Func] = true
				}
			}
		}
	}
	for id := range x.Funcs {
		switch f := &x.Funcs[id]; {
		case c.entries[id] != ungated || !isEntered[id] && !f.Has(index.AddressTaken|index.AddressPinned|index.BranchPinned):
		case isCalled[id] && !f.IsExposed():
			c.entries[id] = gatedForPointers
		default:
			c.entries[id] = gatedForAll
		}
	}
	c.gateRecursion(x)
	c.findTight(x)
	return c
}

// gateRecursion gates a function on each cycle of calls.
func (c *callGraph) gateRecursion(x *index.Index) {
	const unseen, open, done = 0, 1, 2
	marks := make([]uint8, len(x.Funcs))
	// The stack holds the functions that are to be entered, and as ^id those that are to be left.
	var stack []index.FuncID
	for root := range index.FuncID(len(x.Funcs)) {
		for stack = append(stack, root); len(stack) > 0; {
			id := stack[len(stack)-1]
			stack = stack[:len(stack)-1]
			if id < 0 {
				marks[^id] = done
			}
			if id < 0 || marks[id] != unseen {
				continue
			}
			marks[id], stack = open, append(stack, ^id)
			for ref := range callees(x, id) {
				// A jump to a function's own entry is a loop, or follows the growing of the stack.
				switch callee := ref.Func; {
				case c.entries[callee] == gatedForAll || callee == id && ref.Use == index.Jump:
				case marks[callee] == open:
					c.entries[callee] = gatedForAll
				case marks[callee] == unseen:
					stack = append(stack, callee)
				}
			}
		}
	}
}

// findTight finds the Go functions that don't check their stack, and are called by one that doesn't either. The check leaves
// 800 bytes for such a chain, and Go's linker lets it use them all. After a checked function, a small frame leaves plenty.
func (c *callGraph) findTight(x *index.Index) {
	checks, hasGo := make([]bool, len(x.Funcs)), false
	for id := range index.FuncID(len(x.Funcs)) {
		if !x.Funcs[id].Has(index.NoRedZone) {
			continue
		}
		hasGo = true
		for ref := range callees(x, id) {
			checks[id] = checks[id] || x.Funcs[ref.Func].Has(index.Implicit) && strings.HasPrefix(x.Spell(ref.Func), "runtime.morestack")
		}
	}
	for id := index.FuncID(0); hasGo && int(id) < len(x.Funcs); id++ {
		if checks[id] {
			continue
		}
		for ref := range callees(x, id) {
			c.tight[ref.Func] = x.Funcs[ref.Func].Has(index.NoRedZone) && !checks[ref.Func]
		}
	}
	listing := x.NewDecoder()
	for id := index.FuncID(0); hasGo && int(id) < len(x.Funcs); id++ {
		if x.Funcs[id].Has(index.NoRedZone) && !checks[id] && !c.tight[id] {
			c.tight[id] = !x.List(id, listing) || x.Arch.Probes.HasLargeFrame(listing)
		}
		if c.tight[id] {
			for ref := range callees(x, id) {
				c.tightAtEntry[ref.Func] = x.Funcs[ref.Func].Has(index.NoRedZone)
			}
		}
	}
}

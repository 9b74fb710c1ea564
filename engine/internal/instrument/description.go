package instrument

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/describe"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// describe encodes the graph of the function that was just planned, for the counter file.
func (p *planner) describe() []byte {
	g := p.graph
	p.describedArcs, p.describedCalls = p.describedArcs[:0], p.describedCalls[:0]
	for i := range p.arcs {
		a := &p.arcs[i]
		p.describedArcs = append(p.describedArcs, counters.Arc{From: int32(a.from), To: int32(a.to), Flags: a.flags})
	}
	for i, call := range g.Calls {
		p.describedCalls = append(p.describedCalls, counters.Call{
			Block: int32(call.Block), Offset: vaddr.OffsetFrom(g.Blocks[call.Block].Addr, call.Addr),
			Callee: int32(call.Callee), HasSite: p.hasSite[i], Arc: call.Edge,
		})
	}
	p.describedBlocks = describe.AppendBlocks(p.describedBlocks[:0], p.builder)
	p.buffer = counters.AppendGraph(p.buffer[:0], p.describedBlocks, p.describedArcs, p.describedCalls)
	return p.descriptions.Clone(p.buffer)
}

// AppendDescription appends the part of the counter file's description that is about the functions from first up to end.
// resolve gives the new target of a reference.
func (p *Program) AppendDescription(out []byte, first, end index.FuncID, resolve func(*index.Ref) vaddr.Out) []byte {
	x, entry := p.index, &index.Ref{Use: index.Address}
	if first == 0 {
		out = counters.StartDescription(out, len(p.functions))
	}
	for id := first; id < end; id++ {
		var identity profile.Function
		if x.NameOf(id) != nil && x.Funcs[id].Parent == index.None {
			identity = describe.Identify(x, id)
		}
		f := &p.functions[id]
		entry.Func, entry.Target = id, x.Funcs[id].Addr
		out = counters.AppendFunction(out, counters.Function{Identity: &identity, Addr: resolve(entry), Counters: f.counters, Sites: f.sites, Graph: f.description})
	}
	return out
}

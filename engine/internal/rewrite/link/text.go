package link

import (
	"cmp"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/asm"
)

// Tables is the jump tables of the new code.
type Tables struct {
	Bytes []byte
	moves []addrmap.Move
	// copies holds the address of each copy. Functions that share a table get one each.
	copies map[tableOf]vaddr.Out
}

// tableOf is a jump table of the input, with a function that uses it.
type tableOf struct {
	function index.FuncID
	table    vaddr.In
	inTwin   bool
}

// Tables returns the jump tables, laid out from start on in the order of their functions.
func (l *Layout) Tables(start vaddr.Out) *Tables {
	tables := &Tables{copies: map[tableOf]vaddr.Out{}}
	for _, p := range l.fragments {
		if !p.IsEntry() || len(p.Code.Tables) == 0 {
			continue
		}
		f := l.functions[p.Code.Func]
		for _, t := range f.Tables {
			padding := -len(tables.Bytes) & int(t.CopiedEntrySize()-1)
			tables.Bytes = append(tables.Bytes, make([]byte, padding)...)
			addr := vaddr.Add(start, uint32(len(tables.Bytes)))
			tables.copies[tableOf{f.Func, t.Addr, t.IsTwin}] = addr
			tables.moves = append(tables.moves, addrmap.Move{Old: t.Addr, New: addr, Size: t.MaxEntries * t.CopiedEntrySize()})
			for _, c := range t.Cases {
				tables.Bytes = t.AppendCopiedEntry(tables.Bytes, l.index.File.Base, addr, l.caseTarget(f, c))
			}
		}
	}
	return tables
}

func (l *Layout) caseTarget(f *function, c asm.Case) vaddr.Out {
	if c.Leaves {
		return l.Branch(c.Exit)
	}
	return f.address(c.New)
}

// Probes says where the things are that probes refer to. Code without probes needs none of it.
type Probes struct {
	// Counters is indexed by function.
	Counters []plan.Counters
	Runtime  *arch.RuntimeConfig
}

// Text returns the bytes of one of the layout's sections, with all fixups filled in and traps in the gaps.
func (l *Layout) Text(s Section, tables *Tables, probes Probes, workers parallel.Workers) []byte {
	text := make([]byte, s.Size())
	trap := func(from, to vaddr.Out) {
		for ; from < to; from++ {
			text[from-s.Start] = l.index.Arch.TrapByte
		}
	}
	workers.Each(len(s.Fragments), func(_, i int) {
		p, gap := s.Fragments[i], s.Start
		if i > 0 {
			gap = s.Fragments[i-1].End()
		}
		trap(gap, p.Addr)
		if i+1 == len(s.Fragments) {
			trap(p.End(), s.End)
		}
		at := int(p.Addr - s.Start)
		copy(text[at-len(p.Prefix):], p.Prefix)
		copy(text[at:], p.Bytes)
		l.applyFixups(p, text[at:][:p.Size()], tables, probes)
	})
	return text
}

func (l *Layout) applyFixups(p Placed, out []byte, tables *Tables, probes Probes) {
	f, base := l.functions[p.Code.Func], l.index.File.Base
	write := func(field arch.Field, site vaddr.Offset, target vaddr.Out) {
		l.index.Arch.Write(field, out[site:], base, vaddr.At(p.Addr, site), target)
	}
	for i := range p.InputFixups {
		fix := &p.InputFixups[i]
		if fix.Ref.Use == index.JumpTable {
			table := cmp.Or(tables.copies[tableOf{f.Func, fix.Ref.Target, p.IsTwin}], tables.copies[tableOf{f.Func, fix.Ref.Target, false}])
			write(fix.Ref.Field, fix.Site, table)
		} else {
			write(fix.Ref.Field, fix.Site, l.resolveInNewCode(&fix.Ref, p.IsTwin))
		}
	}
	for _, fix := range p.JumpFixups {
		write(l.index.Arch.BranchField, fix.Site, f.address(fix.To))
	}
	for _, fix := range p.ResumeFixups {
		callee := l.functions[fix.Func]
		write(l.index.Arch.BranchField, fix.Site, callee.find(callee.Resumed, fix.Block))
	}
	for _, fix := range p.ProbeFixups {
		write(l.index.Arch.Probes.LinkField, fix.Site, probes.target(l.index.Arch, f.Func, fix)-vaddr.Out(fix.Trailing))
	}
}

func (p Probes) target(a *arch.Arch, id index.FuncID, fix asm.ProbeFixup) vaddr.Out {
	const wordSize = 8
	switch fix.To {
	case arch.LinkCounter:
		return vaddr.Add(p.Counters[id].FirstCounter, wordSize*fix.Word)
	case arch.LinkSite:
		return vaddr.Add(p.Counters[id].FirstSite, wordSize*fix.Word)
	case arch.LinkFirstTarget:
		return vaddr.Add(p.Counters[id].FirstSite, wordSize*(fix.Word+1))
	}
	return a.Probes.RuntimeAddress(p.Runtime, fix.To)
}

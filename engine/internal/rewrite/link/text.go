package link

import (
	"cmp"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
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
	var size uint64
	for _, p := range l.fragments {
		size += p.MostTableBytes()
	}
	tables.Bytes = make([]byte, 0, size)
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

// Run is a part of a large new section, such as code. Its bytes are made only as they are written, so they are never in memory twice.
type Run struct {
	Size uint32
	// Fill sets all of out, which has that size.
	Fill func(out []byte)
}

// runSize is small enough for a run to stay in the cache while it is made and written.
const runSize = 256 << 10

// Text returns one of the layout's sections, with all fixups filled in and traps in the gaps.
func (l *Layout) Text(s Section, tables *Tables, probes Probes) (runs []Run) {
	for start, rest := s.Start, s.Fragments; start < s.End; {
		count := sort.Search(len(rest), func(i int) bool { return vaddr.Distance(start, rest[i].End()) >= runSize }) + 1
		part := Section{vaddr.Between(start, s.End), rest}
		if count < len(rest) {
			part = Section{vaddr.Between(start, rest[count-1].End()), rest[:count]}
		}
		runs = append(runs, Run{part.Size(), func(out []byte) { l.fill(out, part, tables, probes) }})
		start, rest = part.End, rest[len(part.Fragments):]
	}
	return runs
}

func (l *Layout) fill(out []byte, s Section, tables *Tables, probes Probes) {
	trap := func(gap []byte) {
		for i := range gap {
			gap[i] = l.index.Arch.TrapByte
		}
	}
	end, scratch := 0, new(asm.Fixup)
	for _, p := range s.Fragments {
		at := int(p.Addr - s.Start)
		trap(out[end:at])
		if p.PrefixSize > 0 {
			copy(out[at-int(p.PrefixSize):at], l.index.File.At(l.index.Funcs[p.Code.Func].Addr-vaddr.In(p.PrefixSize)))
		}
		end = at + copy(out[at:], p.Bytes)
		l.applyFixups(p, out[at:end], tables, probes, scratch)
	}
	trap(out[end:])
}

// applyFixups fills in a fragment's copy in out. fix is scratch space.
func (l *Layout) applyFixups(p Placed, out []byte, tables *Tables, probes Probes, fix *asm.Fixup) {
	f, base := l.functions[p.Code.Func], l.index.File.Base
	write := func(field arch.Field, site vaddr.Offset, target vaddr.Out) {
		l.index.Arch.Write(field, out[site:], base, vaddr.At(p.Addr, site), target)
	}
	for rest := p.Fixups; len(rest) > 0; {
		switch rest = rest.Take(fix); {
		case fix.Kind == asm.ToCounting:
			write(l.index.Arch.Probes.LinkField, fix.Site, probes.target(l.index.Arch, f.Func, fix)-vaddr.Out(fix.Trailing))
		case fix.Kind == asm.ToFragment:
			write(l.index.Arch.BranchField, fix.Site, f.address(fix.To))
		case fix.Kind == asm.ToResumed:
			callee := l.functions[fix.Ref.Func]
			write(l.index.Arch.BranchField, fix.Site, callee.find(callee.Resumed, fix.Ref.Target))
		case fix.Ref.Use == index.JumpTable:
			table := cmp.Or(tables.copies[tableOf{f.Func, fix.Ref.Target, p.IsTwin}], tables.copies[tableOf{f.Func, fix.Ref.Target, false}])
			write(fix.Ref.Field, fix.Site, table)
		default:
			write(fix.Ref.Field, fix.Site, l.resolveInNewCode(&fix.Ref, p.IsTwin))
		}
	}
}

func (p Probes) target(a *arch.Arch, id index.FuncID, fix *asm.Fixup) vaddr.Out {
	const wordSize = 8
	switch fix.Link {
	case arch.LinkCounter:
		return vaddr.Add(p.Counters[id].FirstCounter, wordSize*fix.Word)
	case arch.LinkSite:
		return vaddr.Add(p.Counters[id].FirstSite, wordSize*fix.Word)
	case arch.LinkFirstTarget:
		return vaddr.Add(p.Counters[id].FirstSite, wordSize*(fix.Word+1))
	}
	return a.Probes.RuntimeAddress(p.Runtime, fix.Link)
}

package link

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Map returns the address map, from which debug information and other tables about the code are rewritten.
func (l *Layout) Map(tables *Tables, workers parallel.Workers) *addrmap.Map {
	m := &addrmap.Map{Fragments: make([]addrmap.Fragment, len(l.fragments)), Tables: tables.moves}
	arenas := make([]flat.Arena[addrmap.Piece], workers.Count())
	workers.Each(len(l.fragments), func(worker, i int) {
		f := l.fragments[i]
		entry, prefix := l.index.Funcs[f.Code.Func].Addr, uint32(f.PrefixSize)
		pieces := arenas[worker].Make(len(f.Pieces) + int(min(prefix, 1)))
		m.Fragments[i] = addrmap.Fragment{Function: entry, Start: f.Addr, Size: f.Size(), Pieces: pieces}
		if prefix > 0 {
			pieces[0], pieces = addrmap.Piece{Kind: addrmap.Copy, Old: entry - vaddr.In(prefix), New: f.Addr - vaddr.Out(prefix), OldSize: prefix, Size: prefix}, pieces[1:]
		}
		for n := range f.Pieces {
			from, to := &f.Pieces[n], &pieces[n]
			to.Kind, to.Old, to.New, to.OldSize, to.Size = from.Kind, from.Old, vaddr.At(f.Addr, from.Offset), from.OldSize, from.Size
		}
	})
	workers.Run(func() { m.Kept = l.kept() }, func() { m.Doubled, m.Inlines, m.Overwrites = l.doubled(), l.inlines(), l.overwrites() })
	return m
}

func (l *Layout) kept() (kept []vaddr.InRange) {
	for _, f := range l.functions {
		if f != nil {
			kept = append(kept, f.Kept...)
		}
	}
	slices.SortFunc(kept, func(a, b vaddr.InRange) int { return cmp.Compare(a.Start, b.Start) })
	return kept
}

func (l *Layout) doubled() (parts []vaddr.InRange) {
	for id := range index.FuncID(len(l.functions)) {
		if f := l.functions[l.index.Owner(id)]; f != nil && l.oldEntryIsUsed(f) && !l.isForwarded(f) {
			parts = append(parts, l.index.Funcs[id].Range())
		}
	}
	return parts
}

func (l *Layout) inlines() (inlines []addrmap.Inline) {
	for _, f := range l.functions {
		if f == nil {
			continue
		}
		for _, in := range f.Inlines {
			pieces := make([]addrmap.Piece, len(in.Pieces))
			for i, p := range in.Pieces {
				pieces[i] = p.At(f.addrs[p.Fragment])
			}
			copied := addrmap.Inline{Caller: l.index.Funcs[f.Func].Addr, Callee: l.index.Funcs[in.Callee].Addr, Call: in.Call, Pieces: pieces}
			for _, p := range in.Returns {
				copied.Returns = append(copied.Returns, f.address(p))
			}
			for _, r := range in.Rets {
				copied.Rets = append(copied.Rets, addrmap.Ret{Addr: r.Addr, First: f.address(r.First), Last: f.address(r.Last)})
			}
			inlines = append(inlines, copied)
		}
	}
	slices.SortFunc(inlines, func(a, b addrmap.Inline) int { return cmp.Compare(a.Pieces[0].New, b.Pieces[0].New) })
	return inlines
}

// Frames returns what the unwind tables need to know of the fragments, and of the jumps in old code that need rules of their own.
// It appends others, which spares the caller a copy.
func (l *Layout) Frames(others []unwind.Placed) []unwind.Placed {
	frames := make([]unwind.Placed, 0, len(l.fragments)+len(l.relays)+len(others))
	for _, p := range l.fragments {
		frames = append(frames, l.functions[p.Code.Func].frame(p.Addr, p.Size(), &p.Unwind))
	}
	for _, r := range l.relays {
		frames = append(frames, r.to.frame(vaddr.Unmoved(r.addr), uint32(l.index.Arch.NearJumpSize), r.to.RelayUnwind))
	}
	for f, rest := range l.farJumps {
		frames = append(frames, f.frame(vaddr.Unmoved(rest.Start), rest.Size(), f.RelayUnwind))
	}
	return append(frames, others...)
}

// farJumps yields each function that is forwarded by a far jump, with that jump's instructions after its first.
// The old unwind rules there are those of the instructions that they have replaced.
func (l *Layout) farJumps(yield func(*function, vaddr.InRange) bool) {
	for _, f := range l.functions {
		if l.isForwarded(f) && f.Forwarding.IsFar {
			jump := vaddr.Sized(f.Forwarding.Addr, uint32(f.Forwarding.Size))
			if !yield(f, vaddr.Between(vaddr.Add(jump.Start, l.index.Arch.InstAlign), jump.End)) {
				return
			}
		}
	}
}

// FrameEnds returns the addresses in old code at which Frames take over from the input's unwind rules.
func (l *Layout) FrameEnds() (ends []vaddr.In) {
	for _, r := range l.relays {
		ends = append(ends, r.addr)
	}
	for _, rest := range l.farJumps {
		ends = append(ends, rest.Start)
	}
	return ends
}

// UnsignedEntries returns the old entries at which a mark and a near jump have replaced the signing of the return address.
func (l *Layout) UnsignedEntries() (entries []vaddr.In) {
	for _, f := range l.functions {
		if l.isForwarded(f) && f.Forwarding.NeedsMark && !f.Forwarding.IsFar {
			entries = append(entries, f.Forwarding.Addr)
		}
	}
	return entries
}

func (f *function) frame(addr vaddr.Out, size uint32, description *unwind.Description) unwind.Placed {
	return unwind.Placed{Start: addr, Size: size, Description: description, Pad: func(old vaddr.In) vaddr.Out { return f.find(f.Pads, old) }}
}

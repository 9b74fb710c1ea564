// Package link gives assembled code its addresses, and makes everything that referred to the old code refer to the new.
//
// The old code stays where it is and stays runnable, so a moved function exists twice, and each reference must
// get the right copy. Calls go to the new one. So do pointers, but only if all of them can be changed, since two
// pointers to one function must compare equal. Otherwise they keep the old address, where a jump forwards them:
//
//	old f:  jmp new f   <- pointers, if f's address is pinned
//	        ...
//	new f:  ...         <- calls, and otherwise pointers too
//
// [Place] gives fragments their addresses, and [NewLayout] gathers those in a [Layout], which never changes. The new code's
// bytes, its jump tables, the patches to the input and the address map are then all read from the layout, in any order.
package link

import (
	"cmp"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/asm"
)

// Options say what else a layout has to know.
type Options struct {
	// MovedData, if set, returns the new target of a reference to data.
	MovedData func(ref *index.Ref) vaddr.Out
	// Relays forwards even the old entries that have room only for a short jump. See relay.go.
	Relays bool
}

// Layout knows the new address of everything that moves. It is safe for concurrent use.
type Layout struct {
	index     *index.Index
	movedData func(ref *index.Ref) vaddr.Out
	// fragments are in address order.
	fragments []Placed
	// functions is indexed by function, and nil for one that stays.
	functions []*function
	// callTargets and pointerTargets say, for each function, where those now lead. 0 is the old entry.
	// They are flat because every reference in the program is looked up in them.
	callTargets, pointerTargets []vaddr.Out
	relays                      []relay
}

// function is a moved function.
type function struct {
	*asm.Code
	// addrs holds the address of each fragment.
	addrs []vaddr.Out
	// hostsRelay says that another function's relay overwrites some of the old code.
	hostsRelay bool
	// copies caches the copied pieces by old address. Few functions need that, so the first lookup fills it.
	copies atomic.Pointer[[]addrmap.Piece]
}

// NewLayout returns the layout of all the new code, whose fragments are given in address order.
func NewLayout(x *index.Index, fragments []Placed, options Options) *Layout {
	n := len(x.Funcs)
	l := &Layout{index: x, movedData: options.MovedData, fragments: fragments, functions: make([]*function, n), callTargets: make([]vaddr.Out, n), pointerTargets: make([]vaddr.Out, n)}
	for _, p := range l.fragments {
		id := p.Code.Func
		if l.functions[id] == nil {
			l.functions[id] = &function{Code: p.Code, addrs: make([]vaddr.Out, len(p.Code.Fragments))}
		}
		l.functions[id].addrs[p.Number] = p.Addr
		if p.IsEntry() {
			l.callTargets[id], l.pointerTargets[id] = targets(&x.Funcs[id], p.Addr)
		}
	}
	if options.Relays {
		l.placeRelays()
	}
	return l
}

// targets returns where calls of a moved function lead, and where pointers do. 0 is the old entry.
func targets(f *index.Func, entry vaddr.Out) (call, pointer vaddr.Out) {
	switch {
	case !f.Has(index.AddressPinned):
		return entry, entry
	case f.IsCalledAtOldEntry():
		return 0, 0
	}
	return entry, 0
}

// Resolve returns the new target of a reference.
func (l *Layout) Resolve(ref *index.Ref) vaddr.Out {
	switch {
	case ref.Func != index.None:
		targets := l.pointerTargets
		if ref.Use.IsBranch() {
			targets = l.callTargets
		}
		if targets[ref.Func] != 0 {
			return targets[ref.Func]
		}
	case ref.Use == index.Page && ref.Fixed:
	case ref.Use == index.Label || ref.Use == index.Page && l.index.RangeAt(ref.Target) != index.None:
		if f := l.moved(l.index.Owner(l.index.RangeAt(ref.Target))); f != nil {
			return f.find(f.Labels, ref.Target)
		}
	case ref.Use == index.PatchSite:
		return l.Site(ref.Target)
	case l.movedData != nil && !ref.Use.IsBranch():
		return l.movedData(ref)
	}
	return vaddr.Unmoved(ref.Target)
}

// resolveInNewCode is Resolve for a reference in the new code, whose calls may have entries of their own. But a patch at an exposed entry must meet every call.
func (l *Layout) resolveInNewCode(ref *index.Ref, inTwin bool) vaddr.Out {
	f := l.moved(ref.Func)
	switch {
	case f == nil || !ref.Use.IsBranch() || l.index.Funcs[ref.Func].IsExposed():
		return l.Resolve(ref)
	case inTwin:
		return f.address(f.TwinEntry)
	}
	return f.address(f.DirectEntry)
}

// Branch returns where a jump to an address of the input now leads.
func (l *Layout) Branch(addr vaddr.In) vaddr.Out {
	return l.Resolve(&index.Ref{Target: addr, Func: l.index.EntryAt(addr), Use: index.Jump})
}

// Pointer returns the new value of a pointer to code.
func (l *Layout) Pointer(addr vaddr.In) vaddr.Out {
	return l.Resolve(&index.Ref{Target: addr, Func: l.index.EntryAt(addr), Use: index.Address})
}

// Site returns the address of the copy of an instruction, or of a byte in a function's prefix. Tracers patch the code there.
func (l *Layout) Site(addr vaddr.In) vaddr.Out {
	id := l.index.SiteOwner(addr)
	f := l.moved(l.index.Owner(id))
	if f == nil {
		return vaddr.Unmoved(addr)
	}
	if entry := l.index.Funcs[f.Func].Addr; id == f.Func && addr < entry {
		return f.entry() - vaddr.Out(vaddr.Distance(addr, entry))
	}
	return f.copyOf(addr)
}

func (l *Layout) moved(id index.FuncID) *function {
	if id == index.None {
		return nil
	}
	return l.functions[id]
}

func (f *function) entry() vaddr.Out { return f.addrs[0] }

func (f *function) address(p asm.Position) vaddr.Out { return vaddr.At(f.addrs[p.Fragment], p.Offset) }

// find returns the new address of one of the function's symbols. Any other address still leads to the old code.
func (f *function) find(symbols []asm.Symbol, old vaddr.In) vaddr.Out {
	i, found := slices.BinarySearchFunc(symbols, old, func(s asm.Symbol, old vaddr.In) int { return cmp.Compare(s.Old, old) })
	if !found {
		return vaddr.Unmoved(old)
	}
	return f.address(symbols[i].New)
}

// copyOf returns where the input's byte at addr was copied to, or else addr.
func (f *function) copyOf(addr vaddr.In) vaddr.Out {
	if f.copies.Load() == nil {
		f.copies.Store(new(f.listCopies()))
	}
	copies := *f.copies.Load()
	i := sort.Search(len(copies), func(i int) bool { return copies[i].Old > addr }) - 1
	if i < 0 || addr >= copies[i].OldEnd() {
		return vaddr.Unmoved(addr)
	}
	return vaddr.At(copies[i].New, vaddr.OffsetFrom(copies[i].Old, addr))
}

func (f *function) listCopies() (copies []addrmap.Piece) {
	for i := range f.Fragments {
		for _, p := range f.Fragments[i].Pieces {
			if p.Kind == addrmap.Copy {
				copies = append(copies, p.At(f.addrs[i]))
			}
		}
	}
	slices.SortFunc(copies, func(a, b addrmap.Piece) int { return cmp.Compare(a.Old, b.Old) })
	return copies
}

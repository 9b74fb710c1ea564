package elfwrite

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// A moved function runs in up to three places, and a backtrace should call each by the function's name. But gdb
// puts a breakpoint at every symbol of a name, and should stop once for each call. So all symbols but that of the
// entry start at a byte that never runs:
//
//	old body         [ jmp new f ][ dead code, kept blocks ]
//	                   f.orig       f
//	hot fragment     [ entry ... ]
//	                   f
//	cold fragment    [ trap ][ ... ]
//	                   f
//
// f.orig is always at the old entry, and covers as much of the old body as does not need the plain name.

// movedFunction says where a function's code is.
type movedFunction struct {
	*index.Func
	id index.FuncID
	// fragments start with that of the entry.
	fragments []vaddr.OutRange
	// live is the part of the old body that needs the function's name. It is empty if none does.
	live vaddr.InRange
}

// sharesName reports whether other code than the first fragment has the plain name.
func (f *movedFunction) sharesName() bool {
	return f.live.Size() > 0 || len(f.fragments) > 1 && f.NamesColdCode()
}

// withGuard adds the trap that link.Place leaves before a cold fragment.
func (im *Image) withGuard(fragment vaddr.OutRange) vaddr.OutRange {
	return vaddr.Between(fragment.Start-vaddr.Out(im.index.Arch.InstAlign), fragment.End)
}

func (im *Image) findMovedFunctions(moves *addrmap.Map) {
	x := im.index
	im.functions = make([]*movedFunction, len(x.Funcs))
	for i := range moves.Fragments {
		fragment := &moves.Fragments[i]
		id := x.EntryAt(fragment.Function)
		if im.functions[id] == nil {
			im.functions[id] = &movedFunction{Func: &x.Funcs[id], id: id}
		}
		im.functions[id].fragments = append(im.functions[id].fragments, vaddr.Sized(fragment.Start, fragment.Size))
	}
	keepsCode, afterJump := make([]bool, len(x.Funcs)), make([]vaddr.In, len(x.Funcs))
	for _, kept := range moves.Kept {
		for id := x.RangeAt(kept.Start); id != index.None && int(id) < len(x.Funcs) && x.Funcs[id].Addr < kept.End; id++ {
			keepsCode[id] = true
		}
	}
	for _, jump := range moves.Overwrites {
		if id := x.RangeAt(jump.Addr); id != index.None {
			afterJump[id] = jump.Addr + vaddr.In(x.Arch.NearJumpSize)
			if x.Arch.Far != nil {
				afterJump[id] = jump.Range().End
			}
		}
	}
	// Sanitizers also look up the names of function pointers, which may lead to a forwarding jump.
	namesPointers := x.IsSanitized()
	for id, f := range im.functions {
		if f == nil || f.Has(index.HasPCTables) {
			continue
		}
		switch {
		case f.Has(index.AddressPinned|index.BranchPinned) && (afterJump[id] == 0 || namesPointers):
			f.live = f.Range()
		case keepsCode[id] || im.mayBeEnteredInside(f.Func):
			f.live = vaddr.Between(min(max(f.Addr, afterJump[id]), f.End()), f.End())
		}
	}
}

// mayBeEnteredInside reports whether a branch, a label or an entry of a jump table may still lead into the old body.
func (im *Image) mayBeEnteredInside(f *index.Func) bool {
	return f.Has(index.EnteredInside|index.HiddenLabels) || f.Has(index.JumpsIndirectly) && !im.index.KnowsPointers()
}

// movedAt returns the moved function with that old entry, or nil.
func (im *Image) movedAt(entry vaddr.In) *movedFunction {
	if id := im.index.EntryAt(entry); id != index.None {
		return im.functions[id]
	}
	return nil
}

// namedBy returns the moved function that a symbol of the input names, or nil.
func (im *Image) namedBy(sym *elffile.Symbol) *movedFunction {
	if !sym.IsFunction() || im.file.Home(sym) == nil {
		return nil
	}
	// runtime.text shares the first function's address, and Go's tools count from it.
	f := im.movedAt(im.file.Address(sym.Value))
	if f != nil && f.Has(index.HasPCTables) && sym.Size == 0 {
		return nil
	}
	return f
}

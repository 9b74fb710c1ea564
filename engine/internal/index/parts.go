package index

import (
	"math/bits"
	"strings"
)

// ParentName returns the function that a compiler's "name.cold", "name.cold.N",
// "name.eh" or "name.__part.N" was split off.
func ParentName(name string) (string, bool) {
	last := strings.LastIndexByte(name, '.')
	if last < 0 {
		return "", false
	}
	if name[last:] == ".cold" || name[last:] == ".eh" {
		return name[:last], true
	}
	if strings.Trim(name[last+1:], "0123456789") != "" {
		return "", false
	}
	if parent, ok := strings.CutSuffix(name[:last], ".cold"); ok {
		return parent, true
	}
	return strings.CutSuffix(name[:last], ".__part")
}

func (b *builder) isPartName(symbol uint32) bool {
	_, ok := ParentName(b.File.Symbols.Name(symbol))
	return ok
}

// linkParts gives each split-off part its parent, and folds its facts into the parent's.
func (b *builder) linkParts() {
	parents := make([]FuncID, len(b.Funcs))
	b.workers.Each(len(b.Funcs), func(_, id int) { parents[id] = b.findParent(FuncID(id)) })
	// Clang's "name.cold.N" is a function in its own right.
	for i := range b.Refs {
		if ref := &b.Refs[i]; ref.Use == Call && ref.Func != None {
			parents[ref.Func] = None
		}
	}
	for id := FuncID(len(b.Funcs) - 1); id >= 0; id-- {
		if parents[id] == None || parents[parents[id]] != None {
			continue
		}
		part, parent := &b.Funcs[id], &b.Funcs[parents[id]]
		part.Parent, part.NextPart, parent.NextPart = parents[id], parent.NextPart, id
		parent.Hash = mix(bits.RotateLeft64(parent.Hash, 1) ^ part.Hash)
		parent.LooseHash += part.LooseHash
		parent.Flags |= part.Flags & JumpsIndirectly
		b.stay(part.Parent, part.Stay)
	}
}

// findParent prefers a static of the part's own file to a global. A linker makes hidden
// functions local, and may list them under another file or none.
func (b *builder) findParent(id FuncID) FuncID {
	part := b.NameOf(id)
	if part == nil || b.Funcs[id].Stay == NoSize {
		return None
	}
	name, ok := ParentName(b.Text(part))
	if !ok {
		return None
	}
	candidates := b.Named(name)
	var found *Name
	for _, match := range []func(*Name) bool{
		func(n *Name) bool { return n.Rank != 0 && n.File == part.File && b.mayBranchTo(n, id, candidates) },
		func(n *Name) bool { return n.FileRank == 0 && b.mayBranchTo(n, id, candidates) },
		func(n *Name) bool { return n.Rank != 0 && n.File == part.File },
		func(n *Name) bool { return n.FileRank == 0 || len(candidates) == 1 },
	} {
		if found = firstName(candidates, match); found != nil {
			return b.StartingAt(found.Addr)
		}
	}
	return None
}

// mayBranchTo settles between namesakes under one FILE symbol, which partial links and LTO produce.
func (b *builder) mayBranchTo(parent *Name, part FuncID, candidates []Name) bool {
	id := b.StartingAt(parent.Addr)
	if id == None || len(candidates) == 1 {
		return id != None
	}
	for _, ref := range b.RefsOf(id) {
		if ref.Use == Jump && b.RangeAt(ref.Target) == part {
			return true
		}
	}
	return false
}

package index

import (
	"maps"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch"
)

// ParentName returns the function that a compiler's "name.cold", "name.cold.N",
// "name.eh" or "name.__part.N" was split off.
func ParentName(name string) (string, bool) {
	for _, suffix := range [...]string{".cold", ".eh"} {
		if parent, ok := strings.CutSuffix(name, suffix); ok {
			return parent, true
		}
	}
	last := len(strings.TrimRightFunc(name, func(r rune) bool { return '0' <= r && r <= '9' })) - 1
	if last < 0 || name[last] != '.' {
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
	parents := b.findParents()
	// A range that is called is a function, whatever its name. Clang's "name.cold.N" is one.
	for id := range FuncID(len(parents)) {
		if parents[id] != None && b.isCalled(id) {
			parents[id] = None
		}
	}
	for id := FuncID(len(b.Funcs) - 1); id >= 0; id-- {
		if parents[id] == None || parents[parents[id]] != None {
			continue
		}
		part, parent := &b.Funcs[id], &b.Funcs[parents[id]]
		part.Parent, part.NextPart, parent.NextPart = parents[id], parent.NextPart, id
		parent.Hash = arch.JoinHashes(parent.Hash, part.Hash)
		parent.LooseHash += part.LooseHash
		parent.Flags |= part.Flags & JumpsIndirectly
		b.keepInPlace(part.Parent, part.Immovable)
	}
}

// findParents returns the function that each range's name says it was split off, or None.
func (b *builder) findParents() []FuncID {
	// Thousands of static functions may share a name. Their parts are handled together afterwards, so that the
	// candidates are not searched once for each part.
	const few = 8
	parents := make([]FuncID, len(b.Funcs))
	deferred := make([]map[*Name][]FuncID, b.workers.Count())
	for i := range deferred {
		deferred[i] = map[*Name][]FuncID{}
	}
	b.workers.Each(len(parents), func(worker, i int) {
		if id, candidates := FuncID(i), b.parentNames(FuncID(i)); len(candidates) > few {
			deferred[worker][&candidates[0]] = append(deferred[worker][&candidates[0]], id)
		} else {
			parents[id] = b.chooseParent(id, candidates, len(candidates) == 1)
		}
	})
	sameName := map[*Name][]FuncID{}
	for _, some := range deferred {
		for first, parts := range some {
			sameName[first] = append(sameName[first], parts...)
		}
	}
	groups := slices.Collect(maps.Values(sameName))
	b.workers.Each(len(groups), func(_, i int) { b.chooseParents(groups[i], parents) })
	return parents
}

func (b *builder) parentNames(id FuncID) []Name {
	if f := &b.Funcs[id]; f.Name != NoName && f.Immovable != NoSize && !b.runtime.Code.Has(f.Addr) {
		if name, ok := ParentName(b.File.Symbols.Name(b.mainSymbol[id])); ok {
			return b.Named(name)
		}
	}
	return nil
}

// chooseParents finds the parents of parts that all have the same name, by giving chooseParent only the few candidates
// that could fit each.
func (b *builder) chooseParents(parts, parents []FuncID) {
	candidates := b.parentNames(parts[0])
	// Two sorted lists find candidates by the range that they jump to, and by their FILE symbol. An element is key<<32
	// | position in candidates, so that an integer sort orders by key.
	jumps, files := make([]uint64, 0, len(candidates)), make([]uint64, 0, len(candidates))
	for i := range candidates {
		if candidates[i].Rank != 0 {
			files = append(files, uint64(candidates[i].File)<<32|uint64(i))
		}
		for _, ref := range b.refsFrom(&candidates[i]) {
			if ref.Use == Jump {
				jumps = append(jumps, uint64(b.RangeAt(ref.Target))<<32|uint64(i))
			}
		}
	}
	slices.Sort(jumps)
	slices.Sort(files)
	fileless := firstName(candidates, func(n *Name) bool { return n.FileRank == 0 })
	var narrowed []Name
	add := func(list []uint64, key uint32, most int) {
		first, _ := slices.BinarySearch(list, uint64(key)<<32)
		for i := first; i < len(list) && i-first < most && uint32(list[i]>>32) == key; i++ {
			narrowed = append(narrowed, candidates[uint32(list[i])])
		}
	}
	for _, id := range parts {
		narrowed = narrowed[:0]
		add(jumps, uint32(id), len(jumps))
		add(files, b.NameOf(id).File, 1)
		if fileless != nil {
			narrowed = append(narrowed, *fileless)
		}
		parents[id] = b.chooseParent(id, narrowed, false)
	}
}

// chooseParent picks a part's parent among the functions with the right name. It prefers a static function of the
// part's own source file. Next comes one that is listed under no file: a global, or a hidden function that the linker
// made local. Partial links and LTO put several statics of one name under one file, so a candidate that jumps to the
// part beats one that does not.
func (b *builder) chooseParent(id FuncID, candidates []Name, sole bool) FuncID {
	if len(candidates) == 0 {
		return None
	} else if sole {
		return b.StartingAt(candidates[0].Addr)
	}
	file := b.NameOf(id).File
	jumps := func(n *Name) bool {
		return slices.ContainsFunc(b.refsFrom(n), func(ref Ref) bool { return ref.Use == Jump && b.RangeAt(ref.Target) == id })
	}
	for _, match := range []func(*Name) bool{
		func(n *Name) bool { return n.Rank != 0 && n.File == file && jumps(n) },
		func(n *Name) bool { return n.FileRank == 0 && jumps(n) },
		func(n *Name) bool { return n.Rank != 0 && n.File == file },
		func(n *Name) bool { return n.FileRank == 0 },
	} {
		if found := firstName(candidates, match); found != nil {
			return b.StartingAt(found.Addr)
		}
	}
	return None
}

func (b *builder) refsFrom(n *Name) []Ref {
	if id := b.StartingAt(n.Addr); id != None {
		return b.RefsOf(id)
	}
	return nil
}

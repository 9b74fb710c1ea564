package index

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Most programs only call the code addresses that they take. Some also look at them: they hash or copy
// the bytes there, write a jump over them, or test whether a return address lies between two. This file
// finds such uses, by following each code address from the instructions that get hold of it.
// inspect_ranges.go then decides what must stay.

// inspection is one use of a code address as something other than the target of a call.
type inspection struct {
	event
	// value is the address, and origin the instruction that got hold of it.
	value, origin vaddr.In
	// table is the array that the address was loaded from, or empty.
	table vaddr.InRange
	// wasLoaded says that the origin took the address from data.
	wasLoaded bool
}

// sources says where one round of following starts.
type sources struct {
	// direct says to start at each instruction that has a code address as an operand.
	direct bool
	// cells are the words whose loads to start at, sorted by place.
	cells []cell
	// results holds the addresses that each function returns, to start after its calls.
	results map[FuncID][]cell
	// hasResults says the same by FuncID, and is quicker to ask for every call.
	hasResults []bool
}

// findings are what following has shown.
type findings struct {
	inspections []inspection
	globals     []cell
	// results have the entry of the function that returns them as their place.
	results []cell
}

// findInspections follows the addresses that code names or that data holds. Code may store one
// in a variable or return it, so further rounds follow it from where others load or receive it.
func (b *builder) findInspections(followers []follower) (all []inspection) {
	const rounds = 4
	from, known := sources{direct: true, cells: b.cells}, map[cell]bool{}
	for range rounds {
		found := make([]findings, len(followers))
		b.workers.Each(len(b.Funcs), func(worker, id int) { b.followFrom(FuncID(id), &from, &followers[worker], &found[worker]) })
		from = sources{results: map[FuncID][]cell{}, hasResults: make([]bool, len(b.Funcs))}
		for _, f := range found {
			all = append(all, f.inspections...)
			for _, c := range slices.Concat(f.globals, f.results) {
				if id := b.EntryAt(c.place); !known[c] && id != None {
					from.results[id], from.hasResults[id] = append(from.results[id], c), true
				} else if !known[c] {
					from.cells = append(from.cells, c)
				}
				known[c] = true
			}
		}
		if len(from.cells)+len(from.results) == 0 {
			break
		}
		slices.SortFunc(from.cells, compareCells)
		for _, list := range from.results {
			slices.SortFunc(list, compareCells)
		}
	}
	return all
}

// isWatched reports whether an address is worth following: it is in code, or is an end of the image and so may be used
// as a bound of all code.
func (b *builder) isWatched(addr vaddr.In) bool {
	if addr-b.code.Start <= b.code.End-b.code.Start {
		return !b.runtime.Code.Has(addr) && (b.RangeAt(addr) != None || b.isCodeAddress(addr))
	}
	return addr == b.image.Start || slices.Contains(b.imageEnds, addr)
}

// followFrom follows the addresses that one range gets hold of.
func (b *builder) followFrom(id FuncID, from *sources, f *follower, found *findings) {
	if b.runtime.Code.Has(b.Funcs[id].Addr) || id == b.profilerStart {
		return
	}
	start := b.Funcs[id].Addr
	// field moves start to the instruction that holds a field. The references are in order, so all of this is at most one pass.
	field := func(ref *Ref) (reg arch.Reg) {
		if known := ref.Site - vaddr.In(ref.Lead); ref.Lead > 0 && known > start {
			start = known
		}
		start, reg = b.Arch.Origin(b.File, start, ref.Site, ref.Field)
		return reg
	}
	refs := b.reachedBy(id)
	for i := range refs {
		switch ref := &refs[i]; {
		case ref.Use == Call && !from.direct && ref.Func != None && from.hasResults[ref.Func]:
			after := vaddr.Add(ref.Site, ref.Field.Size())
			if b.RangeAt(after) == None { // so the call does not return
				continue
			}
			for _, c := range from.results[ref.Func][:min(len(from.results[ref.Func]), maxItems)] {
				found.add(b, f, state{after, c.path}, c.value, vaddr.InRange{})
			}
		case ref.Use.IsBranch() || ref.Use == Page:
		case b.isWatched(ref.Target):
			if from.direct && b.mayBeAddress(ref, id) {
				reg := field(ref)
				found.add(b, f, state{start, arch.Path{Reg: reg, FromGOT: b.fromGOT[ref.Site]}}, ref.Target, vaddr.InRange{})
			}
		case ref.Use != Write:
			data := b.pastGOT(ref)
			cells, table := b.reachedCells(&data.Ref, from.cells)
			b.followFarFields(&data, from.cells, cells, f, found)
			if len(cells) == 0 {
				continue
			}
			reg := field(ref)
			met := f.offsetsMet(start, reg, len(cells))
			for _, c := range cells {
				if path, ok := data.pathTo(c, reg); ok && (met.Has(int64(c.place)-int64(data.Target)) || c.path != arch.Path{}) {
					f.loadedFrom = c.place
					found.add(b, f, state{start, path}, c.value, table)
					f.loadedFrom = 0
				}
			}
		}
	}
	found.addLocalArrays(f)
}

// offsetsMet returns the offsets from the address in a field at which the code may load something. With only a few
// cells to choose from, it is quicker to assume all.
func (f *follower) offsetsMet(start vaddr.In, field arch.Reg, cells int) arch.OffsetSet {
	const few = 2
	if cells <= few || !f.Arch.FollowsAnyOffset() {
		return arch.AllOffsets
	}
	path, _ := arch.Path{}.Behind(field, arch.AnyOffset)
	return f.follow(state{start, path}, 0).met
}

// mayBeAddress rules out the references to code that only look like its address.
func (b *builder) mayBeAddress(ref *Ref, from FuncID) bool {
	if ref.Use == Guess || b.biased[ref.Site] {
		return !b.HasRelocations && b.isNamedPlace(ref.Target)
	}
	return b.Owner(b.RangeAt(ref.Target)) != b.Owner(from) || !b.isAnchor(ref.Target)
}

// isNamedPlace reports whether a symbol stands at a watched address.
func (b *builder) isNamedPlace(addr vaddr.In) bool {
	return b.isWatched(addr) && (b.StartingAt(addr) != None || b.isMarker(addr) || addr < b.code.Start || addr >= b.code.End)
}

// add follows one address.
func (found *findings) add(b *builder, f *follower, start state, value vaddr.In, table vaddr.InRange) {
	f.stores = f.stores[:0]
	uses := f.follow(start, 0)
	// Unnamed arrays run into each other, so their cells need not repeat.
	if len(f.stores)+len(uses.events) > 0 && b.isNamed(table) && !b.isArray(table) {
		table = vaddr.InRange{}
	}
	for _, store := range f.stores {
		f.locals = append(f.locals, local{store, value, start.addr, table, slices.Clone(uses.events)})
	}
	for _, e := range uses.events {
		in := inspection{event: e, value: value, origin: start.addr, wasLoaded: start.path.Depth > 0}
		if e.calls <= nearCalls {
			in.table = table
		}
		found.inspections = append(found.inspections, in)
	}
	// Allocators start their heaps at the end of the image.
	for _, global := range uses.globals {
		if value > b.code.End {
			break
		}
		found.globals = append(found.globals, cell{vaddr.Add(global.addr, uint32(global.path.Offsets[0])), value, global.path.Loaded()})
	}
	if owner := b.Owner(b.RangeAt(start.addr)); owner != None {
		for _, result := range uses.results {
			found.results = append(found.results, cell{b.Funcs[owner].Addr, value, result})
		}
	}
}

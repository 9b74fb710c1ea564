package index

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// classifyReferences works out what each reference to code means for its target.
func (b *builder) classifyReferences() {
	isPart := make([]bool, len(b.Funcs))
	for id := range b.Funcs {
		isPart[id] = b.Funcs[id].Parent != None
	}
	// inCode reports whether the reference leads into code and is more than a patchable branch to an entry. It also
	// clears Func where linkParts has found the target to be a part, which is no entry.
	inCode := func(ref *Ref) bool {
		if ref.Func != None && isPart[ref.Func] {
			ref.Func = None
		}
		return b.directory.covers(ref.Target) && (ref.Func == None || !ref.Use.IsBranch() || ref.Fixed)
	}
	type refFrom struct {
		*Ref
		from FuncID
	}
	for _, found := range parallel.Gather(b.workers, len(b.Funcs), func(start, end int, found []refFrom) []refFrom {
		// A branch into another function means the same wherever it comes from. Most are calls of the same few PLT entries. This holds their targets, plus one.
		var entered [64]vaddr.In
		for id := FuncID(start); id < FuncID(end); id++ {
			refs := b.RefsOf(id)
			for i := range refs {
				ref := &refs[i]
				if !inCode(ref) {
					continue
				}
				if last := &entered[int(ref.Target/16)%len(entered)]; ref.Func == None && ref.Use.IsBranch() && b.Owner(b.RangeAt(ref.Target)) != b.Owner(id) {
					if *last == ref.Target+1 {
						continue
					}
					*last = ref.Target + 1
				}
				found = append(found, refFrom{ref, id})
			}
		}
		return found
	}) {
		b.classify(found.Ref, found.from)
	}
	for i := range b.Derived {
		if ref := &b.Derived[i]; inCode(ref) {
			b.mark(ref.Func, entryFlags(ref))
		}
	}
	b.workers.Each(len(b.Pointers), func(_, i int) { b.Pointers[i].Func = b.StartingAt(b.Pointers[i].Target) })
	sites := b.siteTables()
	for i := range b.Pointers {
		ref := &b.Pointers[i]
		switch isInCode := inCode(ref); {
		case len(sites) > 0 && b.classifySite(ref, sites):
		case ref.Func != None:
			b.mark(ref.Func, entryFlags(ref))
		case isInCode || len(sites) > 0:
			b.classify(ref, None)
		}
	}
	slices.Sort(b.Labels)
	b.Labels = slices.Compact(b.Labels)
}

// refsWhere returns the references that pass a test, in order. All workers run the test.
func (b *builder) refsWhere(refs []Ref, test func(*Ref) bool) []*Ref {
	return parallel.Gather(b.workers, len(refs), func(start, end int, found []*Ref) []*Ref {
		for i := start; i < end; i++ {
			if test(&refs[i]) {
				found = append(found, &refs[i])
			}
		}
		return found
	})
}

// targetsWhere returns where the code's references that pass a test lead, past the GOT and in order.
func (b *builder) targetsWhere(test func(*Ref) bool) (targets []vaddr.In) {
	for _, ref := range slices.Concat(b.refsWhere(b.Refs, test), b.refsWhere(b.Derived, test)) {
		targets = append(targets, b.pastGOT(ref).Target)
	}
	slices.Sort(targets)
	return targets
}

// classify marks the target of one reference with what follows from it. The reference is in range from, or in data if
// that is None.
func (b *builder) classify(ref *Ref, from FuncID) {
	id := b.RangeAt(ref.Target)
	if id == None {
		b.classifyPadding(ref, from)
		return
	}
	owner := b.Owner(id)
	own := b.Owner(from) == owner
	switch {
	case own && ref.Use == Address && ref.Field.IsRelative() && b.isAnchor(ref.Target):
		// The large code model finds the GOT by adding a constant to the function's own address. That constant is not
		// patched, so the address must not be either.
		ref.Func = None
	case b.isStray(ref, from, id):
	case ref.Use == Read || ref.Use == Write:
		b.keepBytes(id, DataInCode)
	case ref.Func != None:
		b.mark(id, entryFlags(ref))
	case ref.Use == Page:
	case ref.Use == Call && own:
		// Retpolines, and code that reads its own address.
		b.keepInPlace(id, UsesReturnAddress)
	case ref.Use.IsBranch() || ref.Use == Guess:
		if !own && vaddr.Distance(b.Funcs[id].Addr, ref.Target) < b.Arch.ForwardingBytes {
			b.mark(id, EnteredNearStart)
		}
		if !own {
			b.mark(owner, EnteredInside)
		}
	case from == None && ref.Target == b.Funcs[id].Addr && !b.Funcs[owner].Has(JumpsIndirectly):
		// Compilers point a switch's unreachable case at the end of its function, which happens to be the start of
		// this part.
	case !b.Funcs[owner].Has(JumpsIndirectly) || from != None && !own || ref.Fixed:
		b.keepBytes(id, InnerAddress)
	default:
		ref.Use = Label
		b.Labels = append(b.Labels, ref.Target)
	}
}

// isStray reports whether a reference is only what a constant in the runtime's assembly happens to decode to. No symbol marks
// such constants, and on AArch64 one word in twenty looks like an address nearby. Assembly can't know a place inside a compiled function.
// But the place must not change, so it can't lie under the forwarding jump, nor be a label.
func (b *builder) isStray(ref *Ref, from, to FuncID) bool {
	f := &b.Funcs[to]
	return f.Has(HasPCTables) && !f.Has(JumpsIndirectly) && vaddr.Distance(f.Addr, ref.Target) >= b.Arch.ForwardingBytes && !ref.Use.IsBranch() &&
		from != None && b.Funcs[from].Immovable == NoPCTables && b.Funcs[from].Has(Unpatchable)
}

// classifyPadding handles an address between two ranges. The program may mean the end of the one before, or work out
// the start of the one after.
func (b *builder) classifyPadding(ref *Ref, from FuncID) {
	if section := b.File.SectionAt(ref.Target - 1); ref.Use != Address || section == nil || !section.IsCode() {
		return
	}
	switch before := b.RangeAt(ref.Target - 1); {
	case before == None:
		b.mark(b.RangeFrom(ref.Target), AddressPinned)
	case from == None && b.Funcs[b.Owner(before)].Has(JumpsIndirectly):
		// Compilers point a switch's unreachable case at the end of its function.
	default:
		// Whoever knows a function's end may copy or hash its bytes.
		b.keepBytes(before, InnerAddress)
		b.mark(b.RangeFrom(ref.Target), AddressPinned)
	}
}

// entryFlags returns what a reference to a function's entry means for it.
func entryFlags(ref *Ref) Flags {
	switch {
	case ref.Use.IsBranch() && ref.Fixed:
		return BranchPinned
	case ref.Use.IsBranch():
		return 0
	case ref.Fixed:
		return AddressPinned | AddressTaken
	default:
		return AddressTaken
	}
}

package index

import (
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

// forwardReach is how far into a function a forwarding jump and the traps after it may go.
const forwardReach = 24

// classifyReferences works out what each reference to code means for its target.
func (b *builder) classifyReferences() {
	isPart := make([]bool, len(b.Funcs))
	for id := range b.Funcs {
		isPart[id] = b.Funcs[id].Parent != None
	}
	// inCode reports whether the reference needs a closer look.
	inCode := func(ref *Ref) bool {
		if ref.Func != None && isPart[ref.Func] {
			ref.Func = None
		}
		return ref.Target-b.directory.start < b.directory.size && (ref.Func == None || !ref.Use.IsBranch() || ref.Fixed)
	}
	for id := range FuncID(len(b.Funcs)) {
		refs := b.RefsOf(id)
		for i := range refs {
			if inCode(&refs[i]) {
				b.classify(&refs[i], id)
			}
		}
	}
	b.workers.Each(len(b.Pointers), func(_, i int) { b.Pointers[i].Func = b.StartingAt(b.Pointers[i].Target) })
	sites := b.siteTables()
	for i := range b.Pointers {
		if ref := &b.Pointers[i]; (inCode(ref) || len(sites) > 0) && !b.classifySite(ref, sites) {
			b.classify(ref, None)
		}
	}
	slices.Sort(b.Labels)
	b.Labels = slices.Compact(b.Labels)
}

// classify takes in one reference from range from, or from data.
func (b *builder) classify(ref *Ref, from FuncID) {
	id := b.RangeAt(ref.Target)
	if id == None {
		b.classifyPadding(ref, from)
		return
	}
	owner := b.Owner(id)
	own := b.Owner(from) == owner
	switch {
	case own && ref.Use == Address && ref.Field.IsRelative() && amd64.IsAnchor(b.File, ref.Target):
		// The distance that is added to it counts from the old place.
		ref.Func = None
	case ref.Use == Read || ref.Use == Write:
		b.keepBytes(id, DataInCode)
	case ref.Func != None:
		b.mark(id, entryFlags(ref))
	case ref.Use == Call && own:
		// Retpolines, and code that reads its own address.
		b.keepInPlace(id, UsesReturnAddress)
	case ref.Use.IsBranch() || ref.Use == Guess:
		if !own && ref.Target-b.Funcs[id].Addr < forwardReach {
			b.mark(id, EnteredNearStart)
		}
		if !own {
			b.mark(owner, EnteredInside)
		}
	case from == None && ref.Target == b.Funcs[id].Addr && !b.Funcs[owner].Has(JumpsIndirectly):
		// An unreachable case of the switch in the part before.
	case !b.Funcs[owner].Has(JumpsIndirectly) || from != None && !own || ref.Fixed:
		b.keepBytes(id, InnerAddress)
	default:
		ref.Use = Label
		b.Labels = append(b.Labels, ref.Target)
	}
}

// classifyPadding handles an address between two ranges, from which a program may work out either.
func (b *builder) classifyPadding(ref *Ref, from FuncID) {
	if section := b.File.SectionAt(ref.Target - 1); ref.Use != Address || section == nil || !section.IsCode() {
		return
	}
	switch before := b.RangeAt(ref.Target - 1); {
	case before == None:
		b.mark(b.RangeFrom(ref.Target), AddressPinned)
	case from == None && b.Funcs[b.Owner(before)].Has(JumpsIndirectly):
		// An unreachable case of its switch.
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

// sealOpaque fixes the references from bytes that are never patched, and pins what they may refer to.
func (b *builder) sealOpaque() {
	for id := range FuncID(len(b.Funcs)) {
		if b.Funcs[id].Has(Unpatchable) {
			b.seal(id)
		}
	}
}

func (b *builder) seal(id FuncID) {
	f := &b.Funcs[id]
	refs := b.RefsOf(id)
	for i := range refs {
		refs[i].Fixed = true
		b.mark(refs[i].Func, entryFlags(&refs[i]))
		if refs[i].Use == Label {
			b.keepInPlace(b.RangeAt(refs[i].Target), InnerAddress)
		}
	}
	// Data among the instructions may have put the decoder out of step.
	code := b.File.At(f.Addr)[:f.Size]
	for at := uint32(0); at+4 <= f.Size; at++ {
		for len(refs) > 0 && refs[0].Site < f.Addr+at {
			refs = refs[1:]
		}
		if len(refs) > 0 && refs[0].Site == f.Addr+at {
			continue
		}
		// Zeros are padding, and would seem to lead to whatever follows.
		if offset := binary.LittleEndian.Uint32(code[at:]); offset != 0 {
			b.mark(b.StartingAt(f.Addr+at+offset), AddressPinned)
			b.mark(b.StartingAt(f.Addr+at+offset+4), AddressPinned)
		}
	}
}

// Skipping returns a copy of the index in which no byte of the marked functions may change.
func (x *Index) Skipping(marked []bool) *Index {
	clone := *x
	clone.Funcs, clone.Refs = slices.Clone(x.Funcs), slices.Clone(x.Refs)
	b := builder{Index: &clone}
	for id := range FuncID(len(x.Funcs)) {
		if marked[x.Owner(id)] {
			b.keepBytes(id, Skipped)
			b.seal(id)
		}
	}
	b.keepPinnedPatchSites()
	return &clone
}

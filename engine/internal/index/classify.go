package index

import (
	"debug/elf"
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// forwardReach is how far into a function a forwarding jump and the traps after it may go.
const forwardReach = 24

// classifyReferences works out what each reference to code means for its target.
func (b *builder) classifyReferences() {
	headersEnd := b.File.Segment(elf.PT_LOAD).Vaddr + b.File.Header.Phoff + uint64(len(b.File.Segments))*elffile.SegmentSize
	b.LowestTarget = elffile.AddressLimit
	isPart := make([]bool, len(b.Funcs))
	for id := range b.Funcs {
		isPart[id] = b.Funcs[id].Parent != None
	}
	// inCode reports whether the reference needs a closer look.
	inCode := func(ref *Ref) bool {
		if ref.Func != None && isPart[ref.Func] {
			ref.Func = None
		}
		if ref.Target < b.LowestTarget && uint64(ref.Target) > headersEnd && ref.Use != Guess {
			b.LowestTarget = ref.Target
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
	b.keepTagged()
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
	case own && ref.Use == Address && ref.Encoding == Rel32 && b.File.IsAnchor(ref.Target):
		// The distance that is added to it counts from the old place.
		ref.Func = None
	case ref.Use == Read || ref.Use == Write:
		b.distrust(id, DataInCode)
	case ref.Func != None:
		b.mark(id, entryFlags(ref))
	case ref.Use == Call && own:
		// Retpolines, and code that reads its own address.
		b.stay(id, ReturnTrick)
	case ref.Use.IsBranch() || ref.Use == Guess:
		if !own && ref.Target-b.Funcs[id].Addr < forwardReach {
			b.mark(id, EnteredEarly)
		}
		if !own {
			b.mark(owner, EnteredInside)
		}
	case from == None && ref.Target == b.Funcs[id].Addr && !b.Funcs[owner].Has(JumpsIndirectly):
		// An unreachable case of the switch in the part before.
	case !b.Funcs[owner].Has(JumpsIndirectly) || from != None && !own || ref.Fixed:
		b.distrust(id, InnerAddress)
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
		b.mark(b.RangeFrom(ref.Target), Pinned)
	case from == None && b.Funcs[b.Owner(before)].Has(JumpsIndirectly):
		// An unreachable case of its switch.
	default:
		// Whoever knows a function's end may copy or hash its bytes.
		b.distrust(before, InnerAddress)
		b.mark(b.RangeFrom(ref.Target), Pinned)
	}
}

// keepTagged tells an address with a tag in its low bits from a label: a label is hardly ever alone and next to the entry.
func (b *builder) keepTagged() {
	const tagLimit = 16
	for _, label := range b.Labels {
		id := b.RangeAt(label)
		if f := &b.Funcs[id]; f.Parent == None && label-f.Addr < tagLimit && len(b.LabelsOf(f)) == 1 {
			b.stay(id, InnerAddress)
		}
	}
}

// entryFlags returns what a reference to a function's entry means for it.
func entryFlags(ref *Ref) Flags {
	switch {
	case ref.Use.IsBranch() && ref.Fixed:
		return Reached
	case ref.Use.IsBranch():
		return 0
	case ref.Fixed:
		return Pinned | AddressTaken
	default:
		return AddressTaken
	}
}

// guessRelativeWords pins what the relative words outside jump tables may lead
// to. Each counts from itself, or from the start of a table such as a relative vtable.
func (b *builder) guessRelativeWords() {
	const vtableHeader = 16
	slices.Sort(b.relativeWords)
	tables, runStart, previous := b.Tables, uint32(0), uint32(0)
	for _, site := range b.relativeWords {
		for len(tables) > 0 && tables[0].Addr+tables[0].Span*tables[0].EntrySize <= site {
			tables = tables[1:]
		}
		offset, ok := b.word(uint64(site), Rel32)
		if !ok || len(tables) > 0 && tables[0].Addr <= site {
			continue
		}
		if site-previous > vtableHeader {
			runStart = site
		}
		previous = site
		b.Pointers = append(b.Pointers, Ref{Site: site, Target: site + offset, Func: None, Use: Guess, Fixed: true})
		low, high := runStart-vtableHeader+offset, site+offset
		for id := b.directory.from(max(low, b.directory.start)); id != None && int(id) < len(b.Funcs) && b.Funcs[id].Addr <= high; id++ {
			if b.Funcs[id].Addr >= low {
				b.mark(id, Pinned|AddressTaken)
			}
		}
	}
	b.sortPointers()
}

// sealOpaque fixes the references from bytes that are never patched, and pins what they may refer to.
func (b *builder) sealOpaque() {
	for id := range FuncID(len(b.Funcs)) {
		if b.Funcs[id].Has(Opaque) {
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
			b.stay(b.RangeAt(refs[i].Target), InnerAddress)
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
		target := f.Addr + at + binary.LittleEndian.Uint32(code[at:])
		b.mark(b.StartingAt(target+4), Pinned)
		if target != f.Addr+at {
			b.mark(b.StartingAt(target), Pinned)
		}
	}
}

// Freeze makes a rewrite change no byte of the marked functions.
func (x *Index) Freeze(marked []bool) {
	// Those of a stored index can't be written to.
	x.Funcs, x.Refs = slices.Clone(x.Funcs), slices.Clone(x.Refs)
	b := builder{Index: x}
	for id := range FuncID(len(x.Funcs)) {
		if marked[x.Owner(id)] {
			b.distrust(id, Skipped)
			b.seal(id)
		}
	}
	b.keepPinnedPatchSites()
}

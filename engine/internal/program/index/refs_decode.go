package index

import (
	"slices"
	"sort"
	"sync/atomic"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// decode is the one pass over all the code. It finds the references and the hashes.
func (b *builder) decode() {
	const batchBytes = 32 << 10
	starts := []int{0}
	for id, size := 0, uint32(0); id < len(b.Funcs); id++ {
		if size += b.Funcs[id].Size; size >= batchBytes || id == len(b.Funcs)-1 {
			starts, size = append(starts, id+1), 0
		}
	}
	b.startUses = make([]atomic.Uint32, len(b.Funcs))
	batches := make([][]Ref, len(starts)-1)
	scratch, decoders := make([][]Ref, b.workers.Count()), b.newDecodeWorkers()
	b.workers.Each(len(batches), func(worker, i int) {
		refs := scratch[worker][:0]
		for id := starts[i]; id < starts[i+1]; id++ {
			b.Funcs[id].FirstRef = uint32(len(refs))
			refs = b.decodeOrReuse(&b.Funcs[id], refs, &decoders[worker])
		}
		// These look-ups miss the cache. In a loop of their own, the processor can wait for several at once.
		for j := range refs {
			refs[j].Func = b.StartingAt(refs[j].Target)
		}
		b.noteStartUses(refs)
		scratch[worker], batches[i] = refs, slices.Clone(refs)
	})
	firsts := make([]int, len(batches)+1)
	for i, batch := range batches {
		firsts[i+1] = firsts[i] + len(batch)
	}
	b.Refs = make([]Ref, firsts[len(batches)])
	b.workers.Each(len(batches), func(_, i int) {
		copy(b.Refs[firsts[i]:], batches[i])
		for id := starts[i]; id < starts[i+1]; id++ {
			b.Funcs[id].FirstRef += uint32(firsts[i])
		}
	})
	b.gatherDerived(decoders)
}

// noteStartUses spares later passes a search through all references.
func (b *builder) noteStartUses(refs []Ref) {
	for i := range refs {
		// Only the first of a function's many callers need write.
		if ref := &refs[i]; ref.Func != None && b.startUses[ref.Func].Load()>>ref.Use&1 == 0 {
			b.startUses[ref.Func].Or(1 << ref.Use)
		}
	}
}

// isCalled reports whether a direct call leads to the start of a range.
func (b *builder) isCalled(id FuncID) bool { return b.startUses[id].Load()&(1<<Call) != 0 }

// isBranchedTo reports whether a range is a function, and a direct call or jump leads to its entry.
func (b *builder) isBranchedTo(id FuncID) bool {
	return b.startUses[id].Load()&(1<<Call|1<<Jump) != 0 && b.Funcs[id].Parent == None
}

// decodeWorker is one goroutine's scratch space.
type decodeWorker struct {
	arch.Decoder
	code, inputs []byte
	derived      []Ref
}

func (b *builder) newDecodeWorkers() []decodeWorker {
	workers := make([]decodeWorker, b.workers.Count())
	for i := range workers {
		workers[i].Decoder = b.NewDecoder()
	}
	return workers
}

func (b *builder) decodeRange(f *Func, refs []Ref, d *decodeWorker) []Ref {
	fail := func(why Reason, flags Flags) {
		f.Flags |= flags
		if f.Immovable == Movable {
			f.Immovable = why
		}
	}
	data, firstRef := b.dataIn(f.Range()), len(refs)
	scan := d.Scan(f.Range(), data)
	for i := range scan.References {
		found, count := &scan.References[i], len(refs)
		// With no relocation, the large code model's address of a PLT entry would pass for a number.
		if refs = b.appendRef(refs, found); len(refs) == count && found.Field == arch.Abs64 && b.isInPLT(found.Target) {
			d.derived = b.appendDerived(d.derived, found)
		}
	}
	for i := range scan.Derived {
		d.derived = b.appendDerived(d.derived, &scan.Derived[i])
	}
	f.Hash, f.LooseHash = scan.Sums()
	f.Flags |= flagIf(scan.Returns, returns) | flagIf(scan.JumpsIndirectly, JumpsIndirectly) |
		flagIf(scan.CallsIndirectly, callsIndirectly) | flagIf(scan.FallsOff, fallsOff) | flagIf(scan.MayLoadReturnAddress, mayLoadReturnAddress)
	if len(data) > 0 {
		fail(DataInCode, Unpatchable)
	}
	if scan.HasOddBranch {
		fail(ShortOnlyBranch, 0)
	}
	if scan.Undecodable {
		fail(Undecodable, Unpatchable)
	}
	if before := len(refs); !b.File.IsPIC() {
		if refs = b.appendStrayAbsolute(f, refs, firstRef); len(refs) > before {
			fail(DataInCode, Unpatchable)
			slices.SortStableFunc(refs[firstRef:], bySite)
		}
	}
	return refs
}

func flagIf(condition bool, flag Flags) Flags {
	if condition {
		return flag
	}
	return 0
}

// dataIn returns the spans of data that overlap a range.
func (b *builder) dataIn(r vaddr.InRange) []vaddr.InRange {
	spans := b.dataInCode[sort.Search(len(b.dataInCode), func(i int) bool { return b.dataInCode[i].End > r.Start }):]
	return spans[:sort.Search(len(spans), func(i int) bool { return spans[i].Start >= r.End })]
}

var uses = [...]Use{arch.ToCall: Call, arch.ToJump: Jump, arch.ToHold: Address, arch.ToRead: Read, arch.ToWrite: Write, arch.ToHoldPage: Page}

// appendRef adds an operand, unless it is a plain number. One with no relocation that equals a function's
// address may still be an address, and is added as a Guess.
func (b *builder) appendRef(refs []Ref, found *arch.Reference) []Ref {
	// It is filled in where it lies, since a copy would have to wait for each of its small fields.
	refs = append(refs, Ref{})
	ref := &refs[len(refs)-1]
	ref.Site, ref.Target, ref.Field, ref.Use, ref.Fixed, ref.Lead = found.Site, found.Target, found.Field, uses[found.Purpose], found.Fixed, found.Lead
	switch {
	case ref.Field.IsBits():
		b.checkHalf(ref, found)
	case ref.Field.IsRelative() || b.absoluteSites.has(ref.Site):
	case found.OutOfRange || !b.mayBeUnrelocated(ref.Target):
		return refs[:len(refs)-1]
	default:
		ref.Use, ref.Fixed = Guess, true
	}
	return refs
}

// mayBeUnrelocated reports whether a number with no relocation is worth recording as a possible address.
func (b *builder) mayBeUnrelocated(number vaddr.In) bool {
	if b.HasRelocations {
		return b.StartingAt(number) != None
	}
	// An address of data may lead to code addresses. Go's runtime lists those itself.
	return b.isNamedPlace(number) || len(b.runtime.Functions) == 0 && b.image.Has(number) && !b.code.Has(number)
}

// appendStrayAbsolute adds the relocated words that decoding did not find as an instruction's field. They are data
// among the code.
func (b *builder) appendStrayAbsolute(f *Func, refs []Ref, firstRef int) []Ref {
	known, code := refs[firstRef:], b.File.At(f.Addr)
	for site := b.absoluteSites.next(f.Addr, f.End()); site < f.End(); site = b.absoluteSites.next(site+1, f.End()) {
		for len(known) > 0 && known[0].Site < site {
			known = known[1:]
		}
		if word := code[site-f.Addr:]; len(word) >= int(arch.Abs32.Size()) && (len(known) == 0 || known[0].Site != site || known[0].Field.IsRelative()) {
			target, _ := arch.Abs32.Read(word, b.File.Base, site)
			refs = append(refs, Ref{Site: site, Target: target, Field: arch.Abs32, Use: Address})
		}
	}
	return refs
}

func bySite(a, b Ref) int { return int(a.Site) - int(b.Site) }

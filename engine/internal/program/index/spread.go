package index

import (
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// The new code lies after the whole image. On AArch64 a branch reaches 128 MiB, so with much code or a large .bss,
// one between the old code and the new does not reach. A far branch does, but it is longer and changes a register,
// so it can't take the place of one in the old code, and it can lead only to where a call could.

// Spread says how far apart the code of an output may lie.
type Spread uint8

const (
	// Near says that every branch reaches all code.
	Near Spread = iota
	// Apart says that only a far branch leads between the old code and the new.
	Apart
	// Wide says that it takes one between two moved functions, too.
	Wide
)

// SpreadOf returns the spread of new code of a size, which starts at most gap bytes after the image.
func (x *Index) SpreadOf(gap, size uint64) Spread {
	_, end := x.File.Extent()
	switch reach := uint64(x.Arch.BranchReach); {
	case x.Arch.Far == nil || len(x.Funcs) == 0 || uint64(vaddr.Distance(x.Funcs[0].Addr, end))+gap+size < reach:
		return Near
	case size < reach:
		return Apart
	}
	return Wide
}

// WithSpread returns a copy of the index for new code that is not Near. No branch of the old code is patched then,
// and the functions stay whose branches can't be made far.
func (x *Index) WithSpread(spread Spread, workers parallel.Workers) *Index {
	clone := *x
	clone.Funcs, clone.Refs, clone.Spread = slices.Clone(x.Funcs), slices.Clone(x.Refs), spread
	clone.checksMarks, clone.checksReturns = x.Arch.Far.Checks(x.File)
	b := builder{Index: &clone}
	usesScratch := make([]bool, len(x.Refs))
	workers.Each(len(x.Refs), func(_, i int) {
		ref, far := &x.Refs[i], x.Arch.Far
		usesScratch[i] = ref.Use.IsBranch() && b.Owner(b.RangeAt(ref.Site)) != b.Owner(b.RangeAt(ref.Target)) &&
			(far.ReadsScratch(x.File, ref.Target) || ref.Use == Call && !x.NeverReturns(ref.Target) && far.ReadsScratch(x.File, vaddr.Add(ref.Site, ref.Field.Size())))
	})
	for id := range FuncID(len(x.Funcs)) {
		if x.Funcs[id].Has(fallsOff) || x.ResolvesTLS(id) {
			b.keepInPlace(id, OutOfReach)
		}
		refs := b.RefsOf(id)
		for i := range refs {
			ref := &refs[i]
			if !ref.Use.IsBranch() {
				continue
			}
			ref.Fixed = true
			b.mark(ref.Func, BranchPinned)
			if usesScratch[int(x.Funcs[id].FirstRef)+i] {
				b.keepInPlace(id, OutOfReach)
				b.keepInPlace(ref.Func, OutOfReach)
			} else if !b.mayBeFar(ref, id) {
				b.keepInPlace(id, OutOfReach)
			}
		}
	}
	return &clone
}

// mayBeFar reports whether a branch of a range either stays in its function or can become a far one.
func (b *builder) mayBeFar(ref *Ref, from FuncID) bool {
	if ref.Func == None && b.Owner(b.RangeAt(ref.Target)) == b.Owner(from) {
		return true
	}
	// A linker turns a call of a missing weak function into one of anything nearby, which never runs.
	section := b.File.SectionAt(ref.Target)
	return (ref.Func != None || section == nil || section.IsPLT()) && b.MayEnterFar(ref.Target)
}

// ResolvesTLS reports whether a function is that of a TLS descriptor, which is called through a pointer and keeps all registers.
func (x *Index) ResolvesTLS(id FuncID) bool {
	name := x.NameOf(id)
	return name != nil && strings.Contains(x.Text(name), "tlsdesc")
}

// ChecksMarks reports whether the file asks that indirect branches lead only to marks, on a machine with far branches.
func (x *Index) ChecksMarks() bool {
	if x.Arch.Far == nil {
		return false
	}
	marks, _ := x.Arch.Far.Checks(x.File)
	return marks
}

// LacksMark reports whether an indirect branch to the instruction at addr, or to its copy, would fault.
func (x *Index) LacksMark(addr vaddr.In) bool {
	if !x.checksMarks {
		return false
	}
	inst, _ := x.Arch.Decode(x.File.At(addr), addr)
	return !inst.IsBranchMark()
}

// MayEnterFar reports whether some far branch can lead to the instruction at addr, or to its copy.
func (x *Index) MayEnterFar(addr vaddr.In) bool { return !x.checksReturns || !x.LacksMark(addr) }

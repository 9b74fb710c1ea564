package link

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Patch replaces four bytes of the input. A large program needs millions, so a longer change is made of several.
type Patch struct {
	Addr  vaddr.In
	Value uint32
}

const patchSize = 4

// Patches returns what must change in the input's code and data. Each list is in
// address order. Where two patches overlap, the one in the later list counts.
func (l *Layout) Patches(workers parallel.Workers) [][]Patch {
	const batchSize = 1 << 15
	batches := slices.AppendSeq(slices.Collect(slices.Chunk(l.index.Refs, batchSize)), slices.Chunk(l.index.Pointers, batchSize))
	lists := make([][]Patch, len(batches))
	scratch := make([][]Patch, workers.Count())
	workers.Each(len(batches), func(worker, i int) {
		list := scratch[worker][:0]
		for j := range batches[i] {
			ref := &batches[i][j]
			if ref.Fixed {
				continue
			}
			if target := l.Resolve(ref); target != vaddr.Unmoved(ref.Target) {
				list = l.appendPatches(list, ref, target)
			}
		}
		scratch[worker], lists[i] = list, slices.Clone(list)
	})
	return append(lists, l.rejoins(), l.forwardingJumps(), l.profilerBound())
}

// appendPatches adds what makes a reference lead to target. The upper half of a pointer seldom changes, and then needs no patch.
func (l *Layout) appendPatches(list []Patch, ref *index.Ref, target vaddr.Out) []Patch {
	base := l.index.File.Base
	if ref.Field.IsBits() {
		var room [2 * patchSize]byte
		code := append(room[:0], l.index.File.At(ref.Site)[:ref.Field.Size()]...)
		l.index.Arch.WriteBits(ref.Field, code, vaddr.Unmoved(ref.Site), target)
		return appendOverwrite(list, ref.Site, code)
	}
	value := ref.Field.Value(base, vaddr.Unmoved(ref.Site), target)
	list = append(list, Patch{ref.Site, uint32(value)})
	if ref.Field == arch.PointerField && value>>32 != vaddr.Virtual(base, ref.Target)>>32 {
		list = append(list, Patch{ref.Site + patchSize, uint32(value >> 32)})
	}
	return list
}

// rejoins makes the jumps out of kept code lead to the new code.
func (l *Layout) rejoins() (patches []Patch) {
	for _, f := range l.functions {
		if f == nil {
			continue
		}
		for _, jump := range f.Rejoins {
			patches = l.appendPatches(patches, &index.Ref{Site: jump.Old, Field: l.index.Arch.BranchField}, f.address(jump.New))
		}
	}
	slices.SortFunc(patches, func(a, b Patch) int { return cmp.Compare(a.Addr, b.Addr) })
	return patches
}

// forwardingJumps puts a jump to the new code at each old entry that may still be reached.
// Where no jump fits, the old code runs, which is slower but just as right.
func (l *Layout) forwardingJumps() (patches []Patch) {
	var jump []byte
	for _, f := range l.functions {
		if !l.isForwarded(f) {
			continue
		}
		a, addr := l.index.Arch, f.Forwarding.Addr
		if jump = jump[:0]; f.Forwarding.NeedsMark {
			jump = a.Far.AppendCallMark(jump)
		}
		markSize := len(jump)
		from := vaddr.Add(vaddr.Unmoved(addr), uint32(markSize))
		if f.Forwarding.IsFar {
			jump = a.Far.AppendFarJump(jump, l.index.LacksMark(l.index.Funcs[f.Func].Addr))
			a.WriteBits(arch.PairBits, jump[markSize:], from, f.entry())
		} else {
			jump = a.AppendJumpTo(jump, from, f.entry(), f.Forwarding.Size-uint8(markSize))
		}
		patches = appendOverwrite(patches, addr, jump)
	}
	return patches
}

// profilerBound makes gprof's runtime count up to the end of the new code, unless its start-up code was skipped.
func (l *Layout) profilerBound() []Patch {
	addr := l.index.ProfilerBound
	if id := l.index.RangeAt(addr); addr == 0 || id == index.None || len(l.fragments) == 0 || l.index.Funcs[id].Has(index.Unpatchable) {
		return nil
	}
	return appendOverwrite(nil, addr, l.index.Arch.SecondArgument(vaddr.Unmoved(addr), l.fragments[len(l.fragments)-1].End()))
}

// appendOverwrite adds the patches that put code at addr. The last overlaps the one before, so as to change nothing after the code.
func appendOverwrite(patches []Patch, addr vaddr.In, code []byte) []Patch {
	for at := 0; at < len(code); at += patchSize {
		at = min(at, len(code)-patchSize)
		patches = append(patches, Patch{vaddr.Add(addr, uint32(at)), binary.LittleEndian.Uint32(code[at:])})
	}
	return patches
}

// isForwarded reports whether a function, which may be nil, gets a jump at its old entry. One that hosts a relay must, as its old code is no longer whole.
func (l *Layout) isForwarded(f *function) bool {
	return f != nil && f.Forwarding.Size > 0 && (f.hostsRelay || l.oldEntryIsUsed(f))
}

func (l *Layout) oldEntryIsUsed(f *function) bool {
	return l.index.Funcs[f.Func].Has(index.AddressPinned | index.BranchPinned)
}

// overwrites returns the bytes that the forwarding jumps replace.
func (l *Layout) overwrites() (list []addrmap.Overwrite) {
	for _, f := range l.functions {
		if l.isForwarded(f) {
			addr := f.Forwarding.Addr
			list = append(list, addrmap.Overwrite{Addr: addr, Bytes: l.index.File.At(addr)[:f.Forwarding.Size]})
		}
	}
	return list
}

package emit

import (
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Patch replaces four bytes of the input.
type Patch struct{ Addr, Value uint32 }

// Patches returns what must change in the input's code and data, as lists in
// address order. Where two patches overlap, the one in the later list counts.
func (l *Linker) Patches() [][]Patch {
	const batch = 1 << 15
	var batches [][]index.Ref
	for _, refs := range [][]index.Ref{l.Index.Refs, l.Index.Pointers} {
		for at := 0; at < len(refs); at += batch {
			batches = append(batches, refs[at:min(at+batch, len(refs))])
		}
	}
	lists := make([][]Patch, len(batches))
	scratch := make([][]Patch, l.Workers.Count())
	l.Workers.Each(len(batches), func(worker, i int) {
		list := scratch[worker][:0]
		for j := range batches[i] {
			ref := &batches[i][j]
			if ref.Fixed {
				continue
			}
			if target := l.Resolve(ref); target != ref.Target {
				list = l.appendPatches(list, ref, target)
			}
		}
		scratch[worker], lists[i] = list, slices.Clone(list)
	})
	return append(lists, l.forwardingJumps())
}

// appendPatches adds what makes a reference lead to target. The upper half of a pointer seldom changes.
func (l *Linker) appendPatches(list []Patch, ref *index.Ref, target vaddr.Out) []Patch {
	base := l.Index.File.Base
	value := ref.Field.Value(base, vaddr.Unmoved(ref.Site), target)
	list = append(list, Patch{ref.Site, uint32(value)})
	if ref.Field == amd64.Abs64 && value>>32 != vaddr.Virtual(base, ref.Target)>>32 {
		list = append(list, Patch{ref.Site + 4, uint32(value >> 32)})
	}
	return list
}

// forwardingJumps sends on those who still arrive at an old entry. Where no
// jump fits they run the old code, which is slower but just as right.
func (l *Linker) forwardingJumps() (patches []Patch) {
	var jump []byte
	for id, code := range l.codes {
		if !l.isForwarded(id) {
			continue
		}
		addr := code.forwarding.Addr
		jump = amd64.AppendJump(jump[:0], int32(l.entries[id]-addr-amd64.NearJumpSize), false)
		for len(jump) < int(code.forwarding.Size) {
			jump = append(jump, amd64.TrapByte)
		}
		for at := 0; at < len(jump); at += 4 {
			at = min(at, len(jump)-4)
			patches = append(patches, Patch{addr + uint32(at), binary.LittleEndian.Uint32(jump[at:])})
		}
	}
	return patches
}

func (l *Linker) isForwarded(id int) bool {
	code := l.codes[id]
	return code != nil && code.forwarding.Size > 0 && (code.hostsRelay || l.Index.Funcs[id].Has(index.AddressPinned|index.BranchPinned))
}

func (l *Linker) overwrites() (list []addrmap.Overwrite) {
	for id, code := range l.codes {
		if l.isForwarded(id) {
			addr := code.forwarding.Addr
			list = append(list, addrmap.Overwrite{Addr: addr, Bytes: l.Index.File.At(addr)[:code.forwarding.Size]})
		}
	}
	return list
}

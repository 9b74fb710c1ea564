package profile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
)

// HashVersion names the way that functions and blocks are hashed. A profile
// with other hashes still opens, but only its names and offsets can be matched.
const HashVersion = 1

// The file's layout is described in docs/profiles.md.
const (
	magic         = "\x7fPLPROF\n"
	formatVersion = 1
	headerSize    = 32
	entrySize     = 56
	checksumSize  = 8
	flagSampled   = 1
)

// Encode returns the file that holds functions. Their order makes no
// difference; the order of each one's blocks, edges and calls is kept.
func Encode(functions []Function) []byte {
	texts := collectStrings(functions)
	ids := make(map[string]uint32, len(texts))
	for i, text := range texts {
		ids[text] = uint32(i)
	}

	type entry struct {
		*Function
		body []byte
	}
	entries := make([]entry, len(functions))
	guids := make([]uint64, len(functions))
	var scratch writer
	size := headerSize + checksumSize
	for i := range functions {
		scratch = scratch[:0]
		scratch.body(&functions[i], ids)
		entries[i] = entry{&functions[i], bytes.Clone(scratch)}
		guids[i] = nametable.GUID(functions[i].Name)
		size += 8 + entrySize + len(scratch)
	}
	slices.SortFunc(entries, func(a, b entry) int {
		if order := compareIdentity(a.Function, b.Function); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(a.Entries, b.Entries), cmp.Compare(a.flags(), b.flags()), bytes.Compare(a.body, b.body))
	})
	tree := nametable.NewEytzinger(guids)
	textSize := 0
	for _, text := range texts {
		textSize += len(text)
	}

	w := append(make(writer, 0, size+4*len(texts)+textSize), magic...)
	w.u32(formatVersion, HashVersion, uint32(tree.Len()), uint32(len(entries)), uint32(len(texts)), uint32(textSize))
	w = append(w, tree...)
	bodyEnd := 0
	for _, e := range entries {
		bodyEnd += len(e.body)
		w.u32(ids[e.Name], e.Rank, ids[e.File], e.FileRank)
		w.u64(e.Hash, e.LooseHash, e.Entries, e.flags(), uint64(bodyEnd))
	}
	textEnd := 0
	for _, text := range texts {
		textEnd += len(text)
		w.u32(uint32(textEnd))
	}
	for _, text := range texts {
		w = append(w, text...)
	}
	for _, e := range entries {
		w = append(w, e.body...)
	}
	w.u64(xxh3.Hash(w))
	return w
}

func (f *Function) flags() uint64 {
	if f.Sampled {
		return flagSampled
	}
	return 0
}

// compareIdentity orders functions by name, and the builds of one function by hash.
func compareIdentity(a, b *Function) int {
	if order := cmp.Compare(a.Name, b.Name); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.File, b.File), cmp.Compare(a.FileRank, b.FileRank),
		cmp.Compare(a.Hash, b.Hash), cmp.Compare(a.LooseHash, b.LooseHash))
}

func collectStrings(functions []Function) []string {
	set := make(map[string]struct{}, len(functions))
	for i := range functions {
		f := &functions[i]
		set[f.Name], set[f.File] = struct{}{}, struct{}{}
		for _, call := range f.Calls {
			set[call.Callee] = struct{}{}
		}
		for _, access := range f.Accesses {
			set[access.Symbol] = struct{}{}
		}
		for _, record := range f.Records {
			set[record.Target] = struct{}{}
		}
	}
	return slices.Sorted(maps.Keys(set))
}

type writer []byte

func (w *writer) u32(values ...uint32) {
	for _, v := range values {
		*w = binary.LittleEndian.AppendUint32(*w, v)
	}
}

func (w *writer) u64(values ...uint64) {
	for _, v := range values {
		*w = binary.LittleEndian.AppendUint64(*w, v)
	}
}

func (w *writer) number(v uint64) { *w = wire.AppendULEB(*w, v) }

func (w *writer) small(values ...uint32) {
	for _, v := range values {
		w.number(uint64(v))
	}
}

// delta writes v as its distance from base, which is small in either direction.
func (w *writer) delta(v, base uint32) { *w = binary.AppendVarint(*w, int64(int32(v-base))) }

func (w *writer) body(f *Function, ids map[string]uint32) {
	w.number(uint64(len(f.Blocks)))
	var end uint32
	for _, b := range f.Blocks {
		w.delta(uint32(b.Offset), end)
		w.small(b.Size)
		w.u32(b.Hash, b.LooseHash)
		w.number(b.Count)
		end = uint32(b.Offset) + b.Size
	}
	w.number(uint64(len(f.Edges)))
	var from uint32
	for _, e := range f.Edges {
		w.delta(e.From, from)
		w.delta(e.To, e.From)
		w.number(e.Count)
		from = e.From
	}
	w.number(uint64(len(f.Calls)))
	for _, c := range f.Calls {
		w.small(c.Block, uint32(c.Offset), ids[c.Callee], c.CalleeRank)
		w.number(c.Count)
	}
	w.number(uint64(len(f.Accesses)))
	for _, a := range f.Accesses {
		w.small(uint32(a.Offset), ids[a.Symbol], a.SymbolRank, a.SymbolOffset)
		w.number(a.Count)
	}
	w.number(uint64(len(f.Records)))
	for _, r := range f.Records {
		w.small(uint32(r.Kind), uint32(r.From), uint32(r.To), ids[r.Target])
		w.number(r.Count)
	}
	w.number(uint64(len(f.Lines)))
	for _, l := range f.Lines {
		w.number(l.Context)
		w.small(l.Line, l.Discriminator)
		w.number(l.Count)
	}
}

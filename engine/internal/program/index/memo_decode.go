package index

import (
	"slices"
	"unsafe"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/memo"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/zeebo/xxh3"
)

// In position-independent code, two links of one function differ only in the fields that lead out of it. Decoding does
// not depend on what those hold, so its result carries over to any range with the same other bytes:
//
//	55 48 8d 3d [ . . . . ] e8 [ . . . . ] 5d c3      the sum covers all but the fields
//
// Only decoding tells where the fields are. So a result is found by the range's name and size, which are no more than
// a hint, and is used if the sum agrees.

var decodedKind = memo.KindOf("decoded", version)

// minMemoSize is the least code for which a look-up is quicker than decoding.
const minMemoSize = 64

// decoded is what decoding a range has shown. In a memo, a decodedRef for each reference follows it.
type decoded struct {
	CodeSum         xxh3.Uint128
	Hash, LooseHash uint64
	Flags           Flags
	_               uint32
}

// decodedRef is a Ref without its target.
type decodedRef struct {
	Offset vaddr.Offset
	Field  arch.Field
	Use    Use
	Lead   uint8
	_      uint8
}

// decodedFlags are the flags that decoding sets in a range that it does not keep in place.
const decodedFlags = JumpsIndirectly | callsIndirectly | returns | fallsOff | mayLoadReturnAddress

// usesMemo reports whether results can carry over to this binary. Where code holds absolute addresses, they can't. Nor
// can they where it holds halves of addresses, since pairing those takes the relocations.
func (b *builder) usesMemo() bool {
	return b.memo != nil && b.File.IsPIC() && !b.Arch.BranchField.IsBits()
}

// decodeOrReuse is decodeRange, with the help of the memo.
func (b *builder) decodeOrReuse(f *Func, refs []Ref, w *decodeWorker) []Ref {
	if !b.usesMemo() || f.Size < minMemoSize || f.Name == NoName || f.Immovable != Movable {
		return b.decodeRange(f, refs, w)
	}
	first, key := len(refs), decodedKey(&b.Names[f.Name], f)
	for value := range b.memo.Values(key) {
		var fits bool
		if refs, fits = b.replayDecoded(f, value, refs[:first], &w.code); fits {
			b.memo.Reused(key, value)
			return refs
		}
	}
	if refs = b.decodeRange(f, refs[:first], w); f.Immovable == Movable {
		b.memo.Computed(key, func() []byte { return b.encodeDecoded(f, refs[first:], &w.code) })
	}
	return refs
}

func decodedKey(name *Name, f *Func) memo.Key {
	return decodedKind.Key(flat.Bytes([]uint64{name.Hash, uint64(f.Size)}))
}

// recordAliases stores each result under the range's other names too, since a link may prefer another.
func (b *builder) recordAliases() {
	var scratch []byte
	for i := range b.Names {
		name := &b.Names[i]
		id := b.StartingAt(name.Addr)
		if id == None {
			continue
		}
		if f := &b.Funcs[id]; f.Name != uint32(i) && f.Size >= minMemoSize && f.Immovable == Movable {
			b.memo.Computed(decodedKey(name, f), func() []byte { return b.encodeDecoded(f, b.RefsOf(id), &scratch) })
		}
	}
}

func (b *builder) encodeDecoded(f *Func, refs []Ref, scratch *[]byte) []byte {
	stored := make([]decodedRef, len(refs))
	for i, ref := range refs {
		stored[i] = decodedRef{Offset: vaddr.OffsetFrom(f.Addr, ref.Site), Field: ref.Field, Use: ref.Use, Lead: ref.Lead}
	}
	head := []decoded{{CodeSum: b.codeSum(f, refs, scratch), Hash: f.Hash, LooseHash: f.LooseHash, Flags: f.Flags & decodedFlags}}
	return slices.Concat(flat.Bytes(head), flat.Bytes(stored))
}

// replayDecoded appends the references and fills in f, if a stored result is that of f's code.
func (b *builder) replayDecoded(f *Func, value []byte, refs []Ref, scratch *[]byte) (_ []Ref, fits bool) {
	const headSize = int(unsafe.Sizeof(decoded{}))
	if len(value) < headSize {
		return refs, false
	}
	first, code := len(refs), b.Code(f)
	for _, stored := range flat.Records[decodedRef](value[headSize:]) {
		if !stored.Field.IsRelative() || uint64(stored.Offset)+uint64(stored.Field.Size()) > uint64(f.Size) {
			return refs, false
		}
		site := vaddr.Add(f.Addr, uint32(stored.Offset))
		target, _ := stored.Field.Read(code[stored.Offset:], b.File.Base, site)
		// A jump that stays inside its range is no reference.
		if stored.Use == Jump && f.Range().Has(target) {
			return refs, false
		}
		refs = append(refs, Ref{Site: site, Target: target, Field: stored.Field, Use: stored.Use, Lead: stored.Lead, Fixed: !stored.Field.Reaches(b.File.Base)})
	}
	head := &flat.Records[decoded](value)[0]
	if b.codeSum(f, refs[first:], scratch) != head.CodeSum {
		return refs, false
	}
	f.Hash, f.LooseHash, f.Flags = head.Hash, head.LooseHash, f.Flags|head.Flags&decodedFlags
	return refs, true
}

func (b *builder) codeSum(f *Func, refs []Ref, scratch *[]byte) xxh3.Uint128 {
	return xxh3.Hash128(b.clearedCode(f, refs, scratch))
}

// clearedCode returns the bytes of a range, with zeros in the relative fields of its references.
func (b *builder) clearedCode(f *Func, refs []Ref, scratch *[]byte) []byte {
	code := append((*scratch)[:0], b.Code(f)...)
	for i := range refs {
		if field := refs[i].Field; field.IsRelative() {
			field.Clear(code[refs[i].Site-f.Addr:])
		}
	}
	*scratch = code
	return code
}

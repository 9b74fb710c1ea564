package asm

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// FixupKind says what a field leads to.
type FixupKind uint8

const (
	// ToInput refers to something of the input, which may move too.
	ToInput FixupKind = iota
	// ToFragment is a jump to another fragment of the same function.
	ToFragment
	// ToResumed is a call from an inlined copy of a function to one of its Resumed blocks.
	ToResumed
	// ToCounting is a field in a probe.
	ToCounting

	fixupKindBits = 2
)

// Fixup is a field of a fragment that waits for an address. Only the members for its kind have a meaning.
type Fixup struct {
	Kind FixupKind
	Site vaddr.Offset
	// Ref is for ToInput, and has no site. For ToResumed, it has only the function, and the block as its target.
	Ref index.Ref
	// To is for ToFragment.
	To Position
	// These are for ToCounting. Word is as in plan.Probe, and the others as in arch.Link.
	Word     uint32
	Link     arch.LinkKind
	Trailing uint8
}

// Fixups is a packed list. An instrumented program has a fixup for every 25 bytes, so plain records would take more than half as much memory as its code.
type Fixups []byte

// appendStart returns the list with the start of a fixup. Its members follow as bytes or as varints.
func (l Fixups) appendStart(kind FixupKind, site vaddr.Offset) []byte {
	return binary.AppendUvarint(l, uint64(site)<<fixupKindBits|uint64(kind))
}

func (l *Fixups) addInput(site vaddr.Offset, ref *index.Ref) {
	out := binary.LittleEndian.AppendUint32(l.appendStart(ToInput, site), uint32(ref.Target))
	use := byte(ref.Use) << 1
	if ref.Fixed {
		use++
	}
	*l = append(binary.AppendUvarint(out, uint64(ref.Func-index.None)), byte(ref.Field), use)
}

func (l *Fixups) addJump(site vaddr.Offset, to Position) {
	*l = binary.AppendUvarint(binary.AppendUvarint(l.appendStart(ToFragment, site), uint64(to.Fragment)), uint64(to.Offset))
}

func (l *Fixups) addResume(site vaddr.Offset, callee index.FuncID, block vaddr.In) {
	*l = binary.AppendUvarint(binary.AppendUvarint(l.appendStart(ToResumed, site), uint64(callee)), uint64(block))
}

func (l *Fixups) addCounting(site vaddr.Offset, word uint32, link arch.Link) {
	*l = append(binary.AppendUvarint(l.appendStart(ToCounting, site), uint64(word)), byte(link.To), link.Trailing)
}

// Take reads the first fixup into fix, and returns the rest of the list.
func (l Fixups) Take(fix *Fixup) Fixups {
	r := wire.Reader{Data: l}
	start := r.Uvarint()
	fix.Kind, fix.Site = FixupKind(start&(1<<fixupKindBits-1)), vaddr.Offset(start>>fixupKindBits)
	switch ref := &fix.Ref; fix.Kind {
	case ToInput:
		ref.Target, ref.Func, ref.Field = vaddr.In(r.U32()), index.FuncID(r.Uvarint())+index.None, arch.Field(r.Byte())
		use := r.Byte()
		ref.Use, ref.Fixed = index.Use(use>>1), use&1 != 0
	case ToFragment:
		fix.To = Position{int32(r.Uvarint()), vaddr.Offset(r.Uvarint())}
	case ToResumed:
		ref.Func, ref.Target = index.FuncID(r.Uvarint()), vaddr.In(r.Uvarint())
	case ToCounting:
		fix.Word, fix.Link, fix.Trailing = uint32(r.Uvarint()), arch.LinkKind(r.Byte()), r.Byte()
	}
	return r.Rest()
}

package arch

import "github.com/postlink/postlink/engine/internal/elffile"

// Relocations says what an ABI's relocation types mean.
type Relocations interface {
	// KindOf classifies a static or dynamic relocation.
	KindOf(r *elffile.Relocation) RelocKind
	// AbsoluteField returns the field of a RelocAbsolute.
	AbsoluteField(r *elffile.Relocation) Field
	// OperandOffset returns how far from its symbol a RelocPCRelative in code points.
	OperandOffset(r *elffile.Relocation) int64
	// RelativeRelocation returns a RelocRelative that makes the pointer at one virtual address hold another.
	RelativeRelocation(place, target uint64) elffile.Relocation
	// PointerRelocation returns a static relocation that only says that there is a pointer at a virtual address.
	PointerRelocation(place uint64) elffile.Relocation
}

// RelocKind is what a relocation means to a rewrite. Many of an ABI's types share one kind.
type RelocKind uint8

// The kinds of relocation. S is the symbol's address, A the addend, and P the place of the field.
const (
	// RelocUnknown is any other type. Its field may depend on where it is.
	RelocUnknown RelocKind = iota
	// RelocNone stands for a relocation that the linker dropped. Even its place means nothing.
	RelocNone
	// RelocNoAddress gives no address that could move: a size, a thread-local offset, or a place in the GOT.
	RelocNoAddress
	// RelocAbsolute is S + A, in a field that AbsoluteField describes.
	RelocAbsolute
	// RelocAbsolutePart is some bits of S + A, in an instruction that does not depend on its place.
	RelocAbsolutePart
	// RelocPCRelative is S + A - P. In code it is an operand, which decoding finds.
	RelocPCRelative
	// RelocRelativeWord is the same in a word of data, even if that lies among the code.
	RelocRelativeWord
	// RelocPage is the page of S + A, and RelocPageOffset the rest of it.
	RelocPage
	RelocPageOffset
	// RelocThroughGOT leads to the GOT slot that holds S. The linker may have relaxed the instruction to name S itself.
	RelocThroughGOT
	// RelocPageThroughGOT is the same for either half of the slot's address.
	RelocPageThroughGOT
	// RelocFromGOT is the distance from the GOT to S + A, in eight bytes.
	RelocFromGOT
	// RelocToGOT is the distance from P - A to the GOT, in eight bytes. See Patterns.IsAnchor.
	RelocToGOT
	// RelocRelative has the loader store the run-time address of A.
	RelocRelative
	// RelocIRelative has the loader store what the ifunc resolver at A returns.
	RelocIRelative
	// RelocSymbolic has the loader fill a GOT slot with S.
	RelocSymbolic
	// RelocCopy has the loader copy a library's variable into the program.
	RelocCopy
)

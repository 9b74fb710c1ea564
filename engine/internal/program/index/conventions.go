package index

import (
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// applyConventions marks the functions that something finds by their place, and not through a reference.
func (b *builder) applyConventions() {
	for _, symbol := range b.markers {
		b.applyMarker(symbol)
	}
	b.freezeEmbeddedBuiltins()
	for _, addr := range b.File.Probes() {
		b.mark(b.Owner(b.RangeAt(addr)), KeepNops)
	}
	// The run-time library of control-flow integrity looks for it below all that it checks.
	for _, n := range b.Named("__cfi_check") {
		b.mark(b.StartingAt(n.Addr), AddressPinned)
	}
	for id := range b.Funcs {
		f := &b.Funcs[id]
		// Callers may read what stands before an entry: a type's hash, or a table.
		if !b.HasRelocations && !f.Has(PointersKnown) || id > 0 && (b.Funcs[id-1].Has(fallsOff) || b.Funcs[id-1].Immovable == Unnamed) {
			f.Flags |= AddressPinned
		}
		if f.Size <= 16 && isJumpSlot(b.File.At(f.Addr)[:f.Size]) {
			b.keepInPlace(FuncID(id), InUnknownTable)
		}
	}
	// With split stacks, __morestack calls back into the bytes after its return address.
	for _, name := range []string{"__morestack", "__morestack_non_split"} {
		for _, n := range b.Named(name) {
			for _, ref := range b.Refs {
				if ref.Target == n.Addr {
					b.keepInPlace(b.RangeAt(ref.Site), UsesReturnAddress)
				}
			}
		}
	}
}

func (b *builder) freeze(start, end uint32) {
	for id := range b.rangesIn(vaddr.Between(start, end)) {
		b.keepBytes(id, BytesInspected)
	}
}

// freezeEmbeddedBuiltins protects V8's builtins, which it finds by their offsets in one blob.
func (b *builder) freezeEmbeddedBuiltins() {
	for _, blob := range slices.Concat(b.Named("v8_Default_embedded_blob_code_"), b.Named("v8_Default_embedded_blob_code_data_")) {
		end := blob.Addr + uint32(b.File.Symbols.List[blob.Symbol].Size)
		for id := range b.Funcs {
			if n := b.NameOf(FuncID(id)); n != nil && strings.HasPrefix(b.Text(n), "Builtins_") {
				end = max(end, b.Funcs[id].End())
			}
		}
		b.freeze(blob.Addr, end)
	}
}

// keepFaultingEntries serves a signal handler that knows a small function by the address of its first instruction, as
// HotSpot knows its safe loads. Behind a forwarding jump, that instruction would fault elsewhere, and run no faster.
func (b *builder) keepFaultingEntries() {
	const small = 32
	for id := range FuncID(len(b.Funcs)) {
		if f := &b.Funcs[id]; f.Size <= small && f.Has(AddressPinned) && f.IsExposed() && b.mayFault(f.Addr) {
			b.keepInPlace(id, AddressCompared)
		}
	}
}

func (b *builder) mayFault(addr uint32) bool {
	var inst amd64.Inst
	code := b.File.At(addr)
	return amd64.Decode(code, &inst) && inst.MayFault(code)
}

// isJumpSlot matches a jump padded with traps: an entry of a table that control-flow integrity checks by address.
func isJumpSlot(code []byte) bool {
	var inst amd64.Inst
	if amd64.Decode(code, &inst) && inst.IsEndBranch() {
		code = code[inst.Len:]
	}
	return amd64.Decode(code, &inst) && inst.Flow == amd64.Jump && len(code) > int(inst.Len)+1 && code[inst.Len] == amd64.TrapByte
}

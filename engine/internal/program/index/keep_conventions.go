package index

import (
	"slices"
	"strings"
	"sync"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// applyConventions marks the functions that something finds by their place, and not through a reference.
func (b *builder) applyConventions() {
	for _, symbol := range b.markers {
		b.applyMarker(symbol)
	}
	b.keepEmbeddedBuiltins()
	for _, addr := range b.File.Probes() {
		b.mark(b.Owner(b.RangeAt(addr)), KeepNops)
	}
	// The run-time library of control-flow integrity looks for it below all that it checks.
	for _, n := range b.Named("__cfi_check") {
		b.mark(b.StartingAt(n.Addr), AddressPinned)
	}
	hasChecks := sync.OnceValue(b.hasCheckedCalls)
	for id := range b.Funcs {
		f := &b.Funcs[id]
		// Without relocations, the pointers to a function can't all be found. And if data or code with no end stands
		// right before an entry, such as a type's hash or a table, callers may find that from the function's address.
		if !b.HasRelocations && !f.Has(PointersKnown) || id > 0 && (b.Funcs[id-1].Has(fallsOff) || b.Funcs[id-1].Immovable == Unnamed) || b.followsData(f) {
			f.Flags |= AddressPinned
		}
		if b.Arch.IsCheckedJumpSlot(b.Code(f), hasChecks) {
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

// followsData reports whether mapping symbols show data, and not just padding, right before a function. A neighbour with no size may cover that.
func (b *builder) followsData(f *Func) bool {
	word := vaddr.Between(f.Addr-vaddr.In(b.Arch.InstAlign), f.Addr)
	return len(b.dataIn(word)) > 0 && !b.Arch.IsFiller(b.File.At(word.Start)[:min(int(word.Size()), len(b.File.At(word.Start)))])
}

// hasCheckedCalls reports whether Clang has made tables of jumps for -fsanitize=cfi. Either a slot takes
// its function's name, and the body gets the suffix .cfi, or the slot gets the suffix .cfi_jt.
func (b *builder) hasCheckedCalls() bool {
	return slices.ContainsFunc(b.Names, func(n Name) bool {
		name := b.Text(&n)
		return strings.HasSuffix(name, ".cfi") || strings.HasSuffix(name, ".cfi_jt")
	})
}

// keepEmbeddedBuiltins protects V8's builtins, which it finds by their offsets in one blob.
func (b *builder) keepEmbeddedBuiltins() {
	for _, blob := range slices.Concat(b.Named("v8_Default_embedded_blob_code_"), b.Named("v8_Default_embedded_blob_code_data_")) {
		end := vaddr.Add(blob.Addr, uint32(b.File.Symbols.List[blob.Symbol].Size))
		for id := range b.Funcs {
			if n := b.NameOf(FuncID(id)); n != nil && strings.HasPrefix(b.Text(n), "Builtins_") {
				end = max(end, b.Funcs[id].End())
			}
		}
		b.keepBytesIn(vaddr.Between(blob.Addr, end))
	}
}

// keepFaultingEntries keeps small pinned functions whose first instruction may fault. A signal handler may recognize
// one by the fault's address, as HotSpot does with its safe loads, and would not know the moved instruction. Such a
// function gains nothing from moving anyway.
func (b *builder) keepFaultingEntries() {
	const small = 32
	for id := range FuncID(len(b.Funcs)) {
		if f := &b.Funcs[id]; f.Size <= small && f.Has(AddressPinned) && f.Has(AddressTaken) && !f.Has(OpaqueAddress) && b.mayFault(f.Addr) {
			b.keepInPlace(id, AddressCompared)
		}
	}
}

// keepTypeHashes protects the hash that -fsanitize=kcfi puts before each entry, and checks before an indirect call.
// The hash is the operand of a mov in a tiny function of its own, and moving that would overwrite it with a jump.
func (b *builder) keepTypeHashes() {
	for id := range FuncID(len(b.Funcs)) {
		if f := &b.Funcs[id]; f.Has(fallsOff) && b.StartingAt(f.End()) != None && b.Arch.IsTypeHash(b.Code(f)) {
			b.keepInPlace(id, DataInCode)
		}
	}
}

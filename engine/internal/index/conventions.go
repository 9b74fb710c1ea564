package index

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/x86"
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
		b.mark(b.StartingAt(n.Addr), Pinned)
	}
	usesTextEnd := b.usesTextEnd()
	if usesTextEnd {
		b.keepCallers()
	}
	pinAll := !b.HasRelocations || usesTextEnd
	for id := range b.Funcs {
		f := &b.Funcs[id]
		// Callers may read what stands before an entry: a type's hash, or a table.
		if pinAll && !f.Has(IsManaged) || id > 0 && (b.Funcs[id-1].Has(fallsOff) || b.Funcs[id-1].Stay == Unnamed) {
			f.Flags |= Pinned
		}
		if f.Size <= 16 && isJumpSlot(b.File.At(f.Addr)[:f.Size]) {
			b.stay(FuncID(id), Tabulated)
		}
	}
	// With split stacks, __morestack calls back into the bytes after its return address.
	for _, name := range []string{"__morestack", "__morestack_non_split"} {
		for _, n := range b.Named(name) {
			for _, ref := range b.Refs {
				if ref.Target == n.Addr {
					b.stay(b.RangeAt(ref.Site), ReturnTrick)
				}
			}
		}
	}
}

// applyMarker handles a symbol in code that is no function with a size.
func (b *builder) applyMarker(symbol uint32) {
	sym := &b.File.Symbols.List[symbol]
	addr, name := uint32(sym.Value), b.File.Symbols.Name(symbol)
	if b.isPartName(symbol) {
		return
	}
	// It may stand for the start of what follows or the end of what went before.
	if !sym.IsFunction() && !slices.Contains(textEndNames, name) {
		b.mark(b.StartingAt(addr), Pinned)
		b.mark(b.Owner(b.RangeAt(addr-1)), Pinned)
	}
	if sym.Type() == elf.STT_OBJECT && sym.Size > 0 {
		b.distrust(b.RangeAt(addr), DataInCode)
	}
	// FIPS modules hash the code between such a pair.
	for _, pair := range [][2]string{{"_start", "_end"}, {"_begin", "_end"}} {
		if stem, ok := strings.CutSuffix(name, pair[0]); ok && stem != "" {
			for _, end := range b.Named(stem + pair[1]) {
				if b.File.Symbols.List[end.Symbol].Shndx == sym.Shndx {
					b.freeze(addr, end.Addr)
				}
			}
		}
	}
}

func (b *builder) freeze(start, end uint32) {
	for id := b.directory.from(max(start, b.directory.start)); id != None && int(id) < len(b.Funcs) && b.Funcs[id].Addr < end; id++ {
		b.distrust(id, Frozen)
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

var textEndNames = []string{"etext", "_etext", "__etext"}

// usesTextEnd reports whether the program may test addresses against the end of the text.
// Some linkers define these symbols whether or not they are used. gprof's start-up code only sizes its tables by one.
func (b *builder) usesTextEnd() bool {
	gprof := None
	for _, n := range b.Named("__gmon_start__") {
		gprof = b.StartingAt(n.Addr)
	}
	for _, name := range textEndNames {
		for _, n := range b.Named(name) {
			refers := func(ref Ref) bool {
				return ref.Target == n.Addr && ref.Use == Address && (gprof == None || b.RangeAt(ref.Site) != gprof)
			}
			stored := func(ref Ref) bool {
				return refers(ref) && !b.File.SectionAt(ref.Site).Is(elf.SHT_DYNSYM) && (gprof == None || b.File.SectionAt(b.Place(&ref)) != b.File.Section(".got"))
			}
			if slices.ContainsFunc(b.Refs, refers) || slices.ContainsFunc(b.Pointers, stored) || !b.KnowsPointers() && b.hasImmediate(n.Addr, gprof) {
				return true
			}
		}
	}
	return false
}

// hasImmediate searches the code, but for one range, for an address that has no relocation.
func (b *builder) hasImmediate(addr uint32, except FuncID) bool {
	field := binary.LittleEndian.AppendUint32(nil, addr)
	for id, f := range b.Funcs {
		if FuncID(id) != except && bytes.Contains(b.File.At(f.Addr)[:f.Size], field) {
			return true
		}
	}
	return false
}

// keepCallers keeps all return addresses in the old text.
func (b *builder) keepCallers() {
	var listing x86.Listing
	isCall := func(i x86.Located) bool { return i.Flow == x86.Call || i.Flow == x86.IndirectCall }
	for id := range FuncID(len(b.Funcs)) {
		if b.Funcs[id].Parent == None && b.List(id, &listing) && slices.ContainsFunc(listing.Insts, isCall) {
			b.stay(id, TextEnd)
		}
	}
}

// isJumpSlot matches a jump padded with traps: an entry of a table that control-flow integrity checks by address.
func isJumpSlot(code []byte) bool {
	var inst x86.Inst
	if x86.Decode(code, &inst) && inst.IsEndBranch() {
		code = code[inst.Len:]
	}
	return x86.Decode(code, &inst) && inst.Flow == x86.Jump && len(code) > int(inst.Len)+1 && code[inst.Len] == x86.TrapByte
}

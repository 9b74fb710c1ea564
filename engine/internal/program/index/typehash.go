package index

import "github.com/postlink/postlink/engine/internal/arch/amd64"

// keepTypeHashes protects the hash that -fsanitize=kcfi puts before each entry, and checks before an indirect call.
// It is dressed up as a function with one mov among NOPs, which a forwarding jump would overwrite.
func (b *builder) keepTypeHashes() {
	for id := range FuncID(len(b.Funcs)) {
		if f := &b.Funcs[id]; f.Has(fallsOff) && b.StartingAt(f.End()) != None && isLoneImmediate(b.File.At(f.Addr)[:f.Size]) {
			b.keepInPlace(id, DataInCode)
		}
	}
}

// isLoneImmediate reports whether code is padding but for one instruction with a 32-bit immediate.
func isLoneImmediate(code []byte) bool {
	var inst amd64.Inst
	for ; amd64.Decode(code, &inst); code = code[inst.Len:] {
		if !inst.IsPadding() {
			return inst.ImmSize == 4 && IsPadding(code[inst.Len:])
		}
	}
	return false
}

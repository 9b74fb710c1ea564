package index

import (
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// The code of a shared library can't be read, so a few of its functions are known by name.

// byteFunction says which arguments of a function point to bytes that it reads, and which to bytes that it writes. Bit
// 0 stands for the first argument.
type byteFunction struct{ reads, writes uint8 }

// effectOn returns what the function does with the argument at a position, which may be -1.
func (fn byteFunction) effectOn(position int) arch.Effect {
	switch {
	case position >= 0 && fn.writes>>position&1 != 0:
		return arch.WritesThrough
	case position >= 0 && fn.reads>>position&1 != 0:
		return arch.ReadsThrough
	}
	return 0
}

// copies matches memcpy and its like.
func (fn byteFunction) copies() bool { return fn.reads&0b10 != 0 && fn.writes&0b01 != 0 }

var byteFunctions = []struct {
	byteFunction
	names string
}{
	{byteFunction{reads: 0b10, writes: 0b01}, "memcpy memmove mempcpy __memcpy_chk __memmove_chk __mempcpy_chk __asan_memcpy __asan_memmove"},
	{byteFunction{reads: 0b01, writes: 0b10}, "bcopy"},
	{byteFunction{reads: 0b11}, "memcmp bcmp __memcmpeq CRYPTO_memcmp"},
	{byteFunction{reads: 0b01}, "memchr memrchr memmem fwrite fwrite_unlocked MD5 SHA1 SHA256 SHA384 SHA512 EVP_Digest XXH32 XXH64 XXH3_64bits _ZSt11_Hash_bytesPKvmm"},
	{byteFunction{reads: 0b10}, "write pwrite pwrite64 send crc32 crc32_z adler32 adler32_z MD5_Update SHA1_Update SHA256_Update SHA512_Update EVP_DigestUpdate HMAC_Update"},
	{byteFunction{writes: 0b01}, "memset __memset_chk mprotect pkey_mprotect"},
}

// findByteFunctions returns them by the addresses through which they are called.
func (b *builder) findByteFunctions() map[vaddr.In]byteFunction {
	byName, found := map[string]byteFunction{}, map[vaddr.In]byteFunction{}
	for _, group := range byteFunctions {
		for _, name := range strings.Fields(group.names) {
			byName[name] = group.byteFunction
		}
	}
	for name, fn := range byName {
		for _, addr := range b.callTargets(name) {
			// Aliases may differ. Their union does not depend on the order.
			found[addr] = byteFunction{found[addr].reads | fn.reads, found[addr].writes | fn.writes}
		}
	}
	return found
}

func (b *builder) findNoReturnImports() {
	for key, targets := range b.imports {
		if slices.Contains(noReturn, key.name) || strings.HasPrefix(key.name, "_ZSt") && strings.Contains(key.name, "__throw_") {
			b.NoReturnImports = append(b.NoReturnImports, targets...)
		}
	}
	slices.Sort(b.NoReturnImports)
}

var noReturn = strings.Fields(`abort exit _exit __assert_fail __stack_chk_fail longjmp siglongjmp __longjmp_chk pthread_exit
	__cxa_throw __cxa_rethrow _Unwind_Resume _ZSt9terminatev`)

// findSignalHandlers finds the installers, which call sigaction directly or through wrappers, and the handlers, which
// may see the address of an interrupted instruction. Any function whose address an installer takes counts as a
// handler, and so do its callees.
func (b *builder) findSignalHandlers() {
	const wrappers, callees = 2, 3
	wanted, installers := b.targetSet("sigaction"), map[FuncID]bool{}
	for range wrappers {
		sites := b.sitesOf(wanted)
		clear(wanted)
		for _, site := range sites {
			if id := b.RangeAt(site); b.Funcs[id].Name != NoName {
				installers[id], wanted[b.Funcs[id].Addr] = true, true
			}
		}
	}
	handlers := map[FuncID]bool{}
	var work []FuncID
	add := func(id FuncID) {
		if id != None && !handlers[id] {
			handlers[id], work = true, append(work, id)
		}
	}
	for id := range installers {
		for _, ref := range b.reachedBy(id) {
			if ref.Use.IsBranch() {
				continue
			}
			add(ref.Func)
			data := b.pastGOT(&ref)
			cells, _ := b.reachedCells(&data.Ref, b.cells)
			for _, c := range cells {
				add(b.EntryAt(c.value))
			}
		}
	}
	for range callees {
		level := work
		work = nil
		for _, id := range level {
			for _, ref := range b.reachedBy(id) {
				if ref.Use.IsBranch() {
					add(ref.Func)
				}
			}
		}
	}
	b.installers, b.handlers = installers, handlers
}

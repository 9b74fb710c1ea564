package index

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// The code of a shared library can't be read, so a few of its functions are known by name.

// byteFunction says which arguments of a function point to bytes that it reads, and which to those that it changes.
// Each has a bit for an argument's position.
type byteFunction struct{ reads, writes uint8 }

func (fn byteFunction) effectOn(reg amd64.Reg) amd64.Effect {
	position := slices.Index(amd64.Arguments[:], reg)
	switch {
	case position >= 0 && fn.writes>>position&1 != 0:
		return amd64.WritesThrough
	case position >= 0 && fn.reads>>position&1 != 0:
		return amd64.ReadsThrough
	}
	return 0
}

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
func (b *builder) findByteFunctions() map[uint32]byteFunction {
	byName, found := map[string]byteFunction{}, map[uint32]byteFunction{}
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

// findDeadEnds returns the addresses through which the library functions that never return are called.
func (b *builder) findDeadEnds() map[uint32]bool {
	found := map[uint32]bool{}
	for key, targets := range b.imports {
		if slices.Contains(deadEnds, key.name) || strings.HasPrefix(key.name, "_ZSt") && strings.Contains(key.name, "__throw_") {
			for _, addr := range targets {
				found[addr] = true
			}
		}
	}
	return found
}

var deadEnds = strings.Fields(`abort exit _exit __assert_fail __stack_chk_fail longjmp siglongjmp __longjmp_chk pthread_exit
	__cxa_throw __cxa_rethrow _Unwind_Resume _ZSt9terminatev`)

// findImports lists the GOT slots and PLT entries of each function that has some, by its name or by the address of its ifunc resolver.
func (b *builder) findImports() {
	entries := map[uint32]uint32{}
	for _, section := range b.File.Loaded {
		if !section.IsPLT() {
			continue
		}
		size := uint32(16)
		if section.Entsize == 8 {
			size = 8
		}
		for id := range b.rangesIn(vaddr.Between(section.Start(), section.End())) {
			for _, ref := range b.RefsOf(id) {
				entries[ref.Target] = ref.Site - (ref.Site-section.Start())%size
			}
		}
	}
	b.imports = map[imported][]uint32{}
	for r := range b.symbolicRelocations {
		key := imported{resolver: uint32(r.Addend)}
		if r.Symbol != 0 {
			key = imported{name: b.File.DynamicSymbols.Name(r.Symbol)}
		}
		if entry, ok := entries[uint32(r.Addr)]; ok {
			b.imports[key] = append(b.imports[key], entry)
		}
		if !amd64.IsSymbolPointer(r) {
			b.imports[key] = append(b.imports[key], uint32(r.Addr))
		}
	}
}

type imported struct {
	name     string
	resolver uint32
}

// callTargets returns the entries, PLT entries and GOT slots through which a function is called.
func (b *builder) callTargets(name string) []uint32 {
	targets := slices.Clone(b.imports[imported{name: name}])
	for _, n := range b.Named(name) {
		if b.RangeAt(n.Addr) != None {
			targets = append(append(targets, n.Addr), b.imports[imported{resolver: n.Addr}]...)
		}
	}
	return targets
}

// symbolicRelocations yields the dynamic relocations that name a symbol or an ifunc's resolver.
func (b *builder) symbolicRelocations(yield func(*elffile.Relocation) bool) {
	for _, section := range b.File.Loaded {
		if !section.Is(elf.SHT_RELA) {
			continue
		}
		list := flat.Records[elffile.Relocation](section.Data)
		for i := range list {
			r := &list[i]
			named := r.Symbol != 0 && int(r.Symbol) < len(b.File.DynamicSymbols.List)
			if (named || r.Symbol == 0 && amd64.KindOf(r) == amd64.RelocIRelative) && !yield(r) {
				return
			}
		}
	}
}

// targetSet returns the addresses through which any of some functions is called.
func (b *builder) targetSet(names ...string) map[uint32]bool {
	set := map[uint32]bool{}
	for _, name := range names {
		for _, addr := range b.callTargets(name) {
			set[addr] = true
		}
	}
	return set
}

// findSignalHandlers finds the functions that call sigaction, directly or through a wrapper, and those that may run with
// the address of an interrupted instruction at hand: the ones whose addresses the former take, and what they call.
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
		for _, ref := range b.RefsOf(id) {
			if ref.Use.IsBranch() {
				continue
			}
			add(ref.Func)
			cells, _ := b.reachedCells(&ref, b.cells)
			for _, c := range cells {
				add(b.EntryAt(c.value))
			}
		}
	}
	for range callees {
		level := work
		work = nil
		for _, id := range level {
			for _, ref := range b.RefsOf(id) {
				if ref.Use.IsBranch() {
					add(ref.Func)
				}
			}
		}
	}
	b.installers, b.handlers = installers, handlers
}

// sitesOf returns the fields in code that refer to any of the addresses.
func (b *builder) sitesOf(addresses map[uint32]bool) (sites []uint32) {
	if len(addresses) == 0 {
		return nil
	}
	wanted := bitmap{b.image.Start, make([]uint64, (b.image.End-b.image.Start)/64+1)}
	for addr := range addresses {
		wanted.add(addr)
	}
	for i := range b.Refs {
		if wanted.has(b.Refs[i].Target) {
			sites = append(sites, b.Refs[i].Site)
		}
	}
	return sites
}

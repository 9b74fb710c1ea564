package index

import (
	"debug/elf"
	"slices"
	"strings"
)

// Some programs turn their own addresses into names, for a crash log or a sanitizer's report. They go by symbols,
// which can't describe an inlined call: the callee's frame would be missing.

// NamedAtRunTime yields the functions whose names the program may look up by an address, some of them twice.
func (x *Index) NamedAtRunTime(yield func(FuncID) bool) {
	if x.IsSanitized() {
		for id := range x.Funcs {
			if !yield(FuncID(id)) {
				return
			}
		}
		return
	}
	// These know only the exported functions. What backtrace finds is often handed to them in a library.
	lookups := []string{"dladdr", "dladdr1", "backtrace", "backtrace_symbols", "backtrace_symbols_fd"}
	if !x.importsAny(func(name string) bool { return slices.Contains(lookups, name) }) {
		return
	}
	for i := range x.File.DynamicSymbols.List {
		if sym := &x.File.DynamicSymbols.List[i]; x.File.Home(sym) != nil {
			if id := x.EntryAt(x.File.Address(sym.Value)); id != None && !yield(id) {
				return
			}
		}
	}
}

// IsSanitized reports whether the binary holds a sanitizer's runtime, or needs one.
func (x *Index) IsSanitized() bool {
	starters := []string{"__asan_init", "__hwasan_init", "__lsan_init", "__msan_init", "__tsan_init"}
	return len(x.Named("__sanitizer_symbolize_pc")) > 0 || x.importsAny(func(name string) bool {
		return slices.Contains(starters, name) || strings.HasPrefix(name, "__ubsan_handle_")
	})
}

// importsAny reports whether a symbol that the loader must find in another file has a matching name.
func (x *Index) importsAny(matches func(name string) bool) bool {
	symbols := &x.File.DynamicSymbols
	for i := range symbols.List {
		sym := &symbols.List[i]
		if sym.Shndx == uint16(elf.SHN_UNDEF) && elf.ST_BIND(sym.Info) == elf.STB_GLOBAL && matches(symbols.Name(uint32(i))) {
			return true
		}
	}
	return false
}

// NamesColdCode reports whether the function's cold fragments need its plain name. A runtime with tables of its own
// takes names from those, and the tracers for such programs expect one symbol of each name.
func (f *Func) NamesColdCode() bool { return !f.Has(HasPCTables) }

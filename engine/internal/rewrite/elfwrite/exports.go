package elfwrite

import (
	"bytes"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// dladdr, and so backtrace_symbols, knows only .dynsym, where one symbol covers one range. So each further place in
// which an exported function runs gets a weak twin of its symbol, at the end of the table. hash.go hides the twins from
// the loader's lookups. Linkers must not see them either: GNU ld hangs on a name that is defined twice in one version.
// They find the table by its section header, so in a library that ends before the twins:
//
//	DT_SYMTAB -> [ .dynsym ][ .dynsym.postlink ]      DT_VERSYM -> [ .gnu.version ][ .gnu.version.postlink ]
//
// The tables can't grow where they are, so they move to the last segment.

// extendExports adds the twins. Their sections are numbered later, with those of the other symbols.
func (im *Image) extendExports() {
	symbols := &im.file.DynamicSymbols
	twins, originals := im.twinExports()
	if len(twins) == 0 {
		return
	}
	names := make([]string, len(symbols.List), len(symbols.List)+len(twins))
	for i := range names {
		names[i] = symbols.Name(uint32(i))
	}
	for _, original := range originals {
		names = append(names, names[original])
	}
	_, hasGNUHash := im.file.DynamicValue(elf.DT_GNU_HASH)
	isLibrary := im.file.IsLibrary()
	type table struct {
		tag     elf.DynTag
		section *elffile.Section
		parts   [][]byte
	}
	var tables []table
	for _, tag := range []elf.DynTag{elf.DT_SYMTAB, elf.DT_GNU_HASH, elf.DT_HASH, elf.DT_VERSYM} {
		// glibc prefers the GNU table. Beside that, a SysV table longer than .dynsym would only draw warnings from llvm-readelf.
		if im.file.DynamicEntry(tag) < 0 || tag == elf.DT_HASH && hasGNUHash && isLibrary && !im.needsMusl() {
			continue
		}
		s := im.movableTable(tag)
		if s == nil {
			return
		}
		var parts [][]byte
		switch {
		case tag == elf.DT_SYMTAB && s == symbols.Section:
			parts = [][]byte{im.Edit(s), flat.Bytes(twins)}
		case tag == elf.DT_GNU_HASH:
			parts = extendGNUHash(flat.Records[uint32](s.Data), names, len(symbols.List))
		case tag == elf.DT_HASH:
			parts = extendSysVHash(flat.Records[uint32](s.Data), names, len(symbols.List), hasGNUHash && !isLibrary)
		case tag == elf.DT_VERSYM:
			parts = extendVersions(flat.Records[uint16](s.Data), originals, len(symbols.List))
		}
		// A table that no linker would write is best left alone.
		if parts == nil {
			return
		}
		tables = append(tables, table{tag, s, parts})
	}
	im.addedExports = twins
	for _, t := range tables {
		s := im.Of(t.section)
		hidesTwins := isLibrary && (t.tag == elf.DT_SYMTAB || t.tag == elf.DT_VERSYM)
		if hidesTwins {
			s.Set(t.parts[0])
		} else {
			s.Set(t.parts...)
		}
		im.append(s)
		im.dynamic()[im.file.DynamicEntry(t.tag)].Val = s.Addr
		if hidesTwins {
			im.Add(s.Name+".postlink", 1, t.parts[1])
		}
	}
}

// needsMusl reports whether the file is linked with musl, whose dladdr prefers the SysV table.
func (im *Image) needsMusl() bool {
	names := im.file.DynamicSymbols.Strings
	return slices.ContainsFunc(im.file.Dynamic, func(d elf.Dyn64) bool {
		name, _, _ := bytes.Cut(names[min(d.Val, uint64(len(names))):], []byte{0})
		return elf.DynTag(d.Tag) == elf.DT_NEEDED && (string(name) == "libc.so" || bytes.HasPrefix(name, []byte("libc.musl-")))
	})
}

// twinExports returns the symbols to add, and the number of each one's original.
func (im *Image) twinExports() (twins []elffile.Symbol, originals []uint32) {
	// Of several aliases, dladdr takes the first.
	done := map[*movedFunction]bool{}
	for i, sym := range im.file.DynamicSymbols.List {
		f := im.namedBy(&sym)
		if f == nil || done[f] || sym.Type() != elf.STT_FUNC || sym.IsLocal() || sym.Size == 0 || f.Has(index.HasPCTables) {
			continue
		}
		done[f], sym.Info = true, elf.ST_INFO(elf.STB_WEAK, elf.STT_FUNC)
		add := func(code vaddr.OutRange) {
			sym.Value, sym.Size = vaddr.Virtual(im.file.Base, code.Start), uint64(code.Size())
			twins, originals = append(twins, sym), append(originals, uint32(i))
		}
		if f.Has(index.AddressPinned) {
			add(f.fragments[0])
		} else if f.live.Size() > 0 {
			add(vaddr.Sized(vaddr.Unmoved(f.live.Start), f.live.Size()))
		}
		for _, fragment := range f.fragments[1:] {
			add(im.withGuard(fragment))
		}
	}
	return twins, originals
}

// movableTable returns the section that a dynamic entry leads to, or nil if the program may find it in another way.
func (im *Image) movableTable(tag elf.DynTag) *elffile.Section {
	addr, _ := im.file.DynamicValue(tag)
	i := slices.IndexFunc(im.file.Loaded, func(s *elffile.Section) bool { return s.Addr == addr && s.Size > 0 })
	if i < 0 {
		return nil
	}
	s := im.file.Loaded[i]
	if !im.isFoundByTag(s) || im.refersTo(s.Addr, s.Addr+s.Size-1) || im.hasSymbolIn(s) {
		return nil
	}
	return s
}

// extendVersions gives each twin its original's version. It returns nil unless the table is for count symbols.
func extendVersions(versions []uint16, originals []uint32, count int) [][]byte {
	if len(versions) != count {
		return nil
	}
	added := make([]uint16, len(originals))
	for i, original := range originals {
		added[i] = versions[original]
	}
	return [][]byte{flat.Bytes(versions), flat.Bytes(added)}
}

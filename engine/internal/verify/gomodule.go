package verify

import (
	"bytes"
	"debug/elf"
	"errors"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// goModule is Go 1.26's runtime.moduledata, as words, in a file.
type goModule struct {
	file  *elffile.File
	words [goModuleWords]uint64
}

// Positions in a module. A slice takes three.
const (
	goHeader, goNames, goUnits, goFiles, goValues, goRecords, goEntries = 0, 1, 4, 7, 10, 13, 16
	goBuckets, goMinPC, goMaxPC, goText                                 = 19, 20, 21, 22
	goTypes, goFuncData, goItabs, goFlags, goNext, goModuleWords        = 37, 40, 48, 67, 73, 74
)

// goEntry gives the code from an offset on to a record.
type goEntry struct{ offset, record uint32 }

// slice returns the bytes of the slice at a position, or nil.
func (m *goModule) slice(at int, elementSize uint64) []byte {
	if addr, length := m.words[at], m.words[at+1]; addr < vaddr.Limit && length < vaddr.Limit/elementSize {
		return bytesAt(m.file, uint32(addr), uint32(length*elementSize))
	}
	return nil
}

func (m *goModule) code() span { return span{uint32(m.words[goMinPC]), uint32(m.words[goMaxPC])} }

// goState is what is known of a Go program whose code has moved.
type goState struct {
	old, now goTables
	// functions are those of the claim that the old module describes.
	functions []*function
}

// checkGoModule shows that the runtime will find a second module, which serves only to look up the new code.
func (c *checker) checkGoModule() error {
	section := c.in.Section(".go.module")
	if section == nil && c.in.Section(".gopclntab") == nil {
		return nil
	}
	if section == nil || len(section.Data) != 8*goModuleWords {
		return errors.New("the input is a Go program with a module of an unknown kind")
	}
	old := c.oldGoModule(section)
	for i := range c.functions {
		if f := &c.functions[i]; old.code().has(f.home.start) {
			f.isGo, c.golang.functions = true, append(c.golang.functions, f)
		}
	}
	if len(c.golang.functions) == 0 {
		return nil
	}
	addr, _ := word(c.out, section.Addr+8*goNext, 8)
	home := c.out.SectionAt(addr)
	if old.words[goNext] != 0 || !slices.Contains(c.added, home) || !home.Has(elf.SHF_WRITE) || addr%8 != 0 || bytesAt(c.out, addr, 8*goModuleWords) == nil {
		return errors.New("the Go runtime is not told of the new code")
	}
	now := goModule{c.out, flat.Records[[goModuleWords]uint64](c.out.At(addr))[0]}
	c.serial().explain(addr, addr+8*goModuleWords)
	c.golang.old, c.golang.now = newGoTables(old), newGoTables(now)
	err := c.checkNewPointer(section.Start()+8*goNext, uint64(addr))
	// Plugins and JIT compilers add their modules after this one.
	if last := c.symbolNamed("runtime.lastmoduledatap"); last != 0 && err == nil {
		err = c.checkNewPointer(last, uint64(addr))
	}
	if err == nil {
		err = c.checkGoModuleFields(addr)
	}
	if err == nil {
		err = c.checkGoLookup()
	}
	return err
}

func (c *checker) oldGoModule(section *elffile.Section) goModule {
	m := goModule{c.in, flat.Records[[goModuleWords]uint64](section.Data)[0]}
	for _, table := range c.in.Loaded {
		if !table.Is(elf.SHT_RELA) {
			continue
		}
		for _, r := range flat.Records[elffile.Relocation](table.Data) {
			if i := (r.Addr - section.Addr) / 8; i < goModuleWords && elf.R_X86_64(r.Type) == elf.R_X86_64_RELATIVE {
				m.words[i] = uint64(r.Addend)
			}
		}
	}
	return m
}

func (c *checker) checkGoModuleFields(addr uint32) error {
	old, now := &c.golang.old.words, &c.golang.now.words
	// With the flag "bad", the runtime looks for no types or data in it.
	want := [goModuleWords]uint64{goFlags: 1 << 8, goText: old[goText], goFuncData: old[goFuncData]}
	copy(want[:goValues], old[:])
	copy(want[goValues:goText], now[goValues:])
	for _, at := range []int{goValues, goRecords, goEntries} {
		want[at+2] = want[at+1]
	}
	if want != *now {
		return c.fault(addr, "is a Go module that does not share the first one's names and data, or has more than tables of code")
	}
	for _, at := range []uint32{goHeader, goNames, goUnits, goFiles, goValues, goRecords, goEntries, goBuckets, goMinPC, goMaxPC, goText, goFuncData} {
		if err := c.checkNewPointer(addr+8*at, now[at]); err != nil {
			return err
		}
	}
	// Only the offsets that are checked lead into the tables.
	tables := c.out.SectionAt(uint32(now[goEntries]))
	if !slices.Contains(c.added, tables) || tables.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
		return c.fault(addr, "is a Go module whose tables are not new constants")
	}
	c.serial().explain(tables.Start(), tables.End())
	return nil
}

// checkGoLookup shows that runtime.findfunc finds the entry that holds an address, and takes no other code for Go's.
func (c *checker) checkGoLookup() error {
	const bucketSize, parts, partSize = 20, 16, 256
	t := &c.golang.now
	code, text, last := t.code(), uint32(t.words[goText]), len(t.entries)-1
	if _, oldEnd := c.in.Extent(); last < 1 || code.start < oldEnd || code != (span{text + t.entries[0].offset, text + t.entries[last].offset}) ||
		!sort.SliceIsSorted(t.entries, func(i, j int) bool { return t.entries[i].offset < t.entries[j].offset }) {
		return errors.New("the new Go functions are not listed in order, or not between their module's bounds")
	}
	buckets := bytesAt(c.out, uint32(t.words[goBuckets]), (code.size()+parts*partSize-1)/(parts*partSize)*bucketSize)
	for part := uint32(0); part*partSize < code.size(); part++ {
		r := cursor{data: buckets}
		r.take(uint64(part / parts * bucketSize))
		first := r.fixed(4)
		r.take(uint64(part % parts))
		if first += r.fixed(1); r.bad || first >= uint64(last) || text+t.entries[first].offset > code.start+part*partSize {
			return c.fault(code.start+part*partSize, "is Go code that the runtime's buckets don't lead to")
		}
	}
	for i, fragment := range c.claim.Fragments {
		if !c.owners[i].isGo && fragment.Start < code.end && code.start < fragment.Start+fragment.Size {
			return c.fault(fragment.Start, "is not Go code, but lies among it")
		}
	}
	// In FIPS mode, the program hashes this code.
	start, end := c.symbolNamed("go:textfipsstart"), c.symbolNamed("go:textfipsend")
	if !bytes.Equal(bytesAt(c.in, start, end-start), bytesAt(c.out, start, end-start)) {
		return c.fault(start, "starts Go's FIPS module, which has changed")
	}
	return nil
}

// symbolNamed returns the address of one of the input's symbols, or 0.
func (c *checker) symbolNamed(name string) uint32 {
	for i := range c.in.Symbols.List {
		if sym := &c.in.Symbols.List[i]; c.in.Home(sym) != nil && c.in.Symbols.Name(uint32(i)) == name {
			return uint32(sym.Value)
		}
	}
	return 0
}

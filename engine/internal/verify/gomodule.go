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
type goModule[P vaddr.Place] struct {
	file  image[P]
	words [goModuleWords]uint64
}

// These are the positions of moduledata's fields, in words. A slice takes three.
const (
	goPCHeader, goFuncNameTab, goCUTab, goFileTab, goPCTab, goPCLnTable, goFTab = 0, 1, 4, 7, 10, 13, 16
	goFindFuncTab, goMinPC, goMaxPC, goText                                     = 19, 20, 21, 22
	goTypes, goGoFunc, goItabLinks, goFlags, goNext, goModuleWords              = 37, 40, 48, 67, 73, 74
)

// goFuncTab is runtime.functab: the code from entryOff on belongs to the record at funcOff.
type goFuncTab struct{ entryOff, funcOff uint32 }

// slice returns the bytes of the slice at a position, or nil.
func (m *goModule[P]) slice(at int, elementSize uint64) []byte {
	addr, ok := m.file.inRange(m.words[at])
	if length := m.words[at+1]; ok && length < vaddr.Limit/elementSize {
		return m.file.bytes(addr, uint32(length*elementSize))
	}
	return nil
}

func (m *goModule[P]) address(at int) P { return m.file.Address(m.words[at]) }

func (m *goModule[P]) code() vaddr.Range[P] {
	return vaddr.Between(m.address(goMinPC), m.address(goMaxPC))
}

// goState is what is known of a Go program whose code has moved.
type goState struct {
	old goTables[vaddr.In]
	now goTables[vaddr.Out]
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
		if f := &c.functions[i]; old.code().Has(f.home.Start) {
			f.isGo, c.golang.functions = true, append(c.golang.functions, f)
		}
	}
	if len(c.golang.functions) == 0 {
		return nil
	}
	addr, _ := c.out.pointer(section.Addr+8*goNext, 8)
	home := c.out.SectionAt(addr)
	if old.words[goNext] != 0 || !slices.Contains(c.added, home) || !home.Has(elf.SHF_WRITE) || addr%8 != 0 || c.out.bytes(addr, 8*goModuleWords) == nil {
		return errors.New("the Go runtime is not told of the new code")
	}
	now := goModule[vaddr.Out]{c.out, flat.Records[[goModuleWords]uint64](c.out.At(addr))[0]}
	c.serial().explain(addr, addr+8*goModuleWords)
	c.golang.old, c.golang.now = newGoTables(old), newGoTables(now)
	err := c.checkNewPointer(vaddr.Unmoved(section.Start()+8*goNext), c.out.virtual(addr))
	// Plugins and JIT compilers add their modules after this one.
	if last := c.symbolNamed("runtime.lastmoduledatap"); last != 0 && err == nil {
		err = c.checkNewPointer(vaddr.Unmoved(last), c.out.virtual(addr))
	}
	if err == nil {
		err = c.checkGoModuleFields(addr)
	}
	if err == nil {
		err = c.checkGoLookup()
	}
	return err
}

func (c *checker) oldGoModule(section *elffile.Section) goModule[vaddr.In] {
	m := goModule[vaddr.In]{c.in, flat.Records[[goModuleWords]uint64](section.Data)[0]}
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

func (c *checker) checkGoModuleFields(addr vaddr.Out) error {
	old, now := &c.golang.old.words, &c.golang.now.words
	// With the flag "bad", the runtime looks for no types or data in it.
	want := [goModuleWords]uint64{goFlags: 1 << 8, goText: old[goText], goGoFunc: old[goGoFunc]}
	copy(want[:goPCTab], old[:])
	copy(want[goPCTab:goText], now[goPCTab:])
	for _, at := range []int{goPCTab, goPCLnTable, goFTab} {
		want[at+2] = want[at+1]
	}
	if want != *now {
		return c.faultOut(addr, "is a Go module that does not share the first one's names and data, or has more than tables of code")
	}
	for _, at := range []uint32{goPCHeader, goFuncNameTab, goCUTab, goFileTab, goPCTab, goPCLnTable, goFTab, goFindFuncTab, goMinPC, goMaxPC, goText, goGoFunc} {
		if err := c.checkNewPointer(vaddr.Add(addr, 8*at), now[at]); err != nil {
			return err
		}
	}
	// The whole section counts as explained: the runtime reads it only through offsets that checkGoTables follows.
	tables := c.out.SectionAt(c.golang.now.address(goFTab))
	if !slices.Contains(c.added, tables) || tables.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
		return c.faultOut(addr, "is a Go module whose tables are not new constants")
	}
	c.explainSection(tables)
	return nil
}

// checkGoLookup shows that runtime.findfunc finds the entry that holds an address, and takes no other code for Go's.
func (c *checker) checkGoLookup() error {
	const bucketSize, parts, partSize = 20, 16, 256
	t := &c.golang.now
	code, text, last := t.code(), t.address(goText), len(t.ftab)-1
	if last < 1 || code.Start < c.oldEnd || code != vaddr.Between(vaddr.Add(text, t.ftab[0].entryOff), vaddr.Add(text, t.ftab[last].entryOff)) ||
		!sort.SliceIsSorted(t.ftab, func(i, j int) bool { return t.ftab[i].entryOff < t.ftab[j].entryOff }) {
		return errors.New("the new Go functions are not listed in order, or not between their module's bounds")
	}
	buckets := c.out.bytes(t.address(goFindFuncTab), (code.Size()+parts*partSize-1)/(parts*partSize)*bucketSize)
	for part := uint32(0); part*partSize < code.Size(); part++ {
		r := cursor{data: buckets}
		r.take(uint64(part / parts * bucketSize))
		first := r.fixed(4)
		r.take(uint64(part % parts))
		first += r.fixed(1)
		if r.bad || first >= uint64(last) || vaddr.Add(text, t.ftab[first].entryOff) > vaddr.Add(code.Start, part*partSize) {
			return c.faultOut(vaddr.Add(code.Start, part*partSize), "is Go code that the runtime's buckets don't lead to")
		}
	}
	for i, fragment := range c.claim.Fragments {
		if !c.owners[i].isGo && fragment.Start < code.End && code.Start < vaddr.Add(fragment.Start, fragment.Size) {
			return c.faultOut(fragment.Start, "is not Go code, but lies among it")
		}
	}
	// In FIPS mode, the program hashes this code.
	start, end := c.symbolNamed("go:textfipsstart"), c.symbolNamed("go:textfipsend")
	if !bytes.Equal(c.in.bytes(start, vaddr.Distance(start, end)), c.out.bytes(vaddr.Unmoved(start), vaddr.Distance(start, end))) {
		return c.fault(start, "starts Go's FIPS module, which has changed")
	}
	return nil
}

// symbolNamed returns the address of one of the input's symbols, or 0.
func (c *checker) symbolNamed(name string) vaddr.In {
	for i := range c.in.Symbols.List {
		if sym := &c.in.Symbols.List[i]; c.in.Home(sym) != nil && c.in.Symbols.Name(uint32(i)) == name {
			return c.in.Address(sym.Value)
		}
	}
	return 0
}

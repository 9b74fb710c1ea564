package verify

import (
	"bytes"
	"debug/elf"
	"errors"
	"regexp"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// goModule is a runtime.moduledata, as words, in a file.
type goModule[P vaddr.Place] struct {
	file  image[P]
	words []uint64
	goLayout
}

// These are the positions of moduledata's first fields, in words. A slice takes three.
const (
	goPCHeader, goFuncNameTab, goCUTab, goFileTab, goPCTab, goPCLnTable, goFTab = 0, 1, 4, 7, 10, 13, 16
	goFindFuncTab, goMinPC, goMaxPC, goText, goTypes                            = 19, 20, 21, 22, 37
)

// goLayout has the positions that depend on Go's release. The last field is next.
type goLayout struct {
	goFunc, flags, next int
	// A release has either itabLinks, or itabOffset with the size after it.
	itabLinks, itabOffset int
	// mixesFuncValues says that function values lie among the funcdata.
	mixesFuncValues bool
	// quantum is the machine's unit for lengths of code.
	quantum uint64
}

func goLayoutOf(file *elffile.File) (layout goLayout, known bool) {
	const headerSize = 32
	info := file.Section(".go.buildinfo")
	if info == nil {
		return layout, false
	}
	r := cursor{data: info.Data}
	r.take(headerSize)
	version := r.take(r.unsigned())
	layout, known = map[string]goLayout{
		"go1.25": {goFunc: 40, itabLinks: 47, flags: 66, next: 72, mixesFuncValues: true},
		"go1.26": {goFunc: 40, itabLinks: 48, flags: 67, next: 73},
		"go1.27": {goFunc: 43, itabOffset: 40, flags: 64, next: 70},
	}[regexp.MustCompile(`^go1\.\d+`).FindString(string(version))]
	return layout, known
}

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
	// repointed holds the virtual addresses of the first module's pointers into a .gopclntab that has moved.
	repointed []uint64
}

// checkGoModule shows that the runtime will find a second module, which serves only to look up the new code.
func (c *checker) checkGoModule() error {
	if c.in.Section(".go.buildinfo") == nil && c.in.Section(".gopclntab") == nil {
		return nil
	}
	old, first := c.oldGoModule()
	if old.words == nil {
		return errors.New("the input is a Go program with a module of an unknown kind")
	}
	for i := range c.functions {
		if f := &c.functions[i]; old.code().Has(f.home.Start) {
			f.isGo, c.golang.functions = true, append(c.golang.functions, f)
		}
	}
	if len(c.golang.functions) == 0 {
		return nil
	}
	next, size := vaddr.Add(first, uint32(8*old.next)), uint32(8*len(old.words))
	addr, _ := c.out.pointer(c.in.virtual(next), 8)
	home := c.out.SectionAt(addr)
	if old.words[old.next] != 0 || !slices.Contains(c.added, home) || !home.Has(elf.SHF_WRITE) || addr%8 != 0 || c.out.bytes(addr, size) == nil {
		return errors.New("the Go runtime is not told of the new code")
	}
	now := goModule[vaddr.Out]{c.out, flat.Records[uint64](c.out.bytes(addr, size)), old.goLayout}
	c.serial().explain(addr, vaddr.Add(addr, size))
	c.golang.old, c.golang.now = newGoTables(old), newGoTables(now)
	err := c.checkNewPointer(vaddr.Unmoved(next), c.out.virtual(addr))
	// Plugins and JIT compilers add their modules after this one.
	if last := c.symbolNamed("runtime.lastmoduledatap"); last != 0 && err == nil {
		err = c.checkNewPointer(vaddr.Unmoved(last), c.out.virtual(addr))
	}
	var words []uint64
	if err == nil {
		words, err = c.checkFirstGoModule(first)
	}
	if err == nil {
		err = c.checkGoModuleFields(addr, words)
	}
	if err == nil {
		err = c.checkGoLookup()
	}
	return err
}

// oldGoModule returns the input's module and its address. It has no words if it is not found.
func (c *checker) oldGoModule() (m goModule[vaddr.In], addr vaddr.In) {
	layout, known := goLayoutOf(c.in.File)
	layout.quantum = uint64(c.conventions.shortest)
	if s := c.in.Section(".go.module"); s != nil {
		addr = s.Start()
	} else {
		addr = c.symbolNamed("runtime.firstmoduledata")
	}
	if !known || addr == 0 {
		return m, 0
	}
	m = goModule[vaddr.In]{c.in, slices.Clone(flat.Records[uint64](c.in.bytes(addr, uint32(8*layout.next+8)))), layout}
	for _, table := range c.in.Loaded {
		if !table.Is(elf.SHT_RELA) {
			continue
		}
		for _, r := range flat.Records[elffile.Relocation](table.Data) {
			if i := (r.Addr - c.in.virtual(addr)) / 8; i < uint64(len(m.words)) && r.Type == c.conventions.relative {
				m.words[i] = uint64(r.Addend)
			}
		}
	}
	return m, addr
}

// checkGoModuleFields compares the new module with the words that the first has in the output.
func (c *checker) checkGoModuleFields(addr vaddr.Out, old []uint64) error {
	now, layout := c.golang.now.words, c.golang.old.goLayout
	// With the flag "bad", the runtime looks for no types or data in it.
	want := make([]uint64, len(old))
	want[layout.flags], want[goText], want[layout.goFunc] = 1<<8, old[goText], old[layout.goFunc]
	copy(want[:goPCTab], old)
	copy(want[goPCTab:goText], now[goPCTab:])
	for _, at := range []int{goPCTab, goPCLnTable, goFTab} {
		want[at+2] = want[at+1]
	}
	if !slices.Equal(want, now) {
		return c.faultOut(addr, "is a Go module that does not share the first one's names and data, or has more than tables of code")
	}
	for _, at := range []uint32{goPCHeader, goFuncNameTab, goCUTab, goFileTab, goPCTab, goPCLnTable, goFTab, goFindFuncTab, goMinPC, goMaxPC, goText, uint32(layout.goFunc)} {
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
	// The runtime's offsets have no sign, and it takes all between the bounds for code.
	isNew := code.Start >= c.oldEnd || code.Start >= vaddr.Unmoved(c.golang.old.code().End) && c.inset.Has(code.Start) && code.End <= c.inset.End
	if last < 1 || !isNew || code != vaddr.Between(vaddr.Add(text, t.ftab[0].entryOff), vaddr.Add(text, t.ftab[last].entryOff)) ||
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

package verify

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// checkGoPointers finds the addresses of Go code that no relocation shows.
func (c *checker) checkGoPointers() error {
	if len(c.golang.functions) == 0 {
		return nil
	}
	c.findGoMethods()
	if c.in.IsPIC() {
		return nil
	}
	for _, words := range slices.Concat(c.goItabs(), c.goJumpTables(), c.goFuncValues()) {
		for site := c.in.virtual(words.Start); site+8 <= c.in.virtual(words.End); site += 8 {
			if err := c.checkPointer(site, site, 8); err != nil {
				return err
			}
		}
	}
	// Any other word may be an address too, and then the function must keep it.
	for _, s := range c.in.Loaded {
		if s.IsCode() || !s.Is(elf.SHT_PROGBITS) || isUnwindSection(s) {
			continue
		}
		for at := -s.Start() % 8; int(at)+8 <= len(s.Data); at += 8 {
			if value, ok := c.in.fromPointer(binary.LittleEndian.Uint64(s.Data[at:])); ok && c.watched.Has(value) && !c.excused.Has(s.Start()+at) {
				c.serial().keepEntry(s.Start()+at, value)
			}
		}
	}
	return nil
}

// symbolRun returns the data from start up to the first symbol that lacks the prefix or the suffix.
func (c *checker) symbolRun(start vaddr.In, prefix, suffix string) vaddr.InRange {
	run := vaddr.Between(start, vaddr.Add(start, uint32(len(c.in.At(start)))))
	for i := range c.in.Symbols.List {
		if addr := c.in.fromNumber(c.in.Symbols.List[i].Value); addr != start && run.Has(addr) {
			if name := c.in.Symbols.Name(uint32(i)); !strings.HasPrefix(name, prefix) || !strings.HasSuffix(name, suffix) {
				run.End = addr
			}
		}
	}
	return run
}

// goFuncValues returns the function values that the linker made.
func (c *checker) goFuncValues() (values []vaddr.InRange) {
	old := &c.golang.old
	if !old.mixesFuncValues {
		return []vaddr.InRange{c.symbolRun(c.symbolNamed("go:funcdesc"), "", "·f")}
	}
	// The group is sorted by size, so they lie before any stack map that has more than its eight bytes of counts.
	const stackMaps = 2
	base, end, isFuncData := old.address(old.goFunc), vaddr.In(0), map[vaddr.In]bool{}
	for _, e := range old.ftab {
		f, _ := old.functionStarting(vaddr.Add(old.address(goText), e.entryOff))
		for i, offset := range f.data {
			if offset == ^uint32(0) {
				continue
			}
			addr := vaddr.Add(base, offset)
			isFuncData[addr&^7] = true
			if i < stackMaps && (end == 0 || addr < end) {
				if counts, _ := c.in.word(c.in.virtual(addr), 8); uint32(counts) > 0 && counts>>32 > 0 {
					end = addr
				}
			}
		}
	}
	for addr := (base + 7) &^ 7; addr+8 <= end; addr += 8 {
		target, _ := c.in.pointer(c.in.virtual(addr), 8)
		if _, isEntry := old.functionStarting(target); isEntry && !isFuncData[addr] {
			values = append(values, vaddr.Sized(addr, 8))
		}
	}
	return values
}

// goItabs returns the methods of each interface table.
func (c *checker) goItabs() (lists []vaddr.InRange) {
	old := &c.golang.old
	if old.itabLinks != 0 {
		for _, itab := range flat.Records[uint64](old.slice(old.itabLinks, 8)) {
			lists = append(lists, c.goItabMethods(itab))
		}
		return lists
	}
	start := old.words[goTypes] + old.words[old.itabOffset]
	for itab := start; itab-start < old.words[old.itabOffset+1]; {
		methods := c.goItabMethods(itab)
		if methods.Size() == 0 {
			break
		}
		lists, itab = append(lists, methods), c.in.virtual(methods.End)
	}
	return lists
}

// goItabMethods returns the words that end an interface table. A zero stands for all, if the type lacks a method.
func (c *checker) goItabMethods(itab uint64) vaddr.InRange {
	const methodsOffset, countOffset = 24, 64
	kind, _ := c.in.word(itab, 8)
	count, _ := c.in.word(kind+countOffset, 8)
	if first, _ := c.in.word(itab+methodsOffset, 8); first == 0 {
		count = 1
	}
	start := c.in.Address(itab) + methodsOffset
	return vaddr.Sized(start, uint32(len(c.in.bytes(start, uint32(8*min(count, vaddr.Limit/8))))))
}

// goJumpTables returns the constants that a moved function jumps through, as far as they lead back into it.
func (c *checker) goJumpTables() (tables []vaddr.InRange) {
	for _, f := range c.golang.functions {
		if f.jumpsIndirectly {
			for _, start := range c.machine.findGoJumpTables(f.home.InRange) {
				tables = append(tables, c.wordsInto(f, start))
			}
		}
	}
	return tables
}

// wordsInto returns the constants from start on that lead into a function.
func (c *checker) wordsInto(f *function, start vaddr.In) vaddr.InRange {
	words := vaddr.Between(start, start)
	if s := c.in.SectionAt(start); s != nil && !s.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
		for target, _ := c.in.pointer(c.in.virtual(start), 8); f.home.Has(target); target, _ = c.in.pointer(c.in.virtual(words.End), 8) {
			words.End += 8
		}
	}
	return words
}

// findGoMethods takes four words among the types for a method if the first is a name, and
// each of the last two is -1 or the offset of a function that ends in that name.
func (c *checker) findGoMethods() {
	const unreachable = ^uint32(0)
	old := &c.golang.old
	types, text := c.symbolRun(old.address(goTypes), "type", ""), old.address(goText)
	data := c.in.bytes(types.Start, types.Size())
	words := flat.Records[uint32](data)
	leadsTo := func(name, offset uint32) bool {
		if offset == unreachable {
			return true
		}
		f, ok := old.functionStarting(vaddr.Add(text, offset))
		r := cursor{data: data}
		r.take(uint64(name) + 1)
		suffix := r.take(r.unsigned())
		return ok && !r.bad && bytes.HasSuffix(old.nameOf(&f), append([]byte{'.'}, suffix...))
	}
	for i := 0; i+4 <= len(words); i++ {
		name, code := words[i], words[i+2:i+4]
		if c.byEntry[vaddr.Add(text, code[0])] == nil && c.byEntry[vaddr.Add(text, code[1])] == nil || !leadsTo(name, code[0]) || !leadsTo(name, code[1]) {
			continue
		}
		for j, offset := range code {
			if site := vaddr.Add(types.Start, 4*uint32(i+2+j)); offset != unreachable {
				now, _ := c.out.word(c.in.virtual(site), 4)
				c.excused.add(site, 4)
				c.serial().useValue(vaddr.Unmoved(site), vaddr.Add(text, offset), vaddr.Add(vaddr.Unmoved(text), uint32(now)))
			}
		}
	}
}

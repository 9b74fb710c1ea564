package verify

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
)

// checkGoPointers finds the addresses of Go code that no relocation shows.
func (c *checker) checkGoPointers() error {
	if len(c.golang.functions) == 0 {
		return nil
	}
	if c.findGoMethods(); c.in.IsPIC() {
		return nil
	}
	for _, words := range append(c.goItabs(), append(c.goJumpTables(), c.symbolRun(c.symbolNamed("go:funcdesc"), "", "·f"))...) {
		for site := uint64(words.start); site+8 <= uint64(words.end); site += 8 {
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
			if value := binary.LittleEndian.Uint64(s.Data[at:]); value>>32 == 0 && c.watched.has(uint32(value)) && !c.excused.has(s.Start()+at) {
				c.keepEntry(s.Start()+at, uint32(value))
			}
		}
	}
	return nil
}

// symbolRun returns the data from start up to the first symbol that lacks the prefix or the suffix.
func (c *checker) symbolRun(start uint32, prefix, suffix string) span {
	run := span{start, start + uint32(len(c.in.At(start)))}
	for i := range c.in.Symbols.List {
		if addr := uint32(c.in.Symbols.List[i].Value); addr != start && run.has(addr) {
			if name := c.in.Symbols.Name(uint32(i)); !strings.HasPrefix(name, prefix) || !strings.HasSuffix(name, suffix) {
				run.end = addr
			}
		}
	}
	return run
}

// goItabs returns the methods of each interface table.
func (c *checker) goItabs() (lists []span) {
	const methodsOffset, countOffset = 24, 64
	for _, itab := range flat.Records[uint64](c.golang.old.slice(goItabs, 8)) {
		kind, _ := word(c.in, itab, 8)
		count, _ := word(c.in, uint64(kind)+countOffset, 8)
		start := uint32(itab) + methodsOffset
		lists = append(lists, span{start, start + uint32(len(bytesAt(c.in, start, 8*count)))})
	}
	return lists
}

// goJumpTables returns the constants that a moved function jumps through, as far as they lead back into it.
func (c *checker) goJumpTables() (tables []span) {
	var inst amd64.Inst
	for _, f := range c.golang.functions {
		// If the last instruction took an address, that is start, and it went to holders.
		start, holders := uint32(0), amd64.RegSet(0)
		for addr := f.home.start; f.jumpsIndirectly && addr < f.home.end && amd64.Decode(c.in.At(addr), &inst); addr += uint32(inst.Len) {
			code := c.in.At(addr)
			if m, ok := inst.Memory(code); ok && inst.Flow == amd64.IndirectJump && holders.Has(m.Base) && m.Scale == 8 && m.Disp == 0 {
				tables = append(tables, c.wordsInto(f, start))
			}
			if inst.IsNop() {
				continue
			}
			if holders = 0; inst.RIPRelative() && inst.Access() == amd64.NoAccess {
				start, holders = addr+uint32(inst.Len)+uint32(inst.Disp(code)), inst.Writes(code)
			}
		}
	}
	return tables
}

// wordsInto returns the constants from start on that lead into a function.
func (c *checker) wordsInto(f *function, start uint32) span {
	words := span{start, start}
	if s := c.in.SectionAt(start); s != nil && !s.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
		for target, _ := word(c.in, uint64(start), 8); f.home.has(target); target, _ = word(c.in, uint64(words.end), 8) {
			words.end += 8
		}
	}
	return words
}

// findGoMethods takes four words among the types for a method if the first is a name, and
// each of the last two is -1 or the offset of a function that ends in that name.
func (c *checker) findGoMethods() {
	const unreachable = ^uint32(0)
	old := &c.golang.old
	types, text := c.symbolRun(uint32(old.words[goTypes]), "type", ""), uint32(old.words[goText])
	data := bytesAt(c.in, types.start, types.size())
	words := flat.Records[uint32](data)
	leadsTo := func(name, offset uint32) bool {
		if offset == unreachable {
			return true
		}
		f, ok := old.functionStarting(text + offset)
		r := cursor{data: data}
		r.take(uint64(name) + 1)
		suffix := r.take(r.unsigned())
		return ok && !r.bad && bytes.HasSuffix(old.nameOf(&f), append([]byte{'.'}, suffix...))
	}
	for i := 0; i+4 <= len(words); i++ {
		name, code := words[i], words[i+2:i+4]
		if c.byEntry[text+code[0]] == nil && c.byEntry[text+code[1]] == nil || !leadsTo(name, code[0]) || !leadsTo(name, code[1]) {
			continue
		}
		for j, offset := range code {
			if site := types.start + 4*uint32(i+2+j); offset != unreachable {
				now, _ := word(c.out, uint64(site), 4)
				c.excused.add(site, 4)
				c.serial().useValue(site, text+offset, text+now)
			}
		}
	}
}

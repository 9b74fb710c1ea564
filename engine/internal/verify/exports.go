package verify

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// The output's .dynsym may end with symbols that are there for dladdr alone. Nothing may bind to them.

// symbolTableTags lead to the tables that have an entry for each dynamic symbol.
var symbolTableTags = []elf.DynTag{elf.DT_SYMTAB, elf.DT_VERSYM, elf.DT_GNU_HASH, elf.DT_HASH}

// mayGrow reports whether checkAddedSymbols covers all that may be added to a section of the input.
func (c *checker) mayGrow(s *elffile.Section) bool {
	return slices.Contains(c.evicted, s) && slices.ContainsFunc(symbolTableTags, func(tag elf.DynTag) bool { return c.tableAt(tag) == s })
}

// tableAt returns the input's section that a dynamic entry leads to, or nil.
func (c *checker) tableAt(tag elf.DynTag) *elffile.Section {
	addr, ok := c.in.DynamicValue(tag)
	if i := slices.IndexFunc(c.in.Loaded, func(s *elffile.Section) bool { return s.Addr == addr && s.Size > 0 }); ok && i >= 0 {
		return c.in.Loaded[i]
	}
	return nil
}

// wholeTable returns a table with an entry for each dynamic symbol, as the loader sees it. A linker
// goes by the section header, which in a library must cover only the input's entries.
func (c *checker) wholeTable(old *elffile.Section) ([]byte, error) {
	now := c.kept[old.Index]
	if !c.in.IsLibrary() {
		return now.Data, nil
	}
	i := slices.IndexFunc(c.added, func(s *elffile.Section) bool { return s.Addr == now.Addr+now.Size && s.Is(elf.SHT_PROGBITS) })
	if now.Size != old.Size || i < 0 {
		return nil, errors.New("does not end where the added symbols start, which linkers must not see")
	}
	c.explainSection(c.added[i])
	return slices.Concat(now.Data, c.added[i].Data), nil
}

// checkAddedSymbols shows that each added symbol names its own function, and that every name binds as before.
func (c *checker) checkAddedSymbols() error {
	hasGrown := func(s *elffile.Section) bool { return c.kept[s.Index].Size != s.Size }
	if !slices.ContainsFunc(c.evicted, hasGrown) {
		return nil
	}
	table := c.tableAt(elf.DT_SYMTAB)
	if table == nil || table != c.in.DynamicSymbols.Section {
		return errors.New("DT_SYMTAB does not lead to the dynamic symbols")
	}
	data, err := c.wholeTable(table)
	if err != nil {
		return fmt.Errorf("the section %q %w", table.Name, err)
	}
	if len(data) == len(table.Data) || len(data)%elffile.SymbolSize != 0 {
		return errors.New("the tables of the dynamic symbols differ in length")
	}
	all := elffile.SymbolTable{List: flat.Records[elffile.Symbol](data), Strings: c.in.DynamicSymbols.Strings}
	originals, err := c.findOriginals(&all)
	if err != nil {
		return err
	}
	for _, tag := range symbolTableTags[1:] {
		if c.in.DynamicEntry(tag) < 0 {
			continue
		}
		old := c.tableAt(tag)
		if old == nil {
			return fmt.Errorf("%v leads to no section", tag)
		}
		// A SysV table may stay as it was, and then knows nothing of the added symbols.
		if tag == elf.DT_HASH && !hasGrown(old) {
			continue
		}
		now, count := c.kept[old.Index], len(c.in.DynamicSymbols.List)
		switch tag {
		case elf.DT_VERSYM:
			if data, err = c.wholeTable(old); err == nil {
				err = checkVersions(old.Data, data, count, originals)
			}
		case elf.DT_GNU_HASH:
			err = checkGNUHash(flat.Records[uint32](old.Data), flat.Records[uint32](now.Data), &all, count)
		default:
			err = checkSysVHash(flat.Records[uint32](old.Data), flat.Records[uint32](now.Data), &all, count)
		}
		if err != nil {
			return fmt.Errorf("the section %q %w", old.Name, err)
		}
		c.excused.add(old.Start(), uint32(old.Size))
	}
	return nil
}

// findOriginals returns, for each added symbol, the number of the input's symbol of which it is a weak twin.
func (c *checker) findOriginals(all *elffile.SymbolTable) (originals []int, err error) {
	type export struct {
		*function
		name uint32
	}
	exports, old := map[export]int{}, c.in.DynamicSymbols.List
	for i, sym := range slices.Backward(old) {
		if sym.Type() == elf.STT_FUNC && !sym.IsLocal() && sym.Size > 0 && c.homeOfExport(&sym) != nil {
			exports[export{c.byEntry[c.in.Address(sym.Value)], sym.Name}] = i
		}
	}
	for i := len(old); i < len(all.List); i++ {
		sym := &all.List[i]
		f := c.ownerOfFragment(sym)
		if f == nil {
			f = c.ownerOfOldBody(sym)
		}
		original, ok := exports[export{f, sym.Name}]
		if f == nil || !ok || sym.Info != elf.ST_INFO(elf.STB_WEAK, elf.STT_FUNC) || sym.Other != old[original].Other {
			return nil, fmt.Errorf("the added dynamic symbol %.200q at %#x is no weak twin of that code's own", all.Name(uint32(i)), sym.Value)
		}
		originals = append(originals, original)
	}
	return originals, nil
}

// ownerOfOldBody returns the moved function whose old body a symbol of the output covers, with or without its forwarding jump, or nil.
func (c *checker) ownerOfOldBody(sym *elffile.Symbol) *function {
	if c.out.Home(sym) == nil {
		return nil
	}
	start := inInput(c.out.Address(sym.Value))
	r := c.rangeAt(start)
	if r == nil || r.owner == nil || r.owner.home != r || sym.Value+sym.Size != c.in.virtual(r.End) || start > max(r.Start, r.owner.forward.End) {
		return nil
	}
	return r.owner
}

func checkVersions(old, now []byte, count int, originals []int) error {
	const size = 2
	if len(old) != count*size {
		return errors.New("does not fit the input's symbols")
	}
	want := slices.Clone(old)
	for _, i := range originals {
		want = append(want, old[i*size:][:size]...)
	}
	if !bytes.Equal(now, want) {
		return errors.New("gives a dynamic symbol another version")
	}
	return nil
}

var errLookup = errors.New("no longer finds the same dynamic symbols")

func errReachable(all *elffile.SymbolTable, symbol int) error {
	return fmt.Errorf("lets a lookup of %.200q reach an added symbol", all.Name(uint32(symbol)))
}

// checkGNUHash wants the old filter and chains, one more chain of the added symbols, and the old buckets, perhaps
// repeated. Exactly one bucket leads to the new chain, and no symbol's name hashes to it.
func checkGNUHash(old, now []uint32, all *elffile.SymbolTable, count int) error {
	if len(old) < 4 || len(now) < 4 {
		return errLookup
	}
	oldSize, size, firstHashed, bucketsAt := int(old[0]), int(now[0]), int(old[1]), 4+2*int(old[2])
	if oldSize == 0 || size%oldSize != 0 || firstHashed >= count ||
		len(old) != bucketsAt+oldSize+count-firstHashed || len(now) != bucketsAt+size+len(all.List)-firstHashed {
		return errLookup
	}
	oldChains, buckets, chains := old[bucketsAt+oldSize:], now[bucketsAt:][:size], now[bucketsAt+size:]
	spare := slices.Index(buckets, uint32(count))
	if spare < 0 || !slices.Equal(old[1:bucketsAt], now[1:bucketsAt]) || !slices.Equal(oldChains, chains[:len(oldChains)]) || oldChains[len(oldChains)-1]&1 == 0 {
		return errLookup
	}
	for i := firstHashed; i < len(all.List); i++ {
		hash := uint32(5381)
		for _, b := range []byte(all.Name(uint32(i))) {
			hash += hash<<5 + uint32(b)
		}
		if int(hash)%size == spare {
			return errReachable(all, i)
		}
		// The lowest bit ends a chain.
		if word := chains[i-firstHashed]; i >= count && (word>>1 != hash>>1 || (word&1 == 1) != (i == len(all.List)-1)) {
			return errors.New("has a broken chain of added symbols")
		}
	}
	for i, first := range buckets {
		if i != spare && first != old[bucketsAt+i%oldSize] {
			return errLookup
		}
	}
	return nil
}

// checkSysVHash lets added symbols stand at the head of any chain that their names don't hash to.
func checkSysVHash(old, now []uint32, all *elffile.SymbolTable, count int) error {
	if len(old) < 2 || len(old) != 2+int(old[0])+count || len(now) != len(old)+len(all.List)-count || now[0] != old[0] || int(now[1]) != len(all.List) {
		return errLookup
	}
	size := int(old[0])
	next, seen := now[2+size:], make([]bool, len(all.List))
	for bucket, i := range now[2:][:size] {
		for ; int(i) >= count && int(i) < len(next) && !seen[i]; i = next[i] {
			seen[i] = true
			var hash uint32
			for _, b := range []byte(all.Name(i)) {
				hash = hash<<4 + uint32(b)
				top := hash & 0xf0000000
				hash ^= top | top>>24
			}
			if int(hash)%size == bucket {
				return errReachable(all, int(i))
			}
		}
		if i != old[2+bucket] {
			return errLookup
		}
	}
	for i, link := range next {
		if i < count && link != old[2+size+i] || i >= count && !seen[i] && link != 0 {
			return errLookup
		}
	}
	return nil
}

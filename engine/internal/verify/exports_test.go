package verify_test

import (
	"debug/elf"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
)

func (p *pair) words(section string) []uint32 {
	return flat.Records[uint32](p.out.Section(section).Data)
}

func TestLinkersSeeNoAddedSymbol(t *testing.T) {
	p := shuffled(t, "g++", "-shared", "-fPIC", "-Wl,-Bsymbolic")
	headers := flat.Records[elf.Section64](p.out.Data[p.out.Header.Shoff:])
	symbols, twins := &headers[p.out.Section(".dynsym").Index], &headers[p.out.Section(".dynsym.postlink").Index]
	symbols.Size += elffile.SymbolSize
	twins.Addr, twins.Off, twins.Size = twins.Addr+elffile.SymbolSize, twins.Off+elffile.SymbolSize, twins.Size-elffile.SymbolSize
	if err := p.check(); err == nil || !strings.Contains(err.Error(), "linkers must not see") {
		t.Errorf("got %v", err)
	}
}

// TestAddedSymbols lets something bind to the first added dynamic symbol, or makes it name other code.
func TestAddedSymbols(t *testing.T) {
	sample := shuffled(t, "g++", "-rdynamic", "-Wl,--hash-style=both")
	first := uint32(len(sample.in.DynamicSymbols.List))
	if len(sample.out.DynamicSymbols.List) <= int(first) {
		t.Fatal("no symbol was added")
	}
	original := uint32(slices.IndexFunc(sample.in.DynamicSymbols.List, func(sym elffile.Symbol) bool {
		return sym.Name == sample.out.DynamicSymbols.List[first].Name
	}))
	gnuTable := func(p *pair) (buckets, chains []uint32) {
		table := p.words(".gnu.hash")
		rest := table[4+2*table[2]:]
		return rest[:table[0]], rest[table[0]:]
	}
	for _, c := range []struct {
		name, message string
		damage        func(p *pair)
	}{
		{"GNU bucket", `".gnu.hash" lets a lookup of .* reach an added symbol`, func(p *pair) {
			buckets, chains := gnuTable(p)
			start := original
			for firstHashed := p.words(".gnu.hash")[1]; start > firstHashed && chains[start-1-firstHashed]&1 == 0; {
				start--
			}
			buckets[slices.Index(buckets, first)] = 0
			for i := range buckets {
				if buckets[i] == start {
					buckets[i] = first
				}
			}
		}},
		{"GNU chain that runs on", `".gnu.hash" no longer finds`, func(p *pair) {
			_, chains := gnuTable(p)
			chains[first-1-p.words(".gnu.hash")[1]] &^= 1
		}},
		{"SysV bucket", `".hash" lets a lookup of .* reach an added symbol`, func(p *pair) {
			old, table := flat.Records[uint32](p.in.Section(".hash").Data), p.words(".hash")
			clear(table[2:])
			copy(table[2:], old[2:])
			buckets, next := table[2:][:table[0]], table[2+table[0]:]
			own := slices.IndexFunc(buckets, func(i uint32) bool {
				for i != 0 && i != original {
					i = next[i]
				}
				return i == original
			})
			next[first], buckets[own] = buckets[own], first
		}},
		{"version", `".gnu.version" gives a dynamic symbol another version`, func(p *pair) { p.out.Section(".gnu.version").Data[2*first]++ }},
		{"strong", `is no weak twin`, func(p *pair) { p.out.DynamicSymbols.List[first].Info = elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC) }},
		{"new name", `is no weak twin`, func(p *pair) { p.out.DynamicSymbols.List[first].Name++ }},
		{"another function's name", `is no weak twin`, func(p *pair) {
			list := p.out.DynamicSymbols.List
			list[first].Name = list[len(list)-1].Name
		}},
		{"extent", `is no weak twin`, func(p *pair) { p.out.DynamicSymbols.List[first].Size++ }},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := sample.clone(t)
			c.damage(p)
			if err := p.check(); err == nil || !regexp.MustCompile(c.message).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, c.message)
			}
		})
	}
}

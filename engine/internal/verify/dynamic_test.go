package verify_test

import (
	"debug/elf"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// TestStaleSectionNumbers gives the input's exports the numbers of other sections, as stripping may.
func TestStaleSectionNumbers(t *testing.T) {
	sample := shuffled(t, "g++", "-rdynamic")
	exports := func(file *elffile.File) []elffile.Symbol {
		return flat.Records[elffile.Symbol](file.DynamicSymbols.Section.Data)
	}
	object := slices.IndexFunc(exports(sample.in), func(sym elffile.Symbol) bool { return sym.Type() == elf.STT_OBJECT && sym.InSection() })
	for _, c := range []struct {
		name   string
		damage func(now []elffile.Symbol)
	}{
		{"sound", nil},
		{"old address", func(now []elffile.Symbol) {
			for i, old := range exports(sample.in) {
				if old.Value != now[i].Value {
					now[i] = old
				}
			}
		}},
		{"absolute", func(now []elffile.Symbol) { now[object].Shndx = uint16(elf.SHN_ABS) }},
		{"shifted", func(now []elffile.Symbol) { now[object].Value++ }},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := sample.clone(t)
			for i := range exports(p.in) {
				if sym := &exports(p.in)[i]; sym.InSection() {
					sym.Shndx += 100
				}
			}
			if c.damage != nil {
				c.damage(exports(p.out))
			}
			if err := p.check(); (err == nil) != (c.damage == nil) {
				t.Errorf("got %v", err)
			}
		})
	}
}

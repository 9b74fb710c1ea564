package verify_test

import (
	"debug/elf"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
)

func TestGoCodeInPlaceOfTheTable(t *testing.T) {
	// All of the code would not fit.
	sample := shuffledGo(t, "exe", `runtime\..*`)
	code := sample.out.Section(".text.postlink").Addr
	if old := sample.in.Section(".gopclntab"); code-old.Addr >= old.Size {
		t.Fatalf("the new code lies at %#x", code)
	}
	// segment returns the program header at a distance from that of the new code.
	segment := func(p *pair, distance int) *elf.Prog64 {
		table := flat.Records[elf.Prog64](p.out.Data[p.out.Header.Phoff:])
		return &table[slices.IndexFunc(table, func(s elf.Prog64) bool { return s.Vaddr == code })+distance]
	}
	view := func(p *pair) *elf.Section64 { return &flat.Records[elf.Section64](p.out.Data[p.out.Header.Shoff:])[0] }
	for _, c := range []struct {
		name, message string
		damage        func(p *pair)
	}{
		{"executable constants", "has the permissions", func(p *pair) { segment(p, -1).Flags |= uint32(elf.PF_X) }},
		{"writable code", "has the permissions", func(p *pair) { segment(p, 0).Flags |= uint32(elf.PF_W) }},
		{"code over the constants' last page", "shares a page", func(p *pair) {
			s, before := segment(p, 0), segment(p, -1)
			size := s.Vaddr - (before.Vaddr + before.Memsz)
			s.Off, s.Vaddr, s.Paddr, s.Filesz, s.Memsz = s.Off-size, s.Vaddr-size, s.Paddr-size, s.Filesz+size, s.Memsz+size
		}},
		{"symbol", "does not match the new code", func(p *pair) { p.symbol(p.out, "main.choose").Size++ }},
		{"shifted view", "section header 0", func(p *pair) { view(p).Off += elffile.PageSize }},
		{"short view", "section header 0", func(p *pair) { view(p).Size-- }},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := sample.clone(t)
			c.damage(p)
			if err := p.check(); err == nil || !strings.Contains(err.Error(), c.message) {
				t.Errorf("got %v, want %s", err, c.message)
			}
		})
	}
}

func TestGoViewThatPatchelfWouldLeaveBehind(t *testing.T) {
	for name, files := range map[string][]string{
		"internal": {"testdata/sample.go", "testdata/dynamic.go"},
		"external": {"-ldflags=-w -linkmode=external", "testdata/sample.go"},
	} {
		t.Run(name, func(t *testing.T) {
			p := shuffledGoFiles(t, "exe", files, []string{`runtime\..*`}).clone(t)
			header := &flat.Records[elf.Header64](p.out.Data)[0]
			table, end := slices.Clone(p.out.Data[header.Shoff:][:uint64(header.Shnum)*elffile.SectionSize]), elffile.AlignUp(uint64(len(p.out.Data)), 8)
			header.Shoff = end
			p.out.Data = slices.Concat(p.out.Data, make([]byte, end-uint64(len(p.out.Data))), table)
			if err := p.check(); err == nil || !strings.Contains(err.Error(), "after patchelf") {
				t.Errorf("got %v", err)
			}
		})
	}
}

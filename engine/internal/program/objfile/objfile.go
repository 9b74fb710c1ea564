// Package objfile links one object file by itself, so that its functions can be analysed before the real link.
//
// The result is a guess at what a linker will make of each function, and can't run. Whatever is worked out from it is
// stored under a hash of the code, so a wrong guess only means that the work is done again after the real link.
package objfile

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// The image has two sections. Undefined symbols, and data that can hold no jump table, all lie at address 0.
const text, rodata = 1, 2

// gap parts the input sections, as a function and its cold part are parted in a real link.
const gap = 16

// Link returns the likely forms of an object's code in a position-independent binary: with each use of the GOT
// relaxed as for a symbol of that binary, and with none relaxed if that differs. It returns none for any other file,
// for an object with no symbols, and for any machine but x86-64, as the index then reuses nothing.
func Link(data []byte) []*elffile.File {
	object, err := elffile.ParseObject(data)
	if err != nil || len(object.Symbols.List) == 0 || elf.Machine(object.Header.Machine) != elf.EM_X86_64 {
		return nil
	}
	l := linker{object: object, addressOf: make([]uint64, len(object.Sections))}
	if !l.layOut() {
		return nil
	}
	relaxed, anyRelaxed, ok := l.link(true)
	if !ok {
		return nil
	} else if !anyRelaxed {
		return []*elffile.File{relaxed}
	}
	plain, _, _ := l.link(false)
	return []*elffile.File{relaxed, plain}
}

type linker struct {
	object *elffile.File
	// addressOf holds each input section's address, or 0 if it is left out.
	addressOf []uint64
	// ends holds the end of each output section, and the start of the first.
	ends [rodata + 1]uint64
}

func outputOf(s *elffile.Section) int {
	switch {
	case !s.Has(elf.SHF_ALLOC) || !s.Is(elf.SHT_PROGBITS) || s.Has(elf.SHF_WRITE):
		return 0
	case s.IsCode():
		return text
	}
	return rodata
}

// layOut gives the sections their addresses. It reports whether there is code, in an image no larger than the file suggests.
func (l *linker) layOut() bool {
	// A jump table has relocations. Data without any may be large, as an embedded file is.
	isRelocated := make([]bool, len(l.object.Sections))
	for i := range l.object.Sections {
		if s := &l.object.Sections[i]; s.IsStaticRelocations() && int(s.Info) < len(isRelocated) {
			isRelocated[s.Info] = true
		}
	}
	at := uint64(gap)
	l.ends[0] = at
	for output := text; output <= rodata; output++ {
		for i := range l.object.Sections {
			if s := &l.object.Sections[i]; outputOf(s) == output && (output == text || isRelocated[i]) {
				l.addressOf[i], at = at, at+s.Size+gap
			}
		}
		l.ends[output] = at
	}
	return l.ends[text] > l.ends[0] && at <= uint64(len(l.object.Data)) && at < vaddr.Limit
}

// link fails for code that is not position-independent.
func (l *linker) link(relax bool) (linked *elffile.File, anyRelaxed, ok bool) {
	image := make([]byte, l.ends[rodata])
	for i := range image[:l.ends[text]] {
		image[i] = amd64.TrapByte
	}
	for i, addr := range l.addressOf {
		if addr != 0 {
			copy(image[addr:], l.object.Sections[i].Data)
		}
	}
	symbols := l.symbols()
	for i := range l.object.Sections {
		s := &l.object.Sections[i]
		if !s.IsStaticRelocations() || int(s.Info) >= len(l.addressOf) || l.addressOf[s.Info] == 0 {
			continue
		}
		list, _ := s.Relocations() // The linker reports damage.
		start, target := l.addressOf[s.Info], &l.object.Sections[s.Info]
		content := image[start:][:target.Size]
		for j := range list {
			r := &list[j]
			if int(r.Symbol) >= len(symbols) || target.IsCode() && amd64.Arch().KindOf(r) == arch.RelocAbsolute {
				return nil, false, false
			}
			anyRelaxed = amd64.Relocate(content, start, r, symbols[r.Symbol].Value, relax) || anyRelaxed
		}
	}
	section := func(name string, output int, flags elf.SectionFlag) elffile.Section {
		start, end := l.ends[output-1], l.ends[output]
		header := elf.Section64{Type: uint32(elf.SHT_PROGBITS), Flags: uint64(elf.SHF_ALLOC | flags), Addr: start, Off: start, Size: end - start}
		return elffile.Section{Section64: header, Index: output, Name: name, Data: image[start:end]}
	}
	linked = &elffile.File{
		Data: image, Header: elf.Header64{Type: uint16(elf.ET_DYN)},
		Segments: []elf.Prog64{{Type: uint32(elf.PT_LOAD), Filesz: uint64(len(image)), Memsz: uint64(len(image))}},
		Sections: []elffile.Section{text: section(".text", text, elf.SHF_EXECINSTR), rodata: section(".rodata", rodata, 0)},
		Symbols:  elffile.SymbolTable{List: symbols, Strings: l.object.Symbols.Strings},
	}
	linked.Loaded = []*elffile.Section{&linked.Sections[text], &linked.Sections[rodata]}
	return linked, anyRelaxed, true
}

// symbols returns the object's symbols with their addresses.
func (l *linker) symbols() []elffile.Symbol {
	symbols := slices.Clone(l.object.Symbols.List)
	for i := range symbols {
		sym := &symbols[i]
		if input := int(sym.Shndx); sym.InSection() && input < len(l.addressOf) && l.addressOf[input] != 0 {
			sym.Value, sym.Shndx = sym.Value+l.addressOf[input], uint16(outputOf(&l.object.Sections[input]))
		} else {
			sym.Value, sym.Shndx = 0, uint16(elf.SHN_UNDEF)
		}
	}
	return symbols
}

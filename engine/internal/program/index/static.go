package index

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// readStatic reads the relocations that --emit-relocs kept for one section.
func (b *builder) readStatic(relocations, section *elffile.Section) error {
	if !section.Has(elf.SHF_ALLOC) || section.Data == nil || isUnwindSection(section) {
		return nil
	}
	list, err := relocations.Relocations()
	if err != nil {
		return err
	}
	b.HasRelocations = b.HasRelocations || section.IsCode()
	inCode := section.IsCode()
	for i := range list {
		r := &list[i]
		// Nearly all are plain calls and RIP-relative operands, which decoding finds.
		if kind := elf.R_X86_64(r.Type); inCode && r.Addend == -4 && (kind == elf.R_X86_64_PLT32 || kind == elf.R_X86_64_PC32) {
			continue
		}
		if int(r.Symbol) >= len(b.File.Symbols.List) || r.Addr-section.Addr >= section.Size && r.Type != uint32(elf.R_X86_64_NONE) {
			return elffile.Damaged("bad relocation in %q", relocations.Name)
		}
		b.readOneStatic(r, inCode)
	}
	return nil
}

func (b *builder) readOneStatic(r *elffile.Relocation, inCode bool) {
	sym, site := &b.File.Symbols.List[r.Symbol], uint32(r.Addr)
	target := uint32(sym.Value) + uint32(r.Addend)
	switch kind := r.Kind(); kind {
	case elf.R_X86_64_64, elf.R_X86_64_32, elf.R_X86_64_32S:
		if r.Addend != 0 {
			b.pinOffsetFrom(sym, site, target)
		}
		switch {
		case b.File.IsPIC() || sym.Shndx == uint16(elf.SHN_ABS):
		case inCode:
			b.absoluteSites.add(site)
		case kind == elf.R_X86_64_64:
			b.addPointer(r.Addr, Abs64)
		default:
			b.addPointer(r.Addr, Abs32)
		}
	case elf.R_X86_64_PC32, elf.R_X86_64_PLT32:
		if inCode {
			b.pinOffsetFrom(sym, site, target+4)
			break
		}
		b.pinSymbol(sym)
		b.relativeWords = append(b.relativeWords, site)
	case elf.R_X86_64_GOTPCREL, elf.R_X86_64_GOTPCRELX, elf.R_X86_64_REX_GOTPCRELX:
		// The linker may have turned the load into an immediate.
		if inCode && !b.File.IsPIC() && b.File.Home(sym) != nil {
			if value, ok := b.word(r.Addr, Abs32); ok && uint64(value) == sym.Value {
				b.absoluteSites.add(site)
			}
		}
	case elf.R_X86_64_NONE, elf.R_X86_64_SIZE32, elf.R_X86_64_SIZE64, elf.R_X86_64_GOT32, elf.R_X86_64_GOT64, elf.R_X86_64_GOTPLT64,
		elf.R_X86_64_TLSGD, elf.R_X86_64_TLSLD, elf.R_X86_64_DTPOFF32, elf.R_X86_64_DTPOFF64, elf.R_X86_64_DTPMOD64,
		elf.R_X86_64_GOTTPOFF, elf.R_X86_64_TPOFF32, elf.R_X86_64_TPOFF64, elf.R_X86_64_GOTPC32_TLSDESC, elf.R_X86_64_TLSDESC_CALL:
		// These give no code address, or give one through a GOT slot.
	case elf.R_X86_64_GOTPC32:
		// A RIP-relative lea of the GOT, which decoding finds.
	case elf.R_X86_64_GOTOFF64, elf.R_X86_64_PLTOFF64:
		b.guess(site, target, Abs64)
		b.fromGOT[b.RangeAt(site)] = append(b.fromGOT[b.RangeAt(site)], b.Pointers[len(b.Pointers)-1])
	case elf.R_X86_64_GOTPC64:
		if !b.File.IsAnchor(site - uint32(r.Addend)) {
			b.stay(b.RangeAt(site), OddRelocation)
		}
	default:
		// The field depends on its own place, or may.
		b.stay(b.RangeAt(site), OddRelocation)
		b.pinSymbol(sym)
		b.guess(site, target, Abs64)
	}
}

// guess records a field that refers to target in a way that can't be patched.
func (b *builder) guess(site, target uint32, encoding Encoding) {
	b.Pointers = append(b.Pointers, Ref{Site: site, Target: target, Encoding: encoding, Use: Guess, Fixed: true})
}

func (b *builder) pinSymbol(sym *elffile.Symbol) {
	if sym.Type() != elf.STT_SECTION && b.File.Home(sym) != nil {
		b.mark(b.RangeAt(uint32(sym.Value)), Pinned)
	}
}

// pinOffsetFrom handles `function + n`, which may be the address of a neighbour without meaning it.
func (b *builder) pinOffsetFrom(sym *elffile.Symbol, site, target uint32) {
	home := b.File.Home(sym)
	// This is how the jump tables of managed code name their labels.
	if id := b.RangeAt(target); id != None && b.Funcs[id].Has(IsManaged) && sym.Value == uint64(b.Funcs[id].Addr) {
		return
	}
	// `table - n`, folded from `table[i - n]`, may fall on code by chance, and must not follow it.
	if id := b.RangeAt(target); id != None && !sym.IsFunction() && (home == nil || !home.IsCode()) {
		b.biased[site] = true
		if b.mark(id, Pinned); b.Funcs[id].Addr != target || b.Funcs[id].Name != NoName && b.isPartName(b.mainSymbol[id]) {
			b.stay(id, InnerAddress)
		}
	}
	if sym.IsFunction() && home != nil {
		b.pinSymbol(sym)
		b.mark(b.StartingAt(target), Pinned)
		if id := b.RangeAt(uint32(sym.Value)); id != None && id == b.RangeAt(target) && target != b.Funcs[id].Addr {
			b.stay(id, InnerAddress)
		}
	}
}

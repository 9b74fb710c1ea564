package index

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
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
	isDamaged := func(r *elffile.Relocation) bool {
		return int(r.Symbol) >= len(b.File.Symbols.List) || r.Addr-section.Addr >= section.Size && b.Arch.KindOf(r) != arch.RelocNone
	}
	// The workers sift out the few that take a change to the index.
	type sifted struct {
		relativeWords []vaddr.In
		others        []*elffile.Relocation
	}
	runs := parallel.Runs(b.workers, len(list), func(start, end int) (run sifted) {
		for i := start; i < end; i++ {
			r := &list[i]
			switch kind := b.Arch.KindOf(r); {
			case inCode && kind == arch.RelocPCRelative && b.Arch.OperandOffset(r) == 0: // as nearly all are, which decoding finds
			case isDamaged(r):
				run.others = append(run.others, r)
			case isRelativeWord(kind, inCode) && b.File.Symbols.List[r.Symbol].Type() == elf.STT_SECTION:
				run.relativeWords = append(slices.Grow(run.relativeWords, end-i), b.File.Address(r.Addr))
			case b.mayMatter(r, kind, inCode):
				run.others = append(run.others, r)
			}
		}
		return run
	})
	words := 0
	for _, run := range runs {
		words += len(run.relativeWords)
	}
	b.relativeWords = slices.Grow(b.relativeWords, words)
	for _, run := range runs {
		b.relativeWords = append(b.relativeWords, run.relativeWords...)
		for _, r := range run.others {
			if isDamaged(r) {
				return elffile.Damaged("bad relocation in %q", relocations.Name)
			}
			b.readOneStatic(r, inCode)
		}
	}
	return nil
}

func isRelativeWord(kind arch.RelocKind, inCode bool) bool {
	return kind == arch.RelocRelativeWord || kind == arch.RelocPCRelative && !inCode
}

// mayMatter is false for the common relocations with which readOneStatic would do nothing.
func (b *builder) mayMatter(r *elffile.Relocation, kind arch.RelocKind, inCode bool) bool {
	sym := &b.File.Symbols.List[r.Symbol]
	mayLeadToCode := func(offset int64) bool { return sym.IsFunction() || b.isCodeAddress(b.symbolPlus(sym, offset)) }
	switch kind {
	case arch.RelocAbsolute:
		return !b.File.IsPIC() || r.Addend != 0 && b.mayPin(sym, b.symbolPlus(sym, r.Addend))
	case arch.RelocPCRelative:
		return !inCode || b.mayPin(sym, b.symbolPlus(sym, b.Arch.OperandOffset(r)))
	case arch.RelocPage:
		return mayLeadToCode(r.Addend) || b.isRelaxedPage(b.File.Address(r.Addr))
	case arch.RelocPageOffset:
		return mayLeadToCode(r.Addend)
	}
	return kind != arch.RelocNone && kind != arch.RelocNoAddress
}

func (b *builder) readOneStatic(r *elffile.Relocation, inCode bool) {
	sym, site := &b.File.Symbols.List[r.Symbol], b.File.Address(r.Addr)
	target := b.symbolPlus(sym, r.Addend)
	switch kind := b.Arch.KindOf(r); kind {
	case arch.RelocAbsolute:
		if r.Addend != 0 {
			b.pinOffsetFrom(sym, site, target)
		}
		switch {
		case b.File.IsPIC() || sym.Shndx == uint16(elf.SHN_ABS):
		case inCode:
			b.absoluteSites.add(site)
		default:
			b.addPointer(site, b.Arch.AbsoluteField(r))
		}
	case arch.RelocPCRelative, arch.RelocRelativeWord:
		if !isRelativeWord(kind, inCode) {
			b.pinOffsetFrom(sym, site, b.symbolPlus(sym, b.Arch.OperandOffset(r)))
			break
		}
		b.pinSymbol(sym)
		b.relativeWords = append(b.relativeWords, site)
	case arch.RelocPage, arch.RelocPageOffset:
		if r.Addend != 0 {
			b.pinOffsetFrom(sym, site, target)
		}
		if kind == arch.RelocPage {
			b.noteRelaxedPage(site)
		}
		b.noteHalf(site, target)
	case arch.RelocAbsolutePart:
		b.guess(site, target, arch.Bits)
		if b.StartingAt(target) == None {
			b.keepInPlace(b.RangeAt(target), InnerAddress)
		}
	case arch.RelocPageThroughGOT:
		b.noteRelaxedPage(site)
	case arch.RelocThroughGOT:
		// The linker may have turned the load into an immediate.
		if inCode && !b.File.IsPIC() && b.File.Home(sym) != nil {
			if value, ok := b.word(site, arch.Abs32); ok && value == b.File.Address(sym.Value) {
				b.absoluteSites.add(site)
			}
		}
	case arch.RelocNone, arch.RelocNoAddress:
	case arch.RelocFromGOT:
		b.guess(site, target, pointerField)
	case arch.RelocToGOT:
		if !b.isAnchor(site - vaddr.In(r.Addend)) {
			b.keepInPlace(b.RangeAt(site), UnsupportedRelocation)
		}
	default:
		// The field depends on its own place, or may.
		b.keepInPlace(b.RangeAt(site), UnsupportedRelocation)
		b.pinSymbol(sym)
		b.guess(site, target, pointerField)
	}
}

// symbolPlus returns a symbol's address plus an offset. For a symbol below the image's base, such as an undefined one, it returns no address of the image.
func (b *builder) symbolPlus(sym *elffile.Symbol, offset int64) vaddr.In {
	if sym.Value < uint64(b.File.Base) {
		return vaddr.Limit
	}
	return b.File.Address(sym.Value + uint64(offset))
}

// guess records a field that refers to target in a way that can't be patched.
func (b *builder) guess(site, target vaddr.In, field arch.Field) {
	b.Pointers = append(b.Pointers, Ref{Site: site, Target: target, Field: field, Use: Guess, Fixed: true})
}

func (b *builder) pinSymbol(sym *elffile.Symbol) {
	if sym.Type() != elf.STT_SECTION && b.File.Home(sym) != nil {
		b.mark(b.RangeAt(b.File.Address(sym.Value)), AddressPinned)
	}
}

// mayPin reports whether pinOffsetFrom has anything to do.
func (b *builder) mayPin(sym *elffile.Symbol, target vaddr.In) bool {
	if sym.IsFunction() || !b.directory.covers(target) {
		return sym.IsFunction()
	}
	home := b.File.Home(sym)
	return home == nil || !home.IsCode()
}

// pinOffsetFrom handles a relocation for `symbol + n`. Its value may lie in a function that the program does not mean,
// so patching it to follow that function would be wrong.
func (b *builder) pinOffsetFrom(sym *elffile.Symbol, site, target vaddr.In) {
	home := b.File.Home(sym)
	// An entry of such a jump table is written as `function + n`, and means just that.
	if id := b.RangeAt(target); id != None && b.Funcs[id].Has(JumpsByLabels) && sym.Value == vaddr.Virtual(b.File.Base, b.Funcs[id].Addr) {
		return
	}
	// `table - n`, folded from `table[i - n]`, may fall on code by chance, and must not follow it.
	if id := b.RangeAt(target); id != None && !sym.IsFunction() && (home == nil || !home.IsCode()) {
		b.biased[site] = true
		b.mark(id, AddressPinned)
		if b.Funcs[id].Addr != target || b.Funcs[id].Name != NoName && b.isPartName(b.mainSymbol[id]) {
			b.keepInPlace(id, InnerAddress)
		}
	}
	if sym.IsFunction() && home != nil {
		b.pinSymbol(sym)
		b.mark(b.StartingAt(target), AddressPinned)
		if id := b.RangeAt(b.File.Address(sym.Value)); id != None && id == b.RangeAt(target) && target != b.Funcs[id].Addr {
			b.keepInPlace(id, InnerAddress)
		}
	}
}

package verify

import (
	"debug/elf"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// relocatedHalf is an instruction that a relocation says has the page of target, or the rest of it.
type relocatedHalf struct {
	target, site vaddr.In
	isPage       bool
}

func (w *arm64Worker) checkStaticRelocations(list []elffile.Relocation, s *elffile.Section) error {
	for i := range list {
		r := &list[i]
		// Decoding finds these.
		if kind := elf.R_AARCH64(r.Type); kind == elf.R_AARCH64_CALL26 || kind == elf.R_AARCH64_JUMP26 {
			continue
		}
		if int(r.Symbol) >= len(w.in.Symbols.List) {
			return badRelocation(s)
		}
		if err := w.checkStaticRelocation(r, s); err != nil {
			return err
		}
	}
	return nil
}

// checkStaticRelocation knows the types of "ELF for the Arm 64-bit Architecture" that may give the address of code.
func (w *arm64Worker) checkStaticRelocation(r *elffile.Relocation, s *elffile.Section) error {
	const plt32, firstRelativeMove, lastRelativeMove = 314, 287, 293
	sym, site := &w.in.Symbols.List[r.Symbol], w.in.Address(r.Addr)
	target, home := w.in.Address(sym.Value+uint64(r.Addend)), w.in.Home(sym)
	// An offset from data is no function's address, even where it equals one.
	if home != nil && !home.IsCode() && r.Addend != 0 && !home.Has(elf.SHF_TLS) {
		w.biased.add(site, 1)
		w.keepEntry(site, target)
	}
	switch kind := elf.R_AARCH64(r.Type); kind {
	case elf.R_AARCH64_ADR_PREL_PG_HI21, elf.R_AARCH64_ADR_PREL_PG_HI21_NC, elf.R_AARCH64_ADR_GOT_PAGE:
		w.noteHalf(relocatedHalf{target, site, true}, r.Symbol)
	case elf.R_AARCH64_ADD_ABS_LO12_NC, elf.R_AARCH64_LDST8_ABS_LO12_NC, elf.R_AARCH64_LDST16_ABS_LO12_NC,
		elf.R_AARCH64_LDST32_ABS_LO12_NC, elf.R_AARCH64_LDST64_ABS_LO12_NC, elf.R_AARCH64_LDST128_ABS_LO12_NC:
		w.noteHalf(relocatedHalf{target, site, false}, r.Symbol)
	case elf.R_AARCH64_LD64_GOT_LO12_NC:
		// The linker may have made the load of the symbol's slot a sum that gives the symbol.
		if w.halfSites.add(site, 1); w.oldWord(site).AddsOffset() {
			w.noteHalf(relocatedHalf{target, site, false}, r.Symbol)
		}
	case elf.R_AARCH64_ABS64, elf.R_AARCH64_ABS32:
		if size := 4 + 4*uint32(elf.R_AARCH64_ABS32-kind); !w.in.IsPIC() && sym.Shndx != uint16(elf.SHN_ABS) {
			return w.checkField(r.Addr, r.Addr, size)
		}
	case elf.R_AARCH64_PREL32, elf.R_AARCH64_PREL64, plt32:
		// Without a function's symbol, a word among the constants may count from the start of a jump table.
		if sym.IsFunction() {
			w.keepEntry(site, w.in.Address(sym.Value))
		} else if !strings.Contains(s.Name, "rodata") {
			w.keepEntry(site, target)
		}
	default:
		isRelative := firstRelativeMove <= kind && kind <= lastRelativeMove
		if isRelative && w.ownerAt(site) != nil {
			return w.fault(site, "has moved, with a field that depends on its place (type %d)", r.Type)
		}
		// movz and movk build an address that is never patched.
		if home != nil && (isRelative || elf.R_AARCH64_MOVW_UABS_G0 <= kind && kind <= elf.R_AARCH64_MOVW_SABS_G2) {
			w.useValue(vaddr.Unmoved(site), target, vaddr.Unmoved(target))
		}
	}
	return nil
}

// noteHalf leaves out a relocation that does not match its instruction, as where the linker has led that to a PLT entry or relaxed it.
func (w *arm64Worker) noteHalf(h relocatedHalf, symbol uint32) {
	if w.halfSites.add(h.site, 1); !w.watched.Has(h.target) || w.in.Home(&w.in.Symbols.List[symbol]) == nil {
		return
	}
	// Those are checked by their fields.
	if name := w.in.Symbols.Name(symbol); w.ipltStart != 0 && (name == ipltStart || name == ipltEnd) {
		return
	}
	word, _ := w.veneerAt(h.site, w.oldWord(h.site))
	offset, hasOffset := word.Offset()
	if h.isPage && a64.LoadsPage(word, h.site) && a64.Target(word, h.site) == h.target&^(a64.PageSize-1) || !h.isPage && hasOffset && offset == uint32(h.target%a64.PageSize) {
		w.halves = append(w.halves, h)
	}
}

// findBound pairs each half with the last adrp before it. That is enough for the start-up code, which takes each bound just once.
func (w *arm64Worker) findBound(reader vaddr.InRange, addr vaddr.In) (fields []vaddr.In) {
	var pages [32]vaddr.In
	for at := reader.Start; at < reader.End && w.in.isCode(at); at += a64.Size {
		word := w.oldWord(at)
		offset, hasOffset := word.Offset()
		target := vaddr.Add(pages[word.Rn()], offset)
		switch value, _ := w.in.word(w.in.virtual(target), 8); {
		case word.IsADR() && a64.Target(word, at) == addr, word.AddsOffset() && target == addr:
			fields = append(fields, at)
		case a64.LoadsPage(word, at):
			pages[word.Rd()] = a64.Target(word, at)
		case hasOffset && word.IsMemoryAccess() && value == w.in.virtual(addr) && w.in.SectionAt(target).Name == ".got":
			fields = append(fields, target)
		}
	}
	return fields
}

func (w *arm64Worker) tieOf(r *elffile.Relocation, _ bool) (kind tieKind, lead vaddr.In) {
	switch kind := elf.R_AARCH64(r.Type); {
	case kind == elf.R_AARCH64_PREL32, kind == elf.R_AARCH64_PREL64:
		return distanceTie, 0
	case kind == elf.R_AARCH64_ADD_ABS_LO12_NC, kind == elf.R_AARCH64_ADR_PREL_LO21, kind == elf.R_AARCH64_ABS64, kind == elf.R_AARCH64_ABS32,
		elf.R_AARCH64_MOVW_UABS_G0 <= kind && kind <= elf.R_AARCH64_MOVW_SABS_G2:
		return addressTie, 0
	}
	return noTie, 0
}

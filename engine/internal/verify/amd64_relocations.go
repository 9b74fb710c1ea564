package verify

import (
	"debug/elf"
	"encoding/binary"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

func (w amd64Worker) checkStaticRelocations(list []elffile.Relocation, s *elffile.Section) error {
	inCode := s.IsCode()
	for i := range list {
		r := &list[i]
		// Decoding finds these, which are nearly all.
		if kind := elf.R_X86_64(r.Type); inCode && (kind == elf.R_X86_64_PC32 && r.Addend == -4 || kind == elf.R_X86_64_PLT32) {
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

// checkStaticRelocation reads values from the bytes, not from the relocation, which is stale if the linker relaxed the instruction.
func (w amd64Worker) checkStaticRelocation(r *elffile.Relocation, s *elffile.Section) error {
	sym, site := &w.in.Symbols.List[r.Symbol], w.in.Address(r.Addr)
	kind := plainType(r)
	// An offset from data is no function's address, even where it equals one.
	if r.Addend != 0 && w.isData(sym) {
		w.biased.add(site, 1)
		if kind == elf.R_X86_64_PC32 && s.IsCode() {
			w.keepEntry(site, w.in.Address(sym.Value+uint64(r.Addend))+4)
		} else if kind == elf.R_X86_64_64 || kind == elf.R_X86_64_32 || kind == elf.R_X86_64_32S {
			w.keepEntry(site, w.in.Address(sym.Value+uint64(r.Addend)))
		}
	}
	if kind == elf.R_X86_64_PC32 && s.IsCode() {
		return nil
	}
	switch kind {
	case elf.R_X86_64_64, elf.R_X86_64_32, elf.R_X86_64_32S:
		switch {
		case w.in.IsPIC() || sym.Shndx == uint16(elf.SHN_ABS):
		case s.IsCode():
			w.addAbsoluteField(site, kind == elf.R_X86_64_64)
		case kind == elf.R_X86_64_64:
			return w.checkField(r.Addr, r.Addr, 8)
		default:
			return w.checkField(r.Addr, r.Addr, 4)
		}
	case elf.R_X86_64_GOTPCREL, elf.R_X86_64_GOTPCRELX, elf.R_X86_64_REX_GOTPCRELX:
		// The linker may have made the load an immediate.
		if value, ok := w.in.word(r.Addr, 4); ok && !w.in.IsPIC() && s.IsCode() && value == sym.Value && value != 0 {
			w.addAbsoluteField(site, false)
		}
	case elf.R_X86_64_PC32, elf.R_X86_64_PLT32:
		// Without a function's symbol, a word among the constants may count from the start of a jump table.
		if sym.IsFunction() {
			w.keepEntry(site, w.in.Address(sym.Value))
		} else if !strings.Contains(s.Name, "rodata") {
			w.keepEntry(site, w.in.Address(sym.Value+uint64(r.Addend)))
		}
	case elf.R_X86_64_PC64, elf.R_X86_64_GOTPC64, elf.R_X86_64_GOTPCREL64:
		if kind == elf.R_X86_64_GOTPC64 && w.isAnchor(site-vaddr.In(r.Addend)) {
			break
		}
		if w.ownerAt(site) != nil {
			return w.fault(site, "has moved, with a field that depends on its place (%v)", kind)
		}
		fallthrough
	case elf.R_X86_64_GOTOFF64:
		w.keepEntry(site, w.in.Address(sym.Value+uint64(r.Addend)))
	}
	return nil
}

func (w amd64Worker) isData(sym *elffile.Symbol) bool {
	home := w.in.Home(sym)
	return home != nil && !home.IsCode()
}

// addAbsoluteField notes an absolute address in a code section.
// It records the use at once, since the field may be data among the code, which decoding would miss.
func (w amd64Worker) addAbsoluteField(site vaddr.In, isWide bool) {
	w.absolute.add(site, 1)
	if _, isBound := w.ipltBounds[site]; isBound {
		return
	}
	size := uint32(4)
	if isWide {
		size = 8
	}
	// The upper halves are compared with the rest of the code.
	before, ok := w.in.word(w.in.virtual(site), size)
	if old := w.in.Address(before); ok && w.watched.Has(old) && !w.overwritten.Has(site+3) {
		after, _ := w.out.word(w.in.virtual(site), size)
		w.useValue(vaddr.Unmoved(site), old, w.out.Address(after))
	}
}

// plainType returns the relocation's type. APX's R_X86_64_CODE_4, CODE_5 and CODE_6 types only tell
// the linker how long the instruction is, and are given as the plain types that they vary.
func plainType(r *elffile.Relocation) elf.R_X86_64 {
	const first, last = 43, 51
	if first <= r.Type && r.Type <= last {
		return [...]elf.R_X86_64{elf.R_X86_64_GOTPCRELX, elf.R_X86_64_GOTTPOFF, elf.R_X86_64_GOTPC32_TLSDESC}[(r.Type-first)%3]
	}
	return elf.R_X86_64(r.Type)
}

func (w amd64Worker) findBound(reader vaddr.InRange, addr vaddr.In) (fields []vaddr.In) {
	var inst amd64.Inst
	for at := reader.Start; at < reader.End && amd64.Decode(w.in.At(at), &inst); at = vaddr.Add(at, uint32(inst.Len)) {
		code := w.in.At(at)
		if inst.ImmSize >= 4 && inst.Flow == amd64.Next && readField(code[inst.ImmOff:], uint32(inst.ImmSize)) == w.in.virtual(addr) {
			fields = append(fields, vaddr.Add(at, uint32(inst.ImmOff)))
		}
		if !inst.RIPRelative() {
			continue
		}
		target := vaddr.Add(at, uint32(inst.Len)+binary.LittleEndian.Uint32(code[inst.DispOff:]))
		if value, ok := w.in.word(w.in.virtual(target), 8); target == addr {
			fields = append(fields, vaddr.Add(at, uint32(inst.DispOff)))
		} else if ok && value == w.in.virtual(addr) && w.in.SectionAt(target).Name == ".got" {
			fields = append(fields, target)
		}
	}
	return fields
}

func (w amd64Worker) tieOf(r *elffile.Relocation, inCode bool) (kind tieKind, lead vaddr.In) {
	switch kind := elf.R_X86_64(r.Type); {
	case kind == elf.R_X86_64_PC32 && inCode:
		if w.isLeaField(w.in.Address(r.Addr)) {
			return addressTie, 4
		}
	case kind == elf.R_X86_64_PC32, kind == elf.R_X86_64_PC64, kind == elf.R_X86_64_GOTOFF64:
		return distanceTie, 0
	case kind == elf.R_X86_64_64, kind == elf.R_X86_64_32, kind == elf.R_X86_64_32S:
		return addressTie, 0
	}
	return noTie, 0
}

// isLeaField reports whether the RIP-relative field at site is that of a lea. VPERMB and VPERMW have the same opcode, behind an EVEX prefix.
func (w amd64Worker) isLeaField(site vaddr.In) bool {
	const evex = 0x62
	opcode, prefix := w.in.bytes(site-2, 1), w.in.bytes(site-6, 1)
	return opcode != nil && opcode[0] == amd64.LeaOpcode && (prefix == nil || prefix[0] != evex)
}

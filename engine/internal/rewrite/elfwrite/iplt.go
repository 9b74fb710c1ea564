package elfwrite

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// A static program has no dynamic section. So glibc's start-up code finds the relocations that choose its string
// functions by two symbols, and their table is all that lies between the notes and the code or data. It can make way for
// program headers if that code is its only reader. The address of its end is also that of the next section, whose users must keep it.

// iplt is that table, with the two fields through which glibc knows its bounds.
type iplt struct {
	section *elffile.Section
	// Each field is a whole number in the start-up code, or a GOT slot that only it reads.
	fields [2]index.Ref
	moves  *addrmap.Map
}

// findIPLT returns the table if it can move, and otherwise nil.
func (im *Image) findIPLT(moves *addrmap.Map) *iplt {
	// Instrumenting may put jumps of its own anywhere in an old body.
	if im.file.IsPIC() || im.file.Base != 0 || len(im.file.Dynamic) > 0 || moves.Instrumented {
		return nil
	}
	starts, ends, readers := im.symbolsNamed("__rela_iplt_start"), im.symbolsNamed("__rela_iplt_end"), im.symbolsNamed("__libc_start_main")
	if len(starts) != 1 || len(ends) != 1 || len(readers) != 1 {
		return nil
	}
	s, reader := im.file.SectionAt(im.file.Address(starts[0].Value)), im.index.EntryAt(im.file.Address(readers[0].Value))
	if s == nil || !s.Is(elf.SHT_RELA) || !isReadOnly(s) || s.Addr != starts[0].Value || s.Addr+s.Size != ends[0].Value ||
		reader == index.None || im.index.Funcs[reader].Has(index.Unpatchable) || im.hasSymbolIn(s, "__rela_iplt_start", "__rela_iplt_end") {
		return nil
	}
	t := &iplt{section: s, moves: moves}
	for i, bound := range []vaddr.In{s.Start(), s.End()} {
		fields := im.fieldsFor(reader, bound)
		if len(fields) != 1 || fields[0].Field.IsBits() || slices.ContainsFunc(moves.Overwrites, func(o addrmap.Overwrite) bool {
			return vaddr.Sized(o.Addr, uint32(len(o.Bytes))).Has(fields[0].Site)
		}) {
			return nil
		}
		t.fields[i] = fields[0]
	}
	leadsIn := func(ref index.Ref) bool {
		return ref.Target == s.Start() || s.Range().Has(ref.Target) && ref.Use != index.Guess
	}
	isOthers := func(ref index.Ref) bool { return leadsIn(ref) && im.index.RangeAt(ref.Site) != reader }
	if im.countRefs(leadsIn) > 1 || slices.ContainsFunc(im.index.Derived, isOthers) || !im.index.KnowsPointers() && im.holdsElsewhere(t.fields[0]) {
		return nil
	}
	return t
}

// holdsElsewhere reports whether the address in a field also occurs where the index records no guesses: in data, and in the code of a Go program.
func (im *Image) holdsElsewhere(field index.Ref) bool {
	value := binary.LittleEndian.AppendUint32(nil, uint32(field.Target))
	isGo := slices.ContainsFunc(im.index.Funcs, func(f index.Func) bool { return f.Has(index.HasPCTables) })
	for _, s := range im.file.Loaded {
		for at := 0; (isGo || !s.IsCode()) && !isUnwindTable(s); at++ {
			skipped := bytes.Index(s.Data[at:], value)
			if skipped < 0 {
				break
			}
			at += skipped
			if site := vaddr.Add(s.Start(), uint32(at)); site != field.Site && (s.IsCode() || site%4 == 0) {
				return true
			}
		}
	}
	return false
}

// fieldsFor returns the fields from which a function takes an address: its own operands, and GOT slots that nothing else uses.
func (im *Image) fieldsFor(reader index.FuncID, addr vaddr.In) (fields []index.Ref) {
	for _, ref := range im.index.RefsOf(reader) {
		if ref.Target == addr && !ref.Use.IsBranch() {
			fields = append(fields, ref)
		} else if home := im.file.SectionAt(ref.Target); ref.Use == index.Read && home != nil && home.Name == ".got" {
			i := slices.IndexFunc(im.index.Pointers, func(slot index.Ref) bool { return slot.Site == ref.Target && slot.Target == addr })
			if i >= 0 && im.countRefs(func(other index.Ref) bool { return other.Target == ref.Target }) > 1 {
				return nil
			} else if i >= 0 {
				fields = append(fields, im.index.Pointers[i])
			}
		}
	}
	return fields
}

// countRefs returns how many references from code and data match.
func (im *Image) countRefs(matches func(index.Ref) bool) (count int) {
	for _, list := range [][]index.Ref{im.index.Refs, im.index.Pointers} {
		for _, ref := range list {
			if matches(ref) {
				count++
			}
		}
	}
	return count
}

func (t *iplt) is(s *elffile.Section) bool { return t != nil && t.section == s }

// followIPLT makes the fields, and their copies in the new code, lead to the table's new place. All addresses are below 2 GiB.
func (im *Image) followIPLT() {
	t := im.iplt
	for _, field := range t.fields {
		value := binary.LittleEndian.Uint32(im.file.At(field.Site)) + uint32(im.Of(t.section).Addr-t.section.Addr)
		home := im.file.SectionAt(field.Site)
		binary.LittleEndian.PutUint32(im.Edit(home)[field.Site-home.Start():], value)
		for _, fragment := range t.moves.Fragments {
			for _, p := range fragment.Pieces {
				if p.Kind != addrmap.Copy || !vaddr.Sized(p.Old, p.OldSize).Has(field.Site) {
					continue
				}
				site, copied := vaddr.At(p.New, vaddr.OffsetFrom(p.Old, field.Site)), value
				if field.Field.IsRelative() {
					copied -= vaddr.Distance(vaddr.Unmoved(field.Site), site)
				}
				im.patchNewCode(site, copied)
			}
		}
	}
}

// patchNewCode has a field of the new code set to a value, once that code is made.
func (im *Image) patchNewCode(site vaddr.Out, value uint32) {
	s := im.added[slices.IndexFunc(im.added, func(s *Section) bool { return s.Runs != nil && vaddr.Sized(s.Start(), uint32(s.Size)).Has(site) })]
	runs, at := s.Runs, vaddr.Distance(s.Start(), site)
	for at >= runs[0].Size {
		runs, at = runs[1:], at-runs[0].Size
	}
	fill := runs[0].Fill
	runs[0].Fill = func(out []byte) {
		fill(out)
		binary.LittleEndian.PutUint32(out[at:], value)
	}
}

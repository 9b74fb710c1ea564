package elffile

import (
	"debug/elf"
	"iter"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// Section types that debug/elf lacks.
const (
	SectionRELR        elf.SectionType = 19
	SectionCREL        elf.SectionType = 0x40000014
	SectionAndroidRELA elf.SectionType = 0x60000002
	SectionAndroidRELR elf.SectionType = 0x6fffff00
)

// RelocationSize is the size of a RELA entry, and AddendOffset the place of its addend.
const RelocationSize, AddendOffset = 24, 16

// Relocation is a RELA entry.
type Relocation struct {
	// Addr is a virtual address.
	Addr   uint64
	Type   uint32
	Symbol uint32
	Addend int64
}

// IsStaticRelocations reports whether the section holds what --emit-relocs keeps.
func (s *Section) IsStaticRelocations() bool {
	return !s.Has(elf.SHF_ALLOC) && (s.Is(elf.SHT_RELA) || s.Is(SectionCREL))
}

// Relocations returns the entries of a RELA or CREL section.
func (s *Section) Relocations() ([]Relocation, error) {
	if !s.Is(SectionCREL) {
		return flat.Records[Relocation](s.Data), nil
	}
	list, ok := decodeCREL(s.Data)
	if !ok {
		return nil, Damaged("bad relocations in %q", s.Name)
	}
	return list, nil
}

// decodeCREL reads compact relocations: a header, then each entry as its differences from the one before.
// The low bits of an entry's first byte say which of the symbol, the type and the addend differ.
func decodeCREL(data []byte) ([]Relocation, bool) {
	in := wire.Reader{Data: data}
	header := in.ULEB()
	count, hasAddends, shift, flagBits := header>>3, header&4 != 0, header&3, 2
	if count > uint64(len(data)) {
		return nil, false
	}
	if hasAddends {
		flagBits = 3
	}
	list := make([]Relocation, count)
	var r Relocation
	for i := range list {
		// The address's difference and the flags are one ULEB, which may not fit in 64 bits. So its first byte is read by itself.
		first := in.Byte()
		delta := uint64(first&0x7f) >> flagBits
		if first >= 0x80 {
			delta += in.ULEB() << (7 - flagBits)
		}
		r.Addr += delta << shift
		if first&1 != 0 {
			r.Symbol += uint32(in.SLEB())
		}
		if first&2 != 0 {
			r.Type += uint32(in.SLEB())
		}
		if first&4 != 0 && hasAddends {
			r.Addend += in.SLEB()
		}
		list[i] = r
	}
	return list, in.Err == nil
}

// PackedAddresses yields the virtual addresses that a RELR section relocates. An even word is an address.
// An odd one is a bitmap of the 63 pointers that follow those covered so far.
func (s *Section) PackedAddresses() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		var next uint64
		for _, word := range flat.Records[uint64](s.Data) {
			if word&1 == 0 {
				next = word + 8
				if !yield(word) {
					return
				}
				continue
			}
			for bit := uint64(1); bit < 64; bit++ {
				if word>>bit&1 != 0 && !yield(next+(bit-1)*8) {
					return
				}
			}
			next += 63 * 8
		}
	}
}

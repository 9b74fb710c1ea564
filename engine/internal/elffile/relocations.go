package elffile

import (
	"debug/elf"
	"encoding/binary"
	"iter"

	"github.com/postlink/postlink/engine/internal/base/flat"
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
func decodeCREL(data []byte) ([]Relocation, bool) {
	header, n := binary.Uvarint(data)
	if n <= 0 || header>>3 > uint64(len(data)) {
		return nil, false
	}
	data = data[n:]
	hasAddends, shift, flagBits := header&4 != 0, header&3, 2
	if hasAddends {
		flagBits = 3
	}
	ok := true
	signed := func() (value int64) {
		for i, b := range data[:min(len(data), binary.MaxVarintLen64)] {
			value |= int64(b&0x7f) << (7 * i)
			if b < 0x80 {
				data = data[i+1:]
				unused := max(0, 64-7*(i+1))
				return value << unused >> unused
			}
		}
		ok = false
		return 0
	}
	list := make([]Relocation, header>>3)
	var r Relocation
	for i := range list {
		if len(data) == 0 {
			return nil, false
		}
		// The first byte is apart, since the delta with its flags may not fit in 64 bits.
		first := data[0]
		data = data[1:]
		delta := uint64(first&0x7f) >> flagBits
		if first >= 0x80 {
			high, n := binary.Uvarint(data)
			if n <= 0 {
				return nil, false
			}
			data, delta = data[n:], delta+high<<(7-flagBits)
		}
		r.Addr += delta << shift
		if first&1 != 0 {
			r.Symbol += uint32(signed())
		}
		if first&2 != 0 {
			r.Type += uint32(signed())
		}
		if first&4 != 0 && hasAddends {
			r.Addend += signed()
		}
		list[i] = r
	}
	return list, ok
}

// PackedAddresses yields the addresses that a RELR section relocates.
func (s *Section) PackedAddresses() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		var next uint64
		for _, word := range flat.Records[uint64](s.Data) {
			if word&1 == 0 {
				if next = word + 8; !yield(word) {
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

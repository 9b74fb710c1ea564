package unwind

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// lsdaShape is the sizes that an LSDA's header states.
type lsdaShape struct {
	sites        uint32
	siteEncoding encoding
}

// padOffset returns how far the site's landing pad lies after the fragment's start, or 0 if it has none.
func (p *Placed) padOffset(site CallSite) uint32 {
	if site.Pad == 0 {
		return 0
	}
	return p.Pad(site.Pad) - p.Start
}

func (p *Placed) measureLSDA() (lsdaShape, error) {
	compact, wide, backwards := lsdaShape{siteEncoding: uleb128}, lsdaShape{siteEncoding: sdata4}, false
	for _, site := range p.Description.sites {
		pad := p.padOffset(site)
		if site.Pad != 0 && pad == 0 {
			return compact, fmt.Errorf("the landing pad from %#x has offset 0, which stands for none", site.Pad)
		}
		backwards = backwards || int32(pad) < 0
		compact.sites += uint32(ulebSize(site.Start) + ulebSize(site.End-site.Start) + ulebSize(pad) + ulebSize(site.action))
		wide.sites += uint32(3*4 + ulebSize(site.action))
	}
	// A pad in an earlier fragment needs a signed offset, and compiler-rt's personality routine can't read sleb128.
	if backwards {
		return wide, nil
	}
	return compact, nil
}

// typeDistance is how far the end of the type table lies behind the field that says so.
func (s lsdaShape) typeDistance(h *handlers) uint32 {
	return uint32(1+ulebSize(s.sites)+len(h.actions)+4*len(h.types)) + s.sites
}

func (s lsdaShape) size(h *handlers) int {
	const size = 2
	if h == nil {
		return size + 1 + ulebSize(s.sites) + int(s.sites)
	}
	distance := s.typeDistance(h)
	return size + ulebSize(distance) + int(distance) + len(h.specs)
}

// appendLSDA appends the fragment's LSDA, to dst that starts at addr. It states no
// base for the pads (LPStart), as compilers hardly ever do: LLVM's libunwind
// prints a warning for one, and compiler-rt's personality routine for C ignores it.
func (p *Placed) appendLSDA(dst []byte, addr uint32, shape lsdaShape) []byte {
	dst = append(dst, byte(omit))
	h := p.Description.handlers
	if h != nil {
		dst = appendULEB(append(dst, byte(near|h.indirect)), uint64(shape.typeDistance(h)))
	} else {
		dst = append(dst, byte(omit))
	}
	dst = appendULEB(append(dst, byte(shape.siteEncoding)), uint64(shape.sites))
	for _, site := range p.Description.sites {
		for _, field := range [...]uint32{site.Start, site.End - site.Start, p.padOffset(site)} {
			if shape.siteEncoding == sdata4 {
				dst = binary.LittleEndian.AppendUint32(dst, field)
			} else {
				dst = appendULEB(dst, uint64(field))
			}
		}
		dst = appendULEB(dst, uint64(site.action))
	}
	if h == nil {
		return dst
	}
	dst = append(dst, h.actions...)
	for _, target := range slices.Backward(h.types) {
		dst = appendPointer(dst, addr, near, target)
	}
	return append(dst, h.specs...)
}

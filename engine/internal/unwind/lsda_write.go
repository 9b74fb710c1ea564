package unwind

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// lsdaShape is the size and the encoding of an LSDA's call-site table, which its header states.
type lsdaShape struct {
	sites        uint32 // in bytes
	siteEncoding encoding
}

// padOffset returns how far the site's landing pad lies after the fragment's start, or 0 if it has none.
func (p *Placed) padOffset(site fragmentSite) uint32 {
	if site.pad == 0 {
		return 0
	}
	return vaddr.Distance(p.Start, p.Pad(site.pad))
}

// measureLSDA chooses the encoding of the fragment's call sites.
func (p *Placed) measureLSDA(base vaddr.Base) (lsdaShape, error) {
	compact, wide, backwards := lsdaShape{siteEncoding: uleb128}, lsdaShape{siteEncoding: sdata4}, false
	for _, site := range p.Description.sites {
		pad := p.padOffset(site)
		if site.pad != 0 && pad == 0 {
			return compact, fmt.Errorf("the landing pad from %#x has offset 0, which stands for none", vaddr.Virtual(base, site.pad))
		}
		backwards = backwards || int32(pad) < 0
		compact.sites += uint32(ulebSize(uint32(site.start)) + ulebSize(vaddr.Distance(site.start, site.end)) + ulebSize(pad) + ulebSize(site.action))
		wide.sites += uint32(3*4 + ulebSize(site.action))
	}
	// A pad in an earlier fragment needs a signed offset, and compiler-rt's personality routine can't read sleb128.
	if backwards {
		return wide, nil
	}
	return compact, nil
}

// typeDistance returns the header field that locates the type table: the distance from that field's end to the table's end.
func (s lsdaShape) typeDistance(h *handlers) uint32 {
	return uint32(1+ulebSize(s.sites)+len(h.actions)+4*len(h.types)) + s.sites
}

func (s lsdaShape) size(h *handlers) int {
	const size = 2 // the encodings of the pads' base and of the types
	if h == nil {
		return size + 1 + ulebSize(s.sites) + int(s.sites)
	}
	distance := s.typeDistance(h)
	return size + ulebSize(distance) + int(distance) + len(h.specs)
}

// appendLSDA appends the fragment's LSDA. dst starts at addr.
//
// Landing pads count from the fragment's start. The format allows another base (LPStart), but compilers
// hardly ever use that: LLVM's libunwind prints a warning for it, and compiler-rt's personality routine for C ignores it.
func (p *Placed) appendLSDA(dst []byte, addr vaddr.Out, shape lsdaShape) []byte {
	dst = append(dst, byte(omit))
	h := p.Description.handlers
	if h != nil {
		dst = wire.AppendULEB(append(dst, byte(pcrel4|h.indirect)), uint64(shape.typeDistance(h)))
	} else {
		dst = append(dst, byte(omit))
	}
	dst = wire.AppendULEB(append(dst, byte(shape.siteEncoding)), uint64(shape.sites))
	for _, site := range p.Description.sites {
		for _, field := range [...]uint32{uint32(site.start), vaddr.Distance(site.start, site.end), p.padOffset(site)} {
			if shape.siteEncoding == sdata4 {
				dst = binary.LittleEndian.AppendUint32(dst, field)
			} else {
				dst = wire.AppendULEB(dst, uint64(field))
			}
		}
		dst = wire.AppendULEB(dst, uint64(site.action))
	}
	if h == nil {
		return dst
	}
	dst = append(dst, h.actions...)
	for _, target := range slices.Backward(h.types) {
		dst = appendPointer(dst, addr, vaddr.Unmoved(target))
	}
	return append(dst, h.specs...)
}

package unwind

import (
	"fmt"
	"slices"
)

// lsdaShape is the sizes that an LSDA's header states.
type lsdaShape struct {
	sites   uint32
	hasPads bool
}

func (p *Placed) padOffset(site CallSite) uint32 {
	if site.Pad == 0 {
		return 0
	}
	return p.Pad(site.Pad) - p.PadBase
}

func (p *Placed) measureLSDA() (lsdaShape, error) {
	var shape lsdaShape
	for _, site := range p.Description.sites {
		pad := p.padOffset(site)
		if site.Pad != 0 && (int32(pad) <= 0 || p.PadBase == 0) {
			return shape, fmt.Errorf("the landing pad from %#x is not above its base %#x", site.Pad, p.PadBase)
		}
		shape.hasPads = shape.hasPads || site.Pad != 0
		shape.sites += uint32(ulebSize(site.Start) + ulebSize(site.End-site.Start) + ulebSize(pad) + ulebSize(site.action))
	}
	return shape, nil
}

// typeDistance is how far the end of the type table lies behind the field that says so.
func (s lsdaShape) typeDistance(h *handlers) uint32 {
	return uint32(1+ulebSize(s.sites)+len(h.actions)+4*len(h.types)) + s.sites
}

func (s lsdaShape) size(h *handlers) int {
	size := 2
	if s.hasPads {
		size += 4
	}
	if h == nil {
		return size + 1 + ulebSize(s.sites) + int(s.sites)
	}
	distance := s.typeDistance(h)
	return size + ulebSize(distance) + int(distance) + len(h.specs)
}

// appendLSDA appends the fragment's LSDA, to dst that starts at addr. Call
// sites count from the FDE's start but pads from an explicit base, so that a
// pad can lie in another fragment, or at the very start of one.
func (p *Placed) appendLSDA(dst []byte, addr uint32, shape lsdaShape) []byte {
	if shape.hasPads {
		dst = appendPointer(append(dst, byte(near)), addr, near, p.PadBase)
	} else {
		dst = append(dst, byte(omit))
	}
	h := p.Description.handlers
	if h != nil {
		dst = appendULEB(append(dst, byte(near|h.indirect)), uint64(shape.typeDistance(h)))
	} else {
		dst = append(dst, byte(omit))
	}
	dst = appendULEB(append(dst, byte(uleb128)), uint64(shape.sites))
	for _, site := range p.Description.sites {
		for _, field := range [...]uint32{site.Start, site.End - site.Start, p.padOffset(site), site.action} {
			dst = appendULEB(dst, uint64(field))
		}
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

package dwarf

import (
	"fmt"
	"slices"
)

// attribute is a value of an entry, with what is to become of it.
type attribute struct {
	spec
	// value is a number, or the length of the block that ends raw.
	value uint64
	// raw is the encoded value. It is nil once value has been set.
	raw  []byte
	size int
	// base, if set, is added to the value when the sections are laid out.
	base    *uint64
	dropped bool
	// grown says that the value needs more bytes than it had.
	grown bool
}

// set changes a number, and reports whether its form can hold it.
func (a *attribute) set(value uint64) bool {
	switch {
	case a.width == widthLEB && a.form != formSdata:
		a.grown = a.grown || ulebSize(value) > a.size
		a.size = max(a.size, ulebSize(value))
	case a.width <= 0 || value>>(8*uint(a.width)) != 0:
		return false
	}
	a.value, a.raw = value, nil
	return true
}

// setOffset makes the attribute point to offset in what will be added to a section at base.
func (a *attribute) setOffset(offset int, base *uint64) {
	a.value, a.raw, a.base = uint64(offset), nil, base
}

// entry is a debugging information entry. It never changes its place or size,
// so that all references to it, and the accelerator tables, stay right.
type entry struct {
	*abbrev
	at, end    int
	attributes []attribute
	// reshaped says that the attributes no longer match the abbreviation.
	reshaped bool
}

// read reads the values of the entry whose code starts at the position at.
func (d *entry) read(r *reader, at int, a *abbrev, enc encoding) error {
	d.abbrev, d.at, d.reshaped = a, at, false
	d.attributes = slices.Grow(d.attributes[:0], len(a.specs))[:len(a.specs)]
	for i := range a.specs {
		start := r.pos
		value, err := r.value(&a.specs[i])
		if err != nil {
			return err
		}
		out := &d.attributes[i]
		out.spec, out.value, out.raw, out.size = a.specs[i], value, r.data[start:r.pos], r.pos-start
		out.base, out.dropped, out.grown = nil, false, false
	}
	d.end = r.pos
	return r.err()
}

func (r *reader) value(s *spec) (uint64, error) {
	var length uint64
	switch {
	case s.form == formImplicitConst:
		return uint64(s.constant), nil
	case s.width >= 0:
		return r.fixed(int(s.width)), nil
	case s.width == widthLEB:
		return r.uleb(), nil
	case s.form == formString:
		r.cString()
	case s.form == formExprloc, s.form == formBlock:
		length = r.uleb()
	case s.form == formBlock1:
		length = r.fixed(1)
	case s.form == formBlock2:
		length = r.fixed(2)
	case s.form == formBlock4:
		length = r.fixed(4)
	case s.form == formData16:
		length = 16
	default:
		return 0, fmt.Errorf("the attribute form %#x", s.form)
	}
	return uint64(len(r.bytes(length))), nil
}

// skip steps over an entry's values.
func (r *reader) skip(a *abbrev) error {
	if a.size >= 0 {
		r.bytes(uint64(a.size))
		return nil
	}
	for i := range a.specs {
		if s := &a.specs[i]; s.width >= 0 {
			r.bytes(uint64(s.width))
		} else if _, err := r.value(s); err != nil {
			return err
		}
	}
	return nil
}

// find returns the attribute that has one of the names, or nil.
func (d *entry) find(names ...uint16) *attribute {
	for i := range d.attributes {
		if a := &d.attributes[i]; slices.Contains(names, a.name) && !a.dropped {
			return a
		}
	}
	return nil
}

// number returns the value of the attribute that has one of the names, or 0.
func (d *entry) number(names ...uint16) uint64 {
	if a := d.find(names...); a != nil {
		return a.value
	}
	return 0
}

func (d *entry) drop(a *attribute) { a.dropped, d.reshaped = true, true }

// maxFiller is the size of the longest DW_FORM_block1.
const maxFiller = 256

// store writes the entry over its old bytes, and reports whether it fits there.
func (e *editor) store(d *entry) bool {
	room, reshaped := d.end-d.at, d.reshaped
	for i := range d.attributes {
		if a := &d.attributes[i]; !a.dropped {
			room, reshaped = room-a.size, reshaped || a.grown
		}
	}
	out, filler := e.out[:d.at+max(room, 0)], 0
	if reshaped {
		e.shape = appendShape(e.shape[:0], d.abbrev, d.attributes, true)
		code := e.abbrevs.codeFor(d.abbrev, e.shape, room-maxFiller, room-1)
		if code == 0 {
			e.shape = appendShape(e.shape[:0], d.abbrev, d.attributes, false)
			code = e.abbrevs.codeFor(d.abbrev, e.shape, room, room)
		}
		if code == 0 {
			return false
		}
		out, filler = appendULEB(e.out[:d.at], code), room-ulebSize(code)
	}
	for i := range d.attributes {
		switch a := &d.attributes[i]; {
		case a.dropped:
		case a.raw != nil:
			out = append(out, a.raw...)
		case a.width == widthLEB:
			out = appendPaddedULEB(out, a.size, a.value)
		default:
			if a.base != nil {
				e.fixups = append(e.fixups, fixup{a.base, int32(len(out)), int32(a.size)})
			}
			out = appendFixed(out, a.size, a.value)
		}
	}
	if filler > 0 {
		clear(e.out[len(out):d.end])
		e.out[len(out)] = byte(filler - 1)
	}
	return true
}

package dwarf

import (
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// attribute is one value of an entry, while that is being edited.
type attribute struct {
	spec
	// value is the number, or for a block its length. The block is then the last bytes of raw.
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
		a.grown = a.grown || wire.ULEBSize(value) > a.size
		a.size = max(a.size, wire.ULEBSize(value))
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
func (d *entry) read(r *wire.Reader, at int, a *abbrev, enc encoding) error {
	d.abbrev, d.at, d.reshaped = a, at, false
	d.attributes = slices.Grow(d.attributes[:0], len(a.specs))[:len(a.specs)]
	for i := range a.specs {
		start := r.Pos
		value, err := readValue(r, &a.specs[i])
		if err != nil {
			return err
		}
		out := &d.attributes[i]
		out.spec, out.value, out.raw, out.size = a.specs[i], value, r.Data[start:r.Pos], r.Pos-start
		out.base, out.dropped, out.grown = nil, false, false
	}
	d.end = r.Pos
	return readError(r)
}

// readValue reads an attribute, and returns what goes into attribute.value.
func readValue(r *wire.Reader, s *spec) (uint64, error) {
	var length uint64
	switch {
	case s.form == formImplicitConst:
		return uint64(s.constant), nil
	case s.width >= 0:
		return r.Fixed(int(s.width)), nil
	case s.width == widthLEB:
		return r.ULEB(), nil
	case s.form == formString:
		r.CString()
	case s.form == formExprloc, s.form == formBlock:
		length = r.ULEB()
	case s.form == formBlock1:
		length = r.Fixed(1)
	case s.form == formBlock2:
		length = r.Fixed(2)
	case s.form == formBlock4:
		length = r.Fixed(4)
	case s.form == formData16:
		length = 16
	default:
		return 0, fmt.Errorf("the attribute form %#x", s.form)
	}
	return uint64(len(r.Bytes(length))), nil
}

// skipValues steps over an entry's values.
func skipValues(r *wire.Reader, a *abbrev) error {
	if a.size >= 0 {
		r.Bytes(uint64(a.size))
		return nil
	}
	for i := range a.specs {
		if s := &a.specs[i]; s.width >= 0 {
			r.Bytes(uint64(s.width))
		} else if _, err := readValue(r, s); err != nil {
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

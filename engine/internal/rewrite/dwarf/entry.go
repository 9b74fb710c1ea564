package dwarf

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// attribute is one value of an entry.
type attribute struct {
	spec
	// value is the number, or for a block its length. The block is then the last bytes of raw.
	value uint64
	// raw is the encoded value. It is nil once value has been set.
	raw []byte
	// base, if set, is added to the value when the sections are laid out.
	base *uint64
	// rewritten is the index of the expression that replaces the block, or 0.
	rewritten int32
	dropped   bool
}

func (a *attribute) block() []byte { return a.raw[len(a.raw)-int(a.value):] }

// setOffset makes the attribute point to an offset in the table that will lie at base.
func (a *attribute) setOffset(offset int, base *uint64) {
	a.value, a.raw, a.base = uint64(offset), nil, base
}

// entry is a debugging information entry.
type entry struct {
	code, tag  uint64
	at, end    int
	attributes []attribute

	hasChildren bool
	// reshaped says that the entry no longer matches its code.
	reshaped bool
}

// read reads the values of the entry whose code starts at the position at.
func (d *entry) read(r *wire.Reader, at int, a *abbrev, enc encoding) error {
	d.code, d.tag, d.hasChildren, d.at, d.reshaped = a.code, a.tag, a.hasChildren, at, false
	d.attributes = slices.Grow(d.attributes[:0], len(a.specs))[:len(a.specs)]
	data := r.Data
	for i := range a.specs {
		out, start := &d.attributes[i], r.Pos
		out.spec, out.base, out.rewritten, out.dropped = a.specs[i], nil, 0, false
		if out.width > 0 && start+8 <= len(data) {
			out.value = binary.LittleEndian.Uint64(data[start:]) & (math.MaxUint64 >> ((64 - 8*uint(out.width)) & 63))
			r.Pos += int(out.width)
		} else if out.width == widthLEB {
			out.value = r.ULEB()
		} else {
			if out.form == formIndirect {
				out.spec, d.reshaped = enc.spec(out.name, uint16(min(r.ULEB(), 0xffff))), true
				start = r.Pos
			}
			if err := out.read(r); err != nil {
				return err
			}
		}
		out.raw = data[start:r.Pos]
	}
	d.end = r.Pos
	return readError(r)
}

// read reads a value of any form.
func (a *attribute) read(r *wire.Reader) error {
	var length uint64
	switch {
	case a.width > 0:
		a.value = r.Fixed(int(a.width))
		return nil
	case a.width == 0:
		a.value = uint64(a.constant)
		return nil
	case a.width == widthLEB:
		a.value = r.ULEB()
		return nil
	case a.form == formString:
		r.CString()
	case a.form == formExprloc, a.form == formBlock:
		length = r.ULEB()
	case a.lengthSize() > 0:
		length = r.Fixed(a.lengthSize())
	case a.form == formData16:
		length = 16
	default:
		return fmt.Errorf("the attribute form %#x", a.form)
	}
	a.value = uint64(len(r.Bytes(length)))
	return nil
}

// lengthSize returns the size of a block's length, or 0 if that is a ULEB.
func (s *spec) lengthSize() int {
	switch s.form {
	case formBlock1:
		return 1
	case formBlock2:
		return 2
	case formBlock4:
		return 4
	}
	return 0
}

// skip steps over the values of an entry. It may use d to read them.
func (d *entry) skip(r *wire.Reader, a *abbrev, enc encoding) error {
	if a.strides == nil {
		return d.read(r, 0, a, enc)
	}
	for _, s := range a.strides {
		r.Bytes(uint64(s.skip))
		switch s.then {
		case thenLEB:
			r.ULEB()
		case thenBlock:
			r.Bytes(r.ULEB())
		case thenString:
			r.CString()
		}
	}
	return nil
}

// skipEntry steps over the values of an entry that has steps. It appends the positions of its references, each plus delta.
// isPlain says that its expressions need no change.
func skipEntry(r *wire.Reader, steps []step, references []int32, delta int32) (_ []int32, isPlain bool) {
	data, at, isPlain := r.Data, r.Pos, true
	for _, s := range steps {
		switch at += int(s.skip); s.then {
		case thenReference:
			references = append(references, int32(at)+delta)
			at += 4
		case thenLEB:
			for at < len(data) && data[at] >= 0x80 {
				at++
			}
			at++
		case thenBlock:
			r.Pos = min(at, len(data))
			isPlain = isPlainExpression(r.Bytes(r.ULEB())) && isPlain
			at = r.Pos
		case thenString:
			for at < len(data) && data[at] != 0 {
				at++
			}
			at++
		}
	}
	if r.Pos = at; at > len(data) {
		r.Fail(wire.ErrTruncated)
	}
	return references, isPlain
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

func (d *entry) dropAll(names ...uint16) {
	for i := range d.attributes {
		if slices.Contains(names, d.attributes[i].name) {
			d.drop(&d.attributes[i])
		}
	}
}

func (d *entry) add(a attribute) { d.attributes, d.reshaped = append(d.attributes, a), true }

// replace gives an attribute another name or form.
func (d *entry) replace(a *attribute, with attribute) { *a, d.reshaped = with, true }

// setNumber changes a constant that is not signed.
func (d *entry) setNumber(a *attribute, value uint64, enc encoding) {
	if a.value, a.raw = value, nil; a.width <= 0 && a.form != formUdata {
		a.spec, d.reshaped = enc.spec(a.name, formUdata), true
	}
}

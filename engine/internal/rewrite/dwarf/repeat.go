package dwarf

import (
	"errors"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// repeat writes the entry at r once more, with its children. edit updates each entry, and reports whether it is wanted.
func (e *editor) repeat(r *wire.Reader, depth int, edit func(*entry) (bool, error)) (written bool, err error) {
	const maxDepth = 10000
	at := r.Pos
	a := e.abbrevs.find(r.ULEB())
	if a == nil {
		return false, errNoAbbrev
	} else if depth > maxDepth {
		return false, errors.New("entries that are nested too deeply")
	}
	if depth == len(e.nested) {
		e.nested = append(e.nested, &entry{})
	}
	d := e.nested[depth]
	if err = d.read(r, at, a, e.encoding); err == nil {
		written, err = edit(d)
	}
	if err != nil {
		return false, err
	} else if !written {
		return false, e.skipChildren(r, a)
	}
	d.dropAll(atSibling)
	info := &e.out.info
	before, references := *info, len(e.references)
	if e.write(d); !a.hasChildren {
		return true, nil
	}
	hasChildren := false
	for r.More() && r.Data[r.Pos] != 0 {
		written, err := e.repeat(r, depth+1, edit)
		if err != nil {
			return false, err
		}
		hasChildren = hasChildren || written
	}
	if r.Byte(); hasChildren {
		e.endChildren()
	} else {
		info.data, info.fixups, e.references = info.data[:len(before.data)], info.fixups[:len(before.fixups)], e.references[:references]
		d.hasChildren, d.reshaped = false, true
		e.write(d)
	}
	return true, readError(r)
}

// skipChildren steps over the children of the entry that r has just passed.
func (e *editor) skipChildren(r *wire.Reader, parent *abbrev) error {
	if !parent.hasChildren {
		return nil
	}
	return e.abbrevs.skipChildren(r, e.encoding)
}

func (t *abbrevTable) skipChildren(r *wire.Reader, enc encoding) error {
	var d entry
	for depth := 1; depth > 0 && r.More(); {
		code := r.ULEB()
		if code == 0 {
			depth--
			continue
		}
		a := t.find(code)
		if a == nil {
			return errNoAbbrev
		}
		if err := d.skip(r, a, enc); err != nil {
			return err
		}
		if a.hasChildren {
			depth++
		}
	}
	return readError(r)
}

package dwarf

import (
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

var errNoAbbrev = errors.New("an entry without an abbreviation")

// abbrev is an abbreviation: the tag and the attributes of the entries that start with its code.
type abbrev struct {
	code, tag   uint64
	hasChildren bool
	specs       []spec
	// steps lead quickly over an entry, and strides do so without stopping at references. Both are nil if it has a rare form.
	steps, strides []step
	// startsWithList says that its first attribute, the index of a location list, is the only reason for needsEditing.
	startsWithList bool
	// needsEditing says that an entry may have to change in more than its 4-byte references and its expressions.
	needsEditing bool
	// encoded is the declaration in its section.
	encoded []byte
}

// step is a number of bytes to skip, and what comes after them.
type step struct {
	skip int32
	then stepKind
}

type stepKind uint8

const (
	thenEnd stepKind = iota
	thenReference
	thenLEB
	thenString
	thenBlock
)

// readAbbrev reads a declaration, whose code is 0 at the table's end. It appends the specs to pool.
func readAbbrev(r *wire.Reader, pool []spec, enc encoding) (abbrev, []spec) {
	start := r.Pos
	a := abbrev{code: r.ULEB()}
	if a.code == 0 {
		return a, pool
	}
	a.tag, a.hasChildren = r.ULEB(), r.Byte() != 0
	first := len(pool)
	for {
		name, form := r.ULEB(), r.ULEB()
		if name == 0 && form == 0 {
			break
		}
		s := enc.spec(uint16(min(name, 0xffff)), uint16(min(form, 0xffff)))
		if form == formImplicitConst {
			s.constant = r.SLEB()
		}
		pool = append(pool, s)
	}
	a.specs, a.encoded = pool[first:], r.Data[start:r.Pos]
	return a, pool
}

// planSteps sets the abbreviation's steps, if it can have any. It appends them to pool.
func (a *abbrev) planSteps(pool []step) []step {
	first, skip := len(pool), int32(0)
	for i, s := range a.specs {
		if s.role != isConstant && s.form != formRef4 && s.form != formExprloc {
			a.needsEditing, a.startsWithList = true, i == 0 && s.form == formLoclistx && s.role == isLocationList
		} else if s.form == formExprloc || s.name == atGNULocationView {
			a.startsWithList = false
		}
		var then stepKind
		switch {
		case s.form == formRef4:
			then = thenReference
		case s.width >= 0:
			skip += int32(s.width)
			continue
		case s.width == widthLEB:
			then = thenLEB
		case s.form == formString:
			then = thenString
		case s.form == formExprloc:
			then = thenBlock
		default:
			a.needsEditing, a.startsWithList = true, false
			return pool[:first]
		}
		pool, skip = append(pool, step{skip, then}), 0
	}
	pool = append(pool, step{skip, thenEnd})
	a.steps, first, skip = pool[first:], len(pool), 0
	for _, s := range a.steps {
		if skip += s.skip; s.then == thenReference {
			skip += 4
		} else if s.then != thenEnd || skip > 0 {
			pool, skip = append(pool, step{skip, s.then}), 0
		}
	}
	a.strides = pool[first:]
	return pool
}

// abbrevTable is the abbreviations of some units, with those that are added for them.
type abbrevTable struct {
	// old is the table without its last byte.
	old  []byte
	list []abbrev
	// Compilers number abbreviations 1, 2, 3, so a code is usually at list[code-1]. sparse has the index of any other.
	sparse map[uint64]int
	specs  []spec
	steps  []step

	// added is the new declarations, and next the first unused code.
	added []byte
	next  uint64
	// codes finds a declaration by its shape, which is all of it but the code. It is filled when it is first needed.
	codes map[string]uint64
	shape []byte
}

func (t *abbrevTable) read(section []byte, u *unit) error {
	r := wire.At(section, u.abbrevOffset)
	*t = abbrevTable{list: t.list[:0], specs: t.specs[:0], steps: t.steps[:0], sparse: map[uint64]int{}, next: 1}
	for start := r.Pos; ; {
		var a abbrev
		t.old = section[start:r.Pos]
		if a, t.specs = readAbbrev(&r, t.specs, u.encoding); a.code == 0 {
			return readError(&r)
		}
		t.steps = a.planSteps(t.steps)
		t.list, t.next = append(t.list, a), max(t.next, a.code+1)
		if a.code != uint64(len(t.list)) {
			t.sparse[a.code] = len(t.list) - 1
		}
	}
}

func (t *abbrevTable) find(code uint64) *abbrev {
	if code-1 < uint64(len(t.list)) && t.list[code-1].code == code {
		return &t.list[code-1]
	}
	if i, ok := t.sparse[code]; ok {
		return &t.list[i]
	}
	return nil
}

// codeFor returns a code that declares an entry as it now is.
func (t *abbrevTable) codeFor(d *entry) uint64 {
	if t.codes == nil {
		t.codes = make(map[string]uint64, len(t.list))
		for i := range t.list {
			r := wire.Reader{Data: t.list[i].encoded}
			code := r.ULEB()
			t.codes[string(r.Rest())] = code
		}
	}
	shape := append(wire.AppendULEB(t.shape[:0], d.tag), 0)
	if d.hasChildren {
		shape[len(shape)-1] = 1
	}
	for i := range d.attributes {
		if a := &d.attributes[i]; !a.dropped {
			shape = wire.AppendULEB(wire.AppendULEB(shape, uint64(a.name)), uint64(a.form))
			if a.form == formImplicitConst {
				shape = wire.AppendSLEB(shape, a.constant)
			}
		}
	}
	t.shape = append(shape, 0, 0)
	code, ok := t.codes[string(t.shape)]
	if !ok {
		code, t.next = t.next, t.next+1
		t.codes[string(t.shape)], t.added = code, append(wire.AppendULEB(t.added, code), t.shape...)
	}
	return code
}

// encode returns the new table: the old declarations, then the added ones.
func (t *abbrevTable) encode() []byte { return slices.Concat(t.old, t.added, []byte{0}) }

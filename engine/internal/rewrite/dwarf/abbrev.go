package dwarf

import (
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

var errNoAbbrev = errors.New("an entry without an abbreviation")

// spec is an abbreviation's declaration of one attribute.
type spec struct {
	name, form uint16
	// width is the size of the value, or one of the constants below.
	width int8
	// constant is the value itself, for DW_FORM_implicit_const.
	constant int64
}

const (
	widthLEB   = -1
	widthOther = -2
)

func (enc encoding) spec(name, form uint16) spec {
	s := spec{name: name, form: form, width: widthOther}
	switch form {
	case formFlagPresent, formImplicitConst:
		s.width = 0
	case formData1, formFlag, formRef1:
		s.width = 1
	case formData2, formRef2:
		s.width = 2
	case formData4, formRef4, formRefSup4:
		s.width = 4
	case formAddr, formData8, formRef8, formRefSig8, formRefSup8:
		s.width = 8
	case formStrx1, formStrx1 + 1, formStrx1 + 2, formStrx4, formAddrx1, formAddrx1 + 1, formAddrx1 + 2, formAddrx4:
		s.width = int8(form-formStrx1)%4 + 1
	case formStrp, formSecOffset, formStrpSup, formLineStrp, formGNURefAlt, formGNUStrpAlt, formRefAddr:
		s.width = int8(enc.offsetSize)
		if form == formRefAddr && enc.version == 2 {
			s.width = addressSize
		}
	case formSdata, formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx, formGNUAddrIndex, formGNUStrIndex:
		s.width = widthLEB
	}
	return s
}

// offsetSpec declares an attribute that points into another section.
func (enc encoding) offsetSpec(name uint16) spec {
	switch {
	case enc.version >= 4:
		return enc.spec(name, formSecOffset)
	case enc.offsetSize == 4:
		return enc.spec(name, formData4)
	}
	return enc.spec(name, formData8)
}

func (s *spec) isIndexedAddress() bool {
	return s.form == formAddrx || s.form == formGNUAddrIndex || s.form >= formAddrx1 && s.form <= formAddrx4
}

func (s *spec) isIndexedString() bool {
	return s.form == formStrx || s.form >= formStrx1 && s.form <= formStrx4
}

func (s *spec) isAddress() bool { return s.form == formAddr || s.isIndexedAddress() }

func (s *spec) namesLocation() bool {
	switch s.name {
	case atLocation, atStringLength, atReturnAddr, atMemberLocation, atFrameBase, atSegment, atStaticLink, atUseLocation, atVtableLocation:
		return true
	}
	return false
}

func (s *spec) isLocationList(enc encoding) bool {
	return s.form == formLoclistx || s.namesLocation() && (s.form == formSecOffset || enc.version < 4 && (s.form == formData4 || s.form == formData8))
}

func (s *spec) isExpression() bool {
	switch s.form {
	case formBlock, formBlock1, formBlock2, formBlock4:
		// Before DWARF 4, only the name tells an expression from other bytes.
		return s.namesLocation() || s.name == atLowerBound || s.name == atUpperBound || s.name == atCount ||
			s.name >= atGNUCallValue && s.name <= atGNUCallTargetClobbered
	}
	return s.form == formExprloc
}

// abbrev is an abbreviation: the tag and the attributes of the entries that start with its code.
type abbrev struct {
	code, tag uint64
	children  byte
	specs     []spec
	// hasAddresses says that an attribute may hold an address, or point to a list that does.
	hasAddresses bool
	// size is that of the entry's values, or negative if it varies.
	size int
	// start and end are the declaration's offsets in its section.
	start, end int
}

// readAbbrev reads a declaration, whose code is 0 at the table's end. It appends the specs to pool.
func readAbbrev(r *wire.Reader, pool []spec, enc encoding) (abbrev, []spec) {
	a := abbrev{start: r.Pos}
	if a.code = r.ULEB(); a.code == 0 {
		return a, pool
	}
	a.tag, a.children = r.ULEB(), r.Byte()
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
		if s.width < 0 {
			a.size = -1
		} else if a.size >= 0 {
			a.size += int(s.width)
		}
		a.hasAddresses = a.hasAddresses || s.isAddress() || s.isExpression() || s.isLocationList(enc) || s.name == atRanges || s.name == atStartScope
		pool = append(pool, s)
	}
	a.specs, a.end = pool[first:], r.Pos
	return a, pool
}

// appendShape appends the shape that an edited entry needs. A shape is an encoded abbreviation without its code.
func appendShape(dst []byte, a *abbrev, attributes []attribute, filler bool) []byte {
	dst = append(wire.AppendULEB(dst, a.tag), a.children)
	for i := range attributes {
		if s := &attributes[i]; !s.dropped {
			dst = wire.AppendULEB(wire.AppendULEB(dst, uint64(s.name)), uint64(s.form))
			if s.form == formImplicitConst {
				dst = wire.AppendSLEB(dst, s.constant)
			}
		}
	}
	if filler {
		dst = append(wire.AppendULEB(dst, atFiller), formBlock1)
	}
	return append(dst, 0, 0)
}

// abbrevTable is a unit's abbreviations, with those that are added for it.
type abbrevTable struct {
	section    []byte
	start, end int
	list       []abbrev
	pool       []spec
	// Compilers number abbreviations 1, 2, 3, so a code is usually at list[code-1]. sparse has the index of any other.
	sparse map[uint64]int

	// root is the root entry's declaration, and rootShape what replaces it.
	root      *abbrev
	rootShape []byte
	// added is the new declarations, codes finds them by shape, and next is the first unused code.
	added []byte
	codes map[string]uint64
	next  uint64
}

func (t *abbrevTable) read(section []byte, u *unit) error {
	r := wire.At(section, u.abbrevOffset)
	*t = abbrevTable{section: section, start: r.Pos, list: t.list[:0], pool: t.pool[:0], sparse: map[uint64]int{}, codes: map[string]uint64{}}
	for {
		var a abbrev
		a, t.pool = readAbbrev(&r, t.pool, u.encoding)
		if a.code == 0 {
			t.end = a.start
			return readError(&r)
		}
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

// codeFor returns a code that declares the shape and takes from minSize to maxSize bytes, or 0 if there is none.
// A code can't be padded to a size, because LLVM assumes the shortest encoding.
func (t *abbrevTable) codeFor(old *abbrev, shape []byte, minSize, maxSize int) uint64 {
	fits := func(code uint64) bool { return minSize <= wire.ULEBSize(code) && wire.ULEBSize(code) <= maxSize }
	// No other entry uses the root's abbreviation, so that one can be changed.
	if old == t.root && fits(old.code) {
		t.rootShape = slices.Clone(shape)
		return old.code
	}
	if code, ok := t.codes[string(shape)]; ok && fits(code) {
		return code
	}
	if !fits(t.next) {
		return 0
	}
	t.codes[string(shape)], t.added = t.next, append(wire.AppendULEB(t.added, t.next), shape...)
	t.next++
	return t.next - 1
}

func (t *abbrevTable) changed() bool { return t.rootShape != nil || t.added != nil }

// appendTo appends the unit's new table: the old declarations, then the added ones.
func (t *abbrevTable) appendTo(dst []byte) []byte {
	from := t.start
	if t.rootShape != nil {
		dst = append(wire.AppendULEB(append(dst, t.section[from:t.root.start]...), t.root.code), t.rootShape...)
		from = t.root.end
	}
	return append(append(append(dst, t.section[from:t.end]...), t.added...), 0)
}

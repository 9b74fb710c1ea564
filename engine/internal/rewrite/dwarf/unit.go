package dwarf

import (
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// encoding is what the sizes of a unit's values depend on.
type encoding struct{ version, offsetSize int }

// unit is one unit of .debug_info. Its positions count from its first byte.
type unit struct {
	encoding
	data   []byte
	offset uint64 // in the section
	kind   byte
	// id is the header's DWO ID or type signature. The fields that end in At are positions in data.
	id           uint64
	abbrevOffset uint64
	abbrevAt     int
	idAt, rootAt int
}

// maxUnitSize leaves a unit room to grow while its positions fit in an int32.
const maxUnitSize = 1 << 30

// readUnits reads the headers of a section. Before DWARF 5 they don't say what they are, so kind does.
func readUnits(section []byte, kind byte) (units []unit, err error) {
	for r := (wire.Reader{Data: section}); r.More(); {
		start := r.Pos
		_, offsetSize := readRecord(&r)
		u := unit{data: section[start:r.Pos:r.Pos], offset: uint64(start), kind: kind, encoding: encoding{offsetSize: offsetSize}}
		if err = readError(&r); err == nil {
			err = u.readHeader()
		}
		if err != nil {
			return nil, fmt.Errorf("the unit at %#x has %w", start, err)
		}
		units = append(units, u)
	}
	return units, nil
}

func (u *unit) readHeader() error {
	r := wire.At(u.data, uint64(lengthSize(u.offsetSize)))
	if u.version = int(r.Fixed(2)); u.version < 2 || u.version > 5 {
		return fmt.Errorf("DWARF version %d", u.version)
	}
	var pointerSize byte
	if u.version == 5 {
		u.kind, pointerSize = r.Byte(), r.Byte()
	}
	u.abbrevAt = r.Pos
	u.abbrevOffset = r.Fixed(u.offsetSize)
	if u.version < 5 {
		pointerSize = r.Byte()
	}
	if u.kind != unitCompile && u.kind != unitPartial {
		u.idAt = r.Pos
		u.id = r.Fixed(8)
	}
	if u.isType() {
		r.Fixed(u.offsetSize)
	}
	u.rootAt = r.Pos
	switch {
	case r.Err != nil:
		return errCutShort
	case u.kind < unitCompile || u.kind > unitSplitType:
		return fmt.Errorf("the unknown type %#x", u.kind)
	case pointerSize != addressSize:
		return fmt.Errorf("addresses of %d bytes", pointerSize)
	case len(u.data) > maxUnitSize:
		return errors.New("more than 1 GiB")
	}
	return nil
}

func (u *unit) isType() bool { return u.kind == unitType || u.kind == unitSplitType }

// readRoot reads the unit's own entry, and no more abbreviations than that takes.
func (u *unit) readRoot(abbrevSection []byte) (root entry, err error) {
	r := wire.At(u.data, uint64(u.rootAt))
	code := r.ULEB()
	if code == 0 {
		return root, nil
	}
	var a abbrev
	for table := wire.At(abbrevSection, u.abbrevOffset); a.code != code; {
		if a, _ = readAbbrev(&table, a.specs[:0], u.encoding); a.code == 0 || table.Err != nil {
			return root, errNoAbbrev
		}
	}
	return root, root.read(&r, u.rootAt, &a, u.encoding)
}

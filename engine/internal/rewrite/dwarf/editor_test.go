package dwarf

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// narrowUnit makes a unit with a type at an offset, and after it a variable that refers to the type in a form and in an
// expression. A function before the type will grow, since its code is no longer one range.
func narrowUnit(typeAt int, form uint16) (info, abbrevs []byte) {
	const tagBase = 0x24
	abbrevs = []byte{
		1, tagCompileUnit, 1, atName, formString, 0, 0,
		2, tagSubprogram, 0, atLowPC, formAddr, atHighPC, formIndirect, 0, 0,
		3, tagBase, 0, atByteSize, formData1, 0, 0,
		4, tagVariable, 0, atType, byte(form), atLocation, formExprloc, 0, 0,
		0,
	}
	function := append(binary.LittleEndian.AppendUint64([]byte{2}, oldCode), formData1, 48)
	info = []byte{0, 0, 0, 0, 4, 0, 0, 0, 0, 0, addressSize, 1}
	info = append(append(info, strings.Repeat("x", typeAt-len(info)-1-len(function))...), 0)
	info = append(append(info, function...), 3, 4, 4)
	if form == formRefUdata {
		info = wire.AppendULEB(info, uint64(typeAt))
	} else {
		info = wire.AppendFixed(info, int(encoding{4, 4}.spec(atType, form).width), uint64(typeAt))
	}
	code := narrowExpression(wire.AppendULEB(nil, uint64(typeAt)))
	info = append(append(append(info, byte(len(code))), code...), 0)
	setLength(info, 4)
	return info, abbrevs
}

// narrowExpression has a type in an entry value, which one jump passes forwards and another backwards.
func narrowExpression(typeOffset []byte) []byte {
	size := byte(len(typeOffset))
	return slices.Concat([]byte{opBranch, 4 + size, 0, opEntryValue, 2 + size, opRegvalType, 17}, typeOffset, []byte{opSkip, 0x100 - 10 - size, 0xff})
}

func TestReferencesWidenWhenTheirEntriesMove(t *testing.T) {
	for _, c := range []struct {
		typeAt int
		form   uint16
	}{{0x7f, formRefUdata}, {0x3fff, formRefUdata}, {0xff, formRef1}, {0xffff, formRef2}, {0x7f, formRef8}} {
		u, _ := swapped(0)
		u.info.data, u.abbrev.data = narrowUnit(c.typeAt, c.form)
		if _, err := u.updateUnits(t.Context()); err != nil {
			t.Fatal(err)
		}
		if checkEntries(t, u) != 1 {
			t.Fatalf("%x: the function has no range list", c)
		}
		moved := u.newOffset(uint64(c.typeAt))
		want := append(narrowExpression(wire.AppendULEB(nil, moved)), 0)
		if got := u.info.content(); moved <= uint64(c.typeAt) || !bytes.HasSuffix(got, want) {
			t.Errorf("%x: the type is at %#x, and the unit ends in %x, want %x", c, moved, got[len(got)-len(want):], want)
		}
	}
}

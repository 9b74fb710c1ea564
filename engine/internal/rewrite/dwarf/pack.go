package dwarf

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// Pack writes the package of .dwo files. It is for builds whose own tool can't: GNU dwp leaves out every unit of DWARF 5.
func Pack(ctx context.Context, out io.Writer, paths []string) error {
	c := collector{offsets: map[string]uint64{}}
	for _, path := range paths {
		if err := ctx.Err(); err != nil {
			return err
		}
		sections, err := readSplitSections(path)
		if err != nil {
			return err
		}
		if err := c.add(sections); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	// Only the package of the rewritten binary reaches a debugger, and that one names the binary's machine.
	return c.write(out, elf.EM_NONE)
}

// collector gathers the units of .dwo files in a package.
type collector struct {
	dwp
	// offsets finds a string among the package's.
	offsets map[string]uint64
}

func (c *collector) add(sections map[string][]byte) error {
	_, dwo, err := parseSplitFile(sections)
	if err != nil || dwo.parts[splitInfo] == nil {
		return err
	}
	units, err := readUnits(sections[splitInfo.name()], unitCompile)
	if err != nil {
		return err
	}
	types, err := readUnits(sections[splitTypes.name()], unitType)
	if err != nil {
		return err
	}
	dwo.isGNU = units[0].version < 5
	if len(c.units) > 0 && c.units[0].isGNU != dwo.isGNU {
		return errors.New("one package can't hold both DWARF 4 and 5; compile all files with the same -gdwarf-N")
	}
	if dwo.parts[splitStrOffsets], err = c.mergeStrings(dwo.parts[splitStrOffsets], sections[splitStrings], units[0].encoding); err != nil {
		return inSection(splitStrOffsets.name(), err)
	}
	c.units = append(c.units, dwo)

	kind := splitInfo
	if dwo.isGNU {
		kind = splitTypes
	}
	for _, u := range slices.Concat(units, types) {
		if u.isType() {
			s := splitUnit{id: u.id, isType: true, isGNU: dwo.isGNU}
			for _, shared := range []splitKind{splitAbbrev, splitLine, splitStrOffsets} {
				s.parts[shared] = dwo.parts[shared]
			}
			s.parts[kind] = u.data
			c.units = append(c.units, s)
		}
	}
	return nil
}

// mergeStrings adds a file's strings to the package's, and returns its table of offsets with the new ones.
func (c *collector) mergeStrings(table, texts []byte, enc encoding) ([]byte, error) {
	r := wire.Reader{Data: table}
	var merged []byte
	if enc.version == 5 && r.More() {
		const versionAndPadding = 4
		merged = append(merged, r.Bytes(uint64(lengthSize(enc.offsetSize)+versionAndPadding))...)
	}
	for r.Err == nil && r.More() {
		at := wire.At(texts, r.Fixed(enc.offsetSize))
		text := at.CString()
		if at.Err != nil {
			return nil, errors.New("an offset of no string")
		}
		offset, ok := c.offsets[string(text)]
		if !ok {
			offset = uint64(len(c.strings))
			c.offsets[string(text)] = offset
			c.strings = append(append(c.strings, text...), 0)
		}
		if offset > math.MaxUint32 && enc.offsetSize == 4 {
			return nil, errors.New("no room for offsets in the package's 4 GiB of strings")
		}
		merged = wire.AppendFixed(merged, enc.offsetSize, offset)
	}
	return merged, readError(&r)
}

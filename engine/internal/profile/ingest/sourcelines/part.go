package sourcelines

import (
	"debug/dwarf"
	"debug/elf"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/internal/paths"
)

// sections holds uncompressed debug sections by name.
type sections map[string][]byte

// readSections copies out the sections that tell of lines and scopes. With the suffix ".dwo" it takes those of split
// units, and drops the suffix. GCC gives each type unit a section of its own, so those of one name are joined.
func readSections(data []byte, suffix string) (sections, error) {
	file, err := elf.NewFile(elffile.Mended(data))
	if err != nil {
		return nil, errors.New("is no sound ELF file")
	}
	found := sections{}
	for _, s := range file.Sections {
		name, hasSuffix := strings.CutSuffix(strings.Replace(s.Name, ".zdebug_", ".debug_", 1), suffix)
		isNeeded := slices.Contains([]string{"info", "abbrev", "line", "line_str", "str", "str_offsets", "addr", "ranges", "rnglists"}, strings.TrimPrefix(name, ".debug_"))
		if name != unitIndex && (!hasSuffix || !isNeeded) {
			continue
		}
		content, err := s.Data()
		if err != nil {
			return nil, fmt.Errorf("has a damaged %s", s.Name)
		}
		if found[name] != nil {
			content = append(found[name], content...)
		}
		found[name] = content
	}
	return found, nil
}

// part is DWARF whose entries refer to each other by offset: that of the binary, of one split unit, or of dwz's file.
type part struct {
	sections sections
	// data is nil if there are only strings.
	data    *dwarf.Data
	origins map[dwarf.Offset]origin
	// shared is what dwz has moved out of this part, or nil.
	shared *part
}

func newPart(s sections) (p *part, err error) {
	p = &part{sections: s, origins: map[dwarf.Offset]origin{}}
	if len(s[".debug_info"]) == 0 {
		return p, nil
	}
	p.data, err = dwarf.New(readableAbbrevs(s[".debug_abbrev"]), nil, nil, s[".debug_info"], s[".debug_line"], nil, s[".debug_ranges"], s[".debug_str"])
	for _, name := range []string{".debug_addr", ".debug_line_str", ".debug_str_offsets", ".debug_rnglists"} {
		if err == nil {
			err = p.data.AddSection(name, s[name])
		}
	}
	return p, err
}

func parsePart(data []byte) (*part, error) {
	s, err := readSections(data, "")
	if err != nil {
		return nil, err
	}
	return newPart(s)
}

// openBinary reads the DWARF of the binary or its debug file, and that of dwz's file if it names one.
func (r *reader) openBinary() (err error) {
	b := r.binary
	holder, data := b.Path, b.File.Data
	if b.File.HasSeparateDWARF() {
		holder, data = b.DebugFile.Path, b.DebugFile.Data
	}
	if r.main, err = parsePart(data); err != nil {
		return err
	}
	if r.main.data == nil {
		return errors.New("it has no units")
	}
	link := b.File.SharedLink()
	if link.Path == "" {
		return nil
	}
	path := link.Path
	if target, _ := paths.Follow(holder); !filepath.IsAbs(path) {
		path = paths.Join(paths.Folder(target), path)
	}
	m, err := r.job.Map(path)
	if err != nil {
		return err
	}
	if r.main.shared, err = parsePart(m.Data); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

const (
	formData2, formData4, formData1, formUdata = 0x05, 0x06, 0x0b, 0x0f
	formStrx, formAddrx, formImplicitConst     = 0x1a, 0x1b, 0x21
	formStrx1, formStrx2, formStrx4            = 0x25, 0x26, 0x28
	formGNUAddrIndex, formGNUStrIndex          = 0x1f01, 0x1f02
)

// readableAbbrevs returns a copy of the abbreviations in which the forms that debug/dwarf fails on are replaced by others of the same size.
//
// It does not know the forms of GNU's split DWARF, which DWARF 5 took over under other numbers. And it looks up a root's
// indexed strings before it has read where their table is, which in 64-bit DWARF is an error. So those become plain numbers.
func readableAbbrevs(abbrevs []byte) []byte {
	standard := map[uint64]byte{formGNUAddrIndex: formAddrx, formGNUStrIndex: formStrx}
	inRoot := map[uint64]byte{formStrx: formUdata, formStrx1: formData1, formStrx2: formData2, formStrx4: formData4}
	r := wire.Reader{Data: slices.Clone(abbrevs)}
	for r.More() {
		if code := r.ULEB(); code == 0 {
			continue
		}
		tag := dwarf.Tag(r.ULEB())
		isRoot := tag == dwarf.TagCompileUnit || tag == dwarf.TagSkeletonUnit || tag == dwarf.TagPartialUnit || tag == dwarf.TagTypeUnit
		for r.Byte(); r.More(); {
			name, at := r.ULEB(), r.Pos
			form := r.ULEB()
			if name == 0 && form == 0 {
				break
			}
			switch {
			case form == formImplicitConst:
				r.SLEB()
			case standard[form] != 0 && r.Pos-at == 2:
				r.Data[at], r.Data[at+1] = standard[form]|0x80, 0
			case inRoot[form] != 0 && isRoot && r.Pos-at == 1:
				r.Data[at] = inRoot[form]
			}
		}
	}
	return r.Data
}

// rootText is text for a unit's root entry, whose indexed strings readableAbbrevs has turned into numbers.
func (p *part) rootText(root *dwarf.Entry, name dwarf.Attr) string {
	field := root.AttrField(name)
	if field == nil || field.Class != dwarf.ClassConstant {
		return p.text(root, name)
	}
	offsets, base, size := p.sections[".debug_str_offsets"], number(root, dwarf.AttrStrOffsetsBase), uint64(4)
	const longHeaderSize = 16
	header := wire.At(offsets, base-longHeaderSize)
	if base == 0 {
		// A split unit's table has lost its header, and is as wide as the unit.
		header = wire.At(p.sections[".debug_info"], 0)
	}
	if header.U32() == dwarf64Mark {
		size = 8
	}
	slot := wire.At(offsets, base+size*number(root, name))
	return p.stringAt(slot.Fixed(int(size)))
}

// dwarf64Mark starts a table of 64-bit DWARF.
const dwarf64Mark = 0xffffffff

// number returns the value of an attribute that is a constant or an offset, or 0.
func number(entry *dwarf.Entry, name dwarf.Attr) uint64 {
	value, _ := entry.Val(name).(int64)
	return uint64(value)
}

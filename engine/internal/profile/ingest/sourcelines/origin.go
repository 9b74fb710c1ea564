package sourcelines

import (
	"cmp"
	"debug/dwarf"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// attrOldLinkageName is DW_AT_MIPS_linkage_name, which compilers write before DWARF 4.
const attrOldLinkageName dwarf.Attr = 0x2007

// origin is a function's name and first line. An entry for an inlined call or a method's body has those in the entry that it refers to.
type origin struct {
	name, linkageName string
	firstLine         int64
}

func (p *part) originOf(entry *dwarf.Entry, depth int) origin {
	const maxDepth = 4
	var inherited origin
	if field := cmp.Or(entry.AttrField(dwarf.AttrAbstractOrigin), entry.AttrField(dwarf.AttrSpecification)); field != nil && depth < maxDepth {
		if offset, isOwn := field.Val.(dwarf.Offset); isOwn {
			inherited = p.originAt(offset, depth+1)
		} else if offset, ok := sharedOffset(field); ok && p.shared != nil {
			inherited = p.shared.originAt(dwarf.Offset(offset), depth+1)
		}
	}
	line, _ := entry.Val(dwarf.AttrDeclLine).(int64)
	return origin{
		name:        cmp.Or(p.text(entry, dwarf.AttrName), inherited.name),
		linkageName: cmp.Or(p.text(entry, dwarf.AttrLinkageName), p.text(entry, attrOldLinkageName), inherited.linkageName),
		firstLine:   cmp.Or(line, inherited.firstLine),
	}
}

func (p *part) originAt(offset dwarf.Offset, depth int) origin {
	found, ok := p.origins[offset]
	if !ok && p.data != nil {
		entries := p.data.Reader()
		entries.Seek(offset)
		if entry, _ := entries.Next(); entry != nil {
			found = p.originOf(entry, depth)
		}
		p.origins[offset] = found
	}
	return found
}

// text returns the value of an attribute that is a string, or "".
func (p *part) text(entry *dwarf.Entry, name dwarf.Attr) string {
	field := entry.AttrField(name)
	if field == nil {
		return ""
	}
	if offset, ok := sharedOffset(field); ok && p.shared != nil {
		return p.shared.stringAt(offset)
	}
	text, _ := field.Val.(string)
	return text
}

func (p *part) stringAt(offset uint64) string {
	r := wire.At(p.sections[".debug_str"], offset)
	return string(r.CString())
}

// sharedOffset returns the offset in dwz's file that a name or a reference stands for. debug/dwarf gives each such form another type.
func sharedOffset(field *dwarf.Field) (offset uint64, ok bool) {
	switch value := field.Val.(type) {
	case int64:
		return uint64(value), true
	case uint32:
		return uint64(value), true
	case uint64:
		return value, true
	}
	return 0, false
}

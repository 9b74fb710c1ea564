package globals

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// A relocation for a static variable names only its section, with an offset. And a compiler folds constants
// into addresses: for per_year[y-1970] it uses the address 1970 elements before the array. So an offset that
// leads into one variable may belong to another, and nothing in the linked file says to which. A section
// with such an address is called ambiguous, and all its statics stay.

// noteOffset handles a reference whose relocation names only this section, and reports whether it is ambiguous.
func (s *section) noteOffset(ref *index.Ref) bool {
	reach := func(addr vaddr.In) {
		if s.has(addr) {
			s.slots[s.slotAt(addr)].bySection = true
		}
	}
	reach(ref.Target)
	// A PC-relative load or store adds no index to its address, so it means exactly the bytes there.
	if ref.Field.IsRelative() && (ref.Use == index.Read || ref.Use == index.Write) {
		if o := s.objectAt(ref.Target); o != nil {
			o.accessedBySection = true
		}
		return false
	}
	// The address may also be the end of the object before it.
	reach(ref.Target - 1)
	s.ambiguous = true
	return true
}

// pinAnchored keeps in place what code may reach by an offset from an address that it takes in a section. Where
// addresses take two instructions, compilers reach many variables from one, globals too, and name none of them.
func (p *planner) pinAnchored(s *section, anchor vaddr.In) {
	if reach := vaddr.In(p.index.Arch.AnchorReach); reach > 0 {
		s.pinRange(anchor-min(anchor, reach), anchor+reach, anchored)
	}
}

// pinStatics keeps in place all that an ambiguous address points into or may belong to.
func (p *planner) pinStatics() {
	aliased := p.hasLocalAliases()
	for _, s := range p.chosen {
		for i := 0; s.ambiguous && i < len(s.slots); i++ {
			// What looks like padding may be zeros with no symbol, which reordering in place would overwrite.
			stays := s.inPlace && s.rangeOf(i).Size() > 0
			if i%2 == 1 {
				o := &s.objects[i/2]
				stays = !o.named || aliased && !o.hidden
			}
			if stays || s.slots[i].bySection {
				s.pinSlot(i, maybeStatic)
			}
		}
	}
}

// hasLocalAliases reports whether some global variable is accessed through its section, as a static is. LLVM may do
// that for any global of default visibility, in the file that defines it. Those must then be treated as statics.
func (p *planner) hasLocalAliases() bool {
	for _, s := range p.chosen {
		for i := range s.objects {
			if o := &s.objects[i]; o.accessedBySection && elf.ST_BIND(p.index.File.Symbols.List[o.name.Symbol].Info) == elf.STB_GLOBAL {
				return true
			}
		}
	}
	return false
}

package globals

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/program/index"
)

// An assembler gives the address of a static as an offset in its section, and a compiler folds constants into
// addresses. So the base of per_year[y-1970] has the same bytes and relocation as the address of whatever
// lies 1970 elements before that array. Nor does a linked file say which object file a global function or
// variable came from. Such an address may therefore belong to any static of the section.

// noteOffset handles a reference whose relocation names only this section.
func (s *section) noteOffset(ref *index.Ref) {
	reach := func(addr uint32) {
		if s.holds(addr) {
			s.slots[s.slotAt(addr)].bySection = true
		}
	}
	reach(ref.Target)
	// No register is added to a RIP-relative operand, so a load or store through one means the very bytes at its address.
	if ref.Field.IsRelative() && (ref.Use == index.Read || ref.Use == index.Write) {
		if o := s.objectAt(ref.Target); o != nil {
			o.accessedBySection = true
		}
		return
	}
	// It may also be the end of what lies before it.
	reach(ref.Target - 1)
	s.ambiguous = true
}

// pinStatics keeps in place all that an ambiguous address points into or may belong to.
func (l *Layout) pinStatics() {
	aliased := l.hasLocalAliases()
	for _, s := range l.sections {
		for i := 0; s.ambiguous && i < len(s.slots); i++ {
			// What looks like padding may be zeros with no symbol, which a permutation would overwrite.
			stays := s.inPlace && s.spanOf(i).size() > 0
			if i%2 == 1 {
				o := &s.objects[i/2]
				stays = !o.named || aliased && !o.hidden
			}
			if stays || s.slots[i].bySection {
				s.pinSlot(i, static)
			}
		}
	}
}

// hasLocalAliases reports whether some global is seen to be accessed as a static is. LLVM may do that
// to any global of default visibility, in the file that defines it, so its name then proves nothing.
func (l *Layout) hasLocalAliases() bool {
	for _, s := range l.sections {
		for i := range s.objects {
			if o := &s.objects[i]; o.accessedBySection && elf.ST_BIND(l.index.File.Symbols.List[o.name.Symbol].Info) == elf.STB_GLOBAL {
				return true
			}
		}
	}
	return false
}

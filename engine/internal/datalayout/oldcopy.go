package datalayout

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/flat"
	"github.com/postlink/postlink/engine/internal/index"
)

// Read-only data that goes to a new section is only copied. An indexed load that is left as it is
// reads the same values, whichever object it belongs to, and makes no pointer that could be compared.

// keepsOldCopy reports whether the section's old content stays valid.
func (l *Layout) keepsOldCopy(s *section) bool {
	if s.inPlace || s.isWritable() {
		return false
	}
	for _, table := range l.index.File.Loaded {
		if !table.Is(elf.SHT_RELA) {
			continue
		}
		// The loader would relocate only the new copy.
		for _, r := range flat.Records[elffile.Relocation](table.Data) {
			if r.Addr-s.Addr < s.Size {
				return false
			}
		}
	}
	return true
}

func isIndexedLoad(ref *index.Ref) bool { return ref.Use == index.Read && ref.Encoding != index.Rel32 }

func (r *reference) canUseOldCopy() bool {
	return r.section.copied && r.owner == nil && isIndexedLoad(r.Ref)
}

// settleLoads lets each load follow if all that it may belong to can move, and else leaves it on the old copy.
// All else must have been tied and pinned.
func (l *Layout) settleLoads(loads []reference) {
	for _, s := range l.sections {
		s.pinRoots()
	}
	for _, r := range loads {
		s, o := r.section, r.section.objectAt(r.Target)
		follows := o != nil && o.start == r.Target && !s.isPinned(s.slotAt(r.Target))
		if follows {
			r.eachCandidate(func(slot int) { follows = follows && !s.isPinned(slot) })
		}
		if follows {
			r.tie()
		} else if s.holds(r.Target) {
			l.oldLoads[r.Target] = true
		}
	}
}

func (l *Layout) readsOldCopy(ref *index.Ref) bool {
	return isIndexedLoad(ref) && l.oldLoads[ref.Target]
}

// Resolve returns the new target of a reference to data. The layout must have been placed.
func (l *Layout) Resolve(ref *index.Ref) uint32 {
	return l.addressOf(use{ref.Target, l.readsOldCopy(ref)})
}

// use is an address as the program uses it.
type use struct {
	addr    uint32
	oldCopy bool
}

func (l *Layout) addressOf(u use) uint32 {
	if u.oldCopy {
		return u.addr
	}
	return uint32(l.moves.Address(uint64(u.addr)))
}

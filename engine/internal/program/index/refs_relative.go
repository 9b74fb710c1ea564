package index

import (
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// guessRelativeWords handles the words with PC-relative relocations that are in no jump table. The relocation does not
// say what the program adds such a word to: the word's own address, or the start of a table such as a relative vtable.
// So every function that it could lead to is pinned.
func (b *builder) guessRelativeWords() {
	const vtableHeader = 16
	slices.Sort(b.relativeWords)
	words := b.outsideJumpTables(b.relativeWords)
	bases := b.findBases(words, vtableHeader)
	var pinned []vaddr.InRange
	runStart, previous := vaddr.In(0), vaddr.In(0)
	for _, site := range words {
		data := b.File.At(site)
		if len(data) < 4 {
			continue
		}
		offset := vaddr.In(binary.LittleEndian.Uint32(data))
		if site-previous > vtableHeader {
			runStart = site
		}
		previous = site
		b.Pointers = append(b.Pointers, Ref{Site: site, Target: site + offset, Func: None, Use: Guess, Fixed: true})
		if low, high := runStart-vtableHeader+offset, site+offset; low <= high {
			pinned = append(pinned, vaddr.Between(low, high+1))
		} else {
			pinned = append(pinned, vaddr.Between(0, high+1))
		}
		for len(bases) > 1 && bases[1] <= site {
			bases = bases[1:]
		}
		base := site
		if len(bases) > 0 && bases[0] <= site && bases[0]+vtableHeader >= runStart {
			base = bases[0]
		}
		b.keepEither(site+offset, base+offset, b.File.SectionAt(site))
	}
	for _, span := range vaddr.Merge(pinned) {
		for id := range b.rangesIn(span) {
			if span.Has(b.Funcs[id].Addr) {
				b.mark(id, AddressPinned|AddressTaken)
			}
		}
	}
	b.sortPointers()
}

// findBases returns the possible starts of tables, in order: the addresses that code takes at one of the words, or at
// most so many bytes before one.
func (b *builder) findBases(words []vaddr.In, before vaddr.In) []vaddr.In {
	if len(words) == 0 {
		return nil
	}
	return b.targetsWhere(func(ref *Ref) bool {
		data := b.pastGOT(ref)
		if data.Target+before < words[0] || data.Target > words[len(words)-1] || data.Use != Address {
			return false
		}
		next, _ := slices.BinarySearch(words, data.Target)
		return words[next]-data.Target <= before
	})
}

// keepEither keeps the functions that a relative word leads into, counted from itself or from its table.
func (b *builder) keepEither(fromSelf, fromTable vaddr.In, section *elffile.Section) {
	if section == nil || section.Name == kcfiTraps {
		return
	}
	if b.EntryAt(fromSelf) != None || b.EntryAt(fromTable) != None && !isCustomSection(section) {
		return // a table of functions
	}
	if owner := b.Owner(b.RangeAt(fromTable)); owner != None && b.Funcs[owner].Has(JumpsIndirectly) && b.Funcs[owner].Immovable != Movable && !isCustomSection(section) {
		return // a jump table that was not proved
	}
	b.keepInPlace(b.RangeAt(fromSelf), InUnknownTable)
	if b.EntryAt(fromTable) == None {
		b.keepInPlace(b.RangeAt(fromTable), InUnknownTable)
	}
}

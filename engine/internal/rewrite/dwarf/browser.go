package dwarf

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// browser reads an old unit's entries in any order, to describe inlined copies of its functions. Any worker may use it.
type browser struct {
	*source
	updater  *updater
	abbrevs  abbrevTable
	language uint64
	// parents are the entries that have children, in order.
	parents []parent
	// functions finds the entry of a function that is inlined, by its address.
	functions map[vaddr.In]int

	// files is nil for a unit without lines. The sequences are those that hold inlined code.
	files     *fileTable
	rows      []oldRow
	sequences []sequence
}

// parent is an entry with all that it holds. outer is the index of its own parent, or -1.
type parent struct{ start, end, outer int32 }

// found is an entry of some unit.
type found struct {
	entry
	in *browser
}

func (u *updater) newBrowser(m *member) (*browser, error) {
	b := &browser{source: cmp.Or(m.indexed(), &m.source), updater: u, functions: map[vaddr.In]int{}}
	err := b.abbrevs.read(b.abbrevSection, b.unit)
	if err == nil {
		err = b.scan()
	}
	if root := b.entryAt(uint64(b.rootAt)); root != nil {
		b.language = root.number(atLanguage)
	}
	if offset, ok := m.lineOffset(); ok && err == nil {
		err = b.readLines(offset)
	}
	if err != nil {
		return nil, fmt.Errorf("an inlined call, and %w", m.named(err))
	}
	return b, nil
}

func (b *browser) scan() (err error) {
	var d entry
	var items []item
	open := int32(-1)
	r := wire.At(b.data, uint64(b.rootAt))
	for r.More() && err == nil {
		at := r.Pos
		code := r.ULEB()
		if code == 0 {
			if open >= 0 {
				b.parents[open].end, open = int32(r.Pos), b.parents[open].outer
			}
			continue
		}
		a := b.abbrevs.find(code)
		if a == nil {
			return errNoAbbrev
		}
		if a.hasChildren {
			b.parents = append(b.parents, parent{int32(at), int32(len(b.data)), open})
			open = int32(len(b.parents) - 1)
		}
		if a.tag != tagSubprogram || !a.needsEditing {
			err = d.skip(&r, a, b.encoding)
		} else if err = d.read(&r, at, a, b.encoding); err == nil {
			items, _, err = b.codeOf(&d, items[:0], b.updater.moves.imageBase)
			for _, it := range items {
				if _, known := b.functions[it.code.Start]; !known && isLive(it.code) && it.code.Size() > 0 {
					b.functions[it.code.Start] = at
				}
			}
		}
	}
	return cmp.Or(err, readError(&r))
}

func (b *browser) readLines(offset uint64) error {
	section, copied := b.updater.line.data, b.member.copied
	r := wire.At(section, offset)
	header, program, err := readLineHeader(&r, b.updater.moves.imageBase)
	if err != nil {
		return err
	}
	if b.files, err = readFiles(section[offset:program.Pos], b.member); err != nil {
		return err
	}
	for len(copied) > 0 && program.More() {
		s := sequence{first: len(b.rows)}
		if b.rows, s.InRange, err = header.readSequence(&program, b.rows); err != nil {
			return err
		}
		if s.last = len(b.rows); s.Start < s.End && len(overlapping(copied, s.InRange)) > 0 {
			b.sequences = append(b.sequences, s)
		} else {
			b.rows = b.rows[:s.first]
		}
	}
	slices.SortStableFunc(b.sequences, func(a, b sequence) int { return cmp.Compare(a.Start, b.Start) })
	return nil
}

// entryAt returns nil if there is no entry at the offset.
func (b *browser) entryAt(at uint64) *found {
	r := wire.At(b.data, at)
	f := &found{in: b}
	if a := b.abbrevs.find(r.ULEB()); a == nil || at < uint64(b.rootAt) || f.read(&r, int(at), a, b.encoding) != nil {
		return nil
	}
	return f
}

// function returns the entry of the function at an address, or nil.
func (b *browser) function(addr vaddr.In) *found {
	return b.entryAt(uint64(b.functions[addr]))
}

// lastParentBefore returns the index of the last parent that starts before an offset, or -1.
func (b *browser) lastParentBefore(at int) int32 {
	return int32(sort.Search(len(b.parents), func(i int) bool { return int(b.parents[i].start) >= at })) - 1
}

// parent returns nil for the root.
func (f *found) parent() *found {
	i := f.in.lastParentBefore(f.at)
	for i >= 0 && int(f.in.parents[i].end) <= f.at {
		i = f.in.parents[i].outer
	}
	if i < 0 {
		return nil
	}
	return f.in.entryAt(uint64(f.in.parents[i].start))
}

// children returns the entries below f. Those of a parameter pack count as f's own.
func (f *found) children() (list []*found) {
	for at := f.end; f.hasChildren; {
		child := f.in.entryAt(uint64(at))
		if child == nil {
			break
		}
		if at = child.end; child.hasChildren {
			if i := f.in.lastParentBefore(child.at + 1); i >= 0 {
				at = max(at, int(f.in.parents[i].end))
			}
		}
		if child.tag == tagGNUParameterPack {
			list = append(list, child.children()...)
		} else {
			list = append(list, child)
		}
	}
	return list
}

// target returns the entry that an attribute of f names. That is nil if it lies in another file or a type unit.
func (f *found) target(a *attribute) *found {
	switch {
	case a == nil:
	case a.role == isReference || a.role == isInfoReference && f.in.isSplit():
		return f.in.entryAt(a.value)
	case a.role == isInfoReference:
		if m := f.in.updater.unitAround(a.value); m != nil && !m.isSkeleton() {
			// A unit that can't be read is reported when it is written.
			if b, err := m.browser(); err == nil {
				return b.entryAt(a.value - m.offset)
			}
		}
	}
	return nil
}

// lineage is an entry, followed by those from which it inherits attributes.
type lineage []*found

func (f *found) lineage() (list lineage) {
	const longest = 8
	for ; f != nil && len(list) < longest; f = f.target(f.find(atAbstractOrigin, atSpecification)) {
		list = append(list, f)
	}
	return list
}

// find returns the first attribute with one of the names, and its entry.
func (l lineage) find(names ...uint16) (*found, *attribute) {
	for _, f := range l {
		if a := f.find(names...); a != nil {
			return f, a
		}
	}
	return nil, nil
}

func (l lineage) text(names ...uint16) string {
	if f, a := l.find(names...); a != nil {
		return f.in.text(a)
	}
	return ""
}

// original leaves out the entries that are only instances of a later one.
func (l lineage) original() lineage {
	for len(l) > 1 && l[0].find(atAbstractOrigin) != nil {
		l = l[1:]
	}
	return l
}

package dwarf

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// browser reads an old unit's entries in any order, to describe inlined copies of its functions. Any worker may use it.
type browser struct {
	*source
	updater  *updater
	abbrevs  abbrevTable
	language uint64

	// The unit is scanned only as far as it is needed. lock guards the fields below it.
	lock    sync.Mutex
	scanner wire.Reader
	// parents are the entries that have children, in order. open is the index of the innermost one around the scanner.
	parents []parent
	open    int32
	// functions finds the entry of a function that is inlined, by its address.
	functions map[vaddr.In]int

	// ambiguous returns the variables at file scope that have a namesake elsewhere.
	ambiguous func() []lineage

	// files is nil for a unit without lines. rows returns the sequences that hold inlined code.
	files *fileTable
	rows  func() (oldRows, error)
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
	b.scanner, b.open = wire.At(b.data, uint64(b.rootAt)), -1
	if root := b.entryAt(uint64(b.rootAt)); root != nil {
		b.language = root.number(atLanguage)
	}
	b.ambiguous = sync.OnceValue(func() []lineage { return ambiguousVariables(b.entryAt(uint64(b.rootAt)), u.ambiguousNames(), 0) })
	if offset, ok := m.lineOffset(); ok && err == nil {
		err = b.readLines(offset)
	}
	if err != nil {
		return nil, fmt.Errorf("an inlined call, and %w", m.named(err))
	}
	return b, nil
}

// scan goes on up to an offset, or until it has found a function. It stops at
// anything that it can't read, which is reported when the unit is written.
func (b *browser) scan(end int, function vaddr.In) {
	var d entry
	var items []item
	for r := &b.scanner; r.Pos < end; {
		at := r.Pos
		code := r.ULEB()
		if code == 0 {
			if b.open >= 0 {
				b.parents[b.open].end, b.open = int32(r.Pos), b.parents[b.open].outer
			}
			continue
		}
		a := b.abbrevs.find(code)
		if a == nil {
			r.Fail(errNoAbbrev)
			return
		}
		if a.hasChildren {
			b.parents = append(b.parents, parent{int32(at), int32(len(b.data)), b.open})
			b.open = int32(len(b.parents) - 1)
		}
		if a.tag != tagSubprogram || !a.needsEditing || len(b.member.copied) == 0 {
			if err := d.skip(r, a, b.encoding); err != nil {
				r.Fail(err)
			}
			continue
		}
		if err := d.read(r, at, a, b.encoding); err != nil {
			r.Fail(err)
			return
		}
		items, _, _ = b.codeOf(&d, items[:0], b.updater.moves.imageBase)
		for _, it := range items {
			if start := it.code.Start; it.code.Size() > 0 && len(b.updater.moves.byCallee.of(vaddr.Sized(start, 1))) > 0 && b.functions[start] == 0 {
				b.functions[start] = at
			}
		}
		if b.functions[function] != 0 {
			return
		}
	}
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
	b.rows = sync.OnceValues(func() (o oldRows, err error) {
		for program.More() {
			s := sequence{first: len(o.rows)}
			if o.rows, s.InRange, err = header.readSequence(&program, o.rows); err != nil {
				return o, err
			}
			if s.last = len(o.rows); s.Start < s.End && len(overlapping(copied, s.InRange)) > 0 {
				o.sequences = append(o.sequences, s)
			} else {
				o.rows = o.rows[:s.first]
			}
		}
		slices.SortStableFunc(o.sequences, func(a, b sequence) int { return cmp.Compare(a.Start, b.Start) })
		return o, nil
	})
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
	b.lock.Lock()
	defer b.lock.Unlock()
	if b.functions[addr] == 0 {
		b.scan(len(b.data), addr)
	}
	return b.entryAt(uint64(b.functions[addr]))
}

// parent returns nil for the root.
func (f *found) parent() *found {
	b := f.in
	b.lock.Lock()
	defer b.lock.Unlock()
	b.scan(f.at, 0)
	i := int32(sort.Search(len(b.parents), func(i int) bool { return int(b.parents[i].start) >= f.at })) - 1
	for i >= 0 && int(b.parents[i].end) <= f.at {
		i = b.parents[i].outer
	}
	if i < 0 {
		return nil
	}
	return b.entryAt(uint64(b.parents[i].start))
}

// children returns the entries below f. Those of a parameter pack count as f's own.
func (f *found) children() (list []*found) {
	for r := wire.At(f.in.data, uint64(f.end)); f.hasChildren; {
		child := f.in.entryAt(uint64(r.Pos))
		if child == nil {
			break
		}
		if r.Pos = child.end; child.hasChildren && f.in.abbrevs.skipChildren(&r, f.in.encoding) != nil {
			break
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

// signature returns that of the type unit which defines f, or 0.
func (f *found) signature() uint64 {
	if a := f.find(atSignature); a != nil && a.form == formRefSig8 {
		return a.value
	}
	return 0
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

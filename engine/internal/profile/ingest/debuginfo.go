package ingest

import (
	"bytes"
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// row says which line, as a sample profile spells it, starts at an address.
type row struct {
	addr vaddr.In
	line profile.Line
}

// sources is in address order.
type sources []row

func (s sources) within(start, end vaddr.In) []row {
	at := func(addr vaddr.In) int { return sort.Search(len(s), func(i int) bool { return s[i].addr >= addr }) }
	return s[at(start):at(end)]
}

// readSources reads from DWARF which line starts at which address, for the functions that have line counts.
// If that is missing or unreadable it returns nil, and the profile then tells only how hot each function is.
func readSources(x *index.Index, parts []importedPart) sources {
	r := sourceReader{index: x, wanted: map[index.FuncID]bool{}, origins: map[dwarf.Offset]origin{}}
	for _, p := range parts {
		if len(p.Lines) > 0 {
			r.wanted[x.Owner(p.part)] = true
		}
	}
	if len(r.wanted) == 0 {
		return nil
	}
	file, err := elf.NewFile(bytes.NewReader(x.File.Data))
	if err != nil {
		return nil
	}
	if r.data, err = file.DWARF(); err != nil {
		return nil
	}
	entries := r.data.Reader()
	for unit, _ := entries.Next(); unit != nil; unit, _ = entries.Next() {
		if rows := r.lineTable(unit); len(rows) > 0 && unit.Children {
			r.children(entries, rows, scope{})
			r.rows = append(r.rows, rows.placed()...)
		} else {
			entries.SkipChildren()
		}
	}
	slices.SortStableFunc(r.rows, func(a, b row) int { return cmp.Compare(a.addr, b.addr) })
	return r.rows
}

type sourceReader struct {
	index   *index.Index
	data    *dwarf.Data
	wanted  map[index.FuncID]bool
	origins map[dwarf.Offset]origin
	rows    sources
}

// scope is a function or an inlined call.
type scope struct {
	context   uint64
	firstLine int64
}

// relative returns a line as LLVM's profiles number it: from the function's first, in 16 bits.
func (s scope) relative(line int64) uint32 { return uint32(uint16(line - s.firstLine)) }

type unitRow struct {
	addr          vaddr.In
	discriminator uint32
	line          int64
	scope         scope
}

type unitRows []unitRow

func (rows unitRows) placed() []row {
	placed := make([]row, len(rows))
	for i, r := range rows {
		placed[i] = row{r.addr, profile.Line{Context: r.scope.context, Line: r.scope.relative(r.line), Discriminator: r.discriminator}}
	}
	return placed
}

// lineTable returns a unit's rows in the wanted functions, the last for each address.
func (r *sourceReader) lineTable(unit *dwarf.Entry) unitRows {
	table, _ := r.data.LineReader(unit)
	var rows unitRows
	for entry := (dwarf.LineEntry{}); table != nil && table.Next(&entry) == nil; {
		addr, inImage := r.index.File.Base.In(entry.Address)
		if !inImage {
			continue
		}
		if n := len(rows); n > 0 && rows[n-1].addr == addr {
			rows = rows[:n-1]
		}
		if !entry.EndSequence && entry.Line != 0 && r.wanted[r.index.Owner(r.index.RangeAt(addr))] {
			rows = append(rows, unitRow{addr: addr, discriminator: uint32(entry.Discriminator), line: int64(entry.Line)})
		}
	}
	slices.SortStableFunc(rows, func(a, b unitRow) int { return cmp.Compare(a.addr, b.addr) })
	return rows
}

// children reads the entries below the current one, and gives each row its innermost scope.
func (r *sourceReader) children(entries *dwarf.Reader, rows unitRows, outer scope) {
	for open := []scope{outer}; len(open) > 0; {
		entry, _ := entries.Next()
		if entry == nil {
			return
		}
		current := open[len(open)-1]
		if entry.Tag == 0 {
			open = open[:len(open)-1]
		}
		if entry.Tag == dwarf.TagSubprogram || entry.Tag == dwarf.TagInlinedSubroutine {
			current = r.enter(entry, rows, current)
		}
		if entry.Children {
			open = append(open, current)
		}
	}
}

func (r *sourceReader) enter(entry *dwarf.Entry, rows unitRows, outer scope) scope {
	ranges, _ := r.data.Ranges(entry)
	if len(ranges) == 0 {
		return outer
	}
	source := r.origin(entry, 0)
	inner := scope{firstLine: source.firstLine}
	if entry.Tag == dwarf.TagInlinedSubroutine {
		line, _ := entry.Val(dwarf.AttrCallLine).(int64)
		inner.context = profile.InlineContext(outer.context, outer.relative(line), nametable.GUID(cmp.Or(source.linkageName, source.name)))
	}
	virtual := func(i int) uint64 { return vaddr.Virtual(r.index.File.Base, rows[i].addr) }
	for _, span := range ranges {
		for i := sort.Search(len(rows), func(i int) bool { return virtual(i) >= span[0] }); i < len(rows) && virtual(i) < span[1]; i++ {
			rows[i].scope = inner
		}
	}
	return inner
}

// origin is a function's name and first line. An entry for an inlined call or a method's body has those in the entry that it refers to.
type origin struct {
	name, linkageName string
	firstLine         int64
}

func (r *sourceReader) origin(entry *dwarf.Entry, depth int) origin {
	const maxDepth = 4
	var inherited origin
	if offset, ok := cmp.Or(entry.Val(dwarf.AttrAbstractOrigin), entry.Val(dwarf.AttrSpecification)).(dwarf.Offset); ok && depth < maxDepth {
		if inherited, ok = r.origins[offset]; !ok {
			entries := r.data.Reader()
			entries.Seek(offset)
			if next, _ := entries.Next(); next != nil {
				inherited = r.origin(next, depth+1)
			}
			r.origins[offset] = inherited
		}
	}
	name, _ := entry.Val(dwarf.AttrName).(string)
	linkageName, _ := entry.Val(dwarf.AttrLinkageName).(string)
	line, _ := entry.Val(dwarf.AttrDeclLine).(int64)
	return origin{cmp.Or(name, inherited.name), cmp.Or(linkageName, inherited.linkageName), cmp.Or(line, inherited.firstLine)}
}

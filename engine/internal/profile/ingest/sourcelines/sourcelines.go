// Package sourcelines reads from DWARF which source line starts at which address, in the terms of LLVM's sample profiles.
//
// A profile counts a line from the start of its function, and within a chain of inlined calls. So the line table
// is not enough, and the entries for functions and inlined calls are needed too. Those may be in other
// files: in a separate debug file, in the .dwo files or the package of split DWARF, or in the file that dwz made.
package sourcelines

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
	"github.com/postlink/postlink/engine/internal/program"
)

// Row says which line starts at an address.
type Row struct {
	Addr vaddr.In
	Line profile.Line
}

// Table is in address order.
type Table []Row

// Within returns the rows of a range of code.
func (t Table) Within(start, end vaddr.In) []Row {
	at := func(addr vaddr.In) int { return sort.Search(len(t), func(i int) bool { return t[i].Addr >= addr }) }
	return t[at(start):at(end)]
}

// Read returns the rows at the wanted addresses, which are none if the binary has no DWARF. The error
// tells of the first unit that could not be read, and the table then has the rows of the others.
// If the binary is an optimized one, moves is its map, and the addresses are those of its input.
func Read(j *job.Job, b *program.Binary, moves *addrmap.Map, wanted func(vaddr.In) bool) (Table, error) {
	if !b.File.HasDWARF() {
		return nil, nil
	}
	r := reader{job: j, binary: b, moves: moves, wanted: wanted}
	if err := r.openBinary(); err != nil {
		return nil, err
	}
	var table Table
	var first error
	entries := r.main.data.Reader()
	for {
		root, err := entries.Next()
		if root == nil {
			slices.SortStableFunc(table, func(a, b Row) int { return cmp.Compare(a.Addr, b.Addr) })
			return table, cmp.Or(first, err)
		}
		rows, err := r.readUnit(root)
		if errors.Is(err, files.ErrIsInput) {
			return nil, err
		} else if err != nil && first == nil {
			first = fmt.Errorf("the unit at %#x: %w", root.Offset, err)
		}
		for _, row := range rows {
			table = append(table, Row{r.inInput(row.addr), profile.Line{Context: row.context, Line: row.relative(row.line), Discriminator: row.discriminator}})
		}
		entries.SkipChildren()
	}
}

type reader struct {
	job    *job.Job
	binary *program.Binary
	moves  *addrmap.Map
	wanted func(vaddr.In) bool
	// main is the binary's own DWARF, and inPackage is nil until a split unit is needed.
	main      *part
	inPackage *splitFile
}

// inInput returns the address that the code at addr had before any rewrite.
func (r *reader) inInput(addr vaddr.In) vaddr.In {
	if r.moves != nil {
		if old, moved := r.moves.Back(vaddr.Out(addr)); moved {
			return old
		}
	}
	return addr
}

// scope is a function or an inlined call.
type scope struct {
	context   uint64
	firstLine int64
}

// relative returns a line as LLVM's profiles number it: from the function's first, in 16 bits.
func (s scope) relative(line int64) uint32 { return uint32(uint16(line - s.firstLine)) }

type unitRow struct {
	scope
	addr          vaddr.In
	discriminator uint32
	line          int64
}

// readUnit returns a unit's wanted rows, each with its innermost scope.
func (r *reader) readUnit(root *dwarf.Entry) ([]unitRow, error) {
	if root.Tag != dwarf.TagCompileUnit && root.Tag != dwarf.TagSkeletonUnit {
		return nil, nil
	}
	rows, err := r.lineTable(root)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	u := unit{part: r.main, root: root}
	if isSkeleton(root) {
		if u, err = r.splitUnit(root); err != nil {
			return nil, err
		}
	}
	if !u.root.Children {
		return nil, nil
	}
	if err := u.findScopes(rows, r.binary.File.Base); err != nil {
		return nil, err
	}
	return rows, nil
}

// lineTable returns a unit's wanted rows, the last for each address.
func (r *reader) lineTable(root *dwarf.Entry) (rows []unitRow, err error) {
	table, err := r.main.data.LineReader(root)
	for entry := (dwarf.LineEntry{}); table != nil && table.Next(&entry) == nil; {
		addr, inImage := r.binary.File.Base.In(entry.Address)
		if !inImage {
			continue
		}
		if n := len(rows); n > 0 && rows[n-1].addr == addr {
			rows = rows[:n-1]
		}
		if !entry.EndSequence && entry.Line != 0 && r.wanted(r.inInput(addr)) {
			rows = append(rows, unitRow{addr: addr, discriminator: uint32(entry.Discriminator), line: int64(entry.Line)})
		}
	}
	slices.SortStableFunc(rows, func(a, b unitRow) int { return cmp.Compare(a.addr, b.addr) })
	return rows, err
}

// unit is a compilation unit with its entries.
type unit struct {
	*part
	root *dwarf.Entry
	// skeleton is nil unless the unit is split.
	skeleton *dwarf.Entry
}

// findScopes gives each row its innermost scope.
func (u unit) findScopes(rows []unitRow, base vaddr.Base) error {
	entries := u.data.Reader()
	entries.Seek(u.root.Offset)
	for open := []scope{{}}; ; {
		entry, err := entries.Next()
		if entry == nil {
			return err
		}
		current := open[len(open)-1]
		switch entry.Tag {
		case 0:
			if open = open[:len(open)-1]; len(open) <= 1 {
				return nil
			}
		case dwarf.TagSubprogram, dwarf.TagInlinedSubroutine:
			if current, err = u.enter(entry, current, rows, base); err != nil {
				return err
			}
		}
		if entry.Children {
			open = append(open, current)
		}
	}
}

// enter returns the scope of a function or an inlined call, and gives it to the rows in its code.
func (u unit) enter(entry *dwarf.Entry, outer scope, rows []unitRow, base vaddr.Base) (scope, error) {
	ranges, err := u.ranges(entry)
	if len(ranges) == 0 {
		return outer, err
	}
	source := u.originOf(entry, 0)
	inner := scope{firstLine: source.firstLine}
	if entry.Tag == dwarf.TagInlinedSubroutine {
		line, _ := entry.Val(dwarf.AttrCallLine).(int64)
		inner.context = profile.InlineContext(outer.context, outer.relative(line), nametable.GUID(cmp.Or(source.linkageName, source.name)))
	}
	virtual := func(i int) uint64 { return vaddr.Virtual(base, rows[i].addr) }
	for _, span := range ranges {
		for i := sort.Search(len(rows), func(i int) bool { return virtual(i) >= span[0] }); i < len(rows) && virtual(i) < span[1]; i++ {
			rows[i].scope = inner
		}
	}
	return inner, nil
}

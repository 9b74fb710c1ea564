// Package sourcelines reads which source line starts at which address, from DWARF and from Go's tables.
//
// A compiler's profile counts a line from the start of its function, and within a chain of inlined calls. So the line table
// is not enough, and the entries for functions and inlined calls are needed too. Those may be in other
// files: in a separate debug file, in the .dwo files or the package of split DWARF, or in the file that dwz made.
package sourcelines

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"path"
	"slices"
	"sort"
	"strings"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
	"github.com/postlink/postlink/engine/internal/program"
)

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
			table.sort()
			if moves != nil {
				table = table.beforeRewrite(moves, b.File.Base)
			}
			return table, cmp.Or(first, err)
		}
		rows, err := r.readUnit(root)
		if errors.Is(err, files.ErrIsInput) {
			return nil, err
		} else if err != nil && first == nil {
			first = fmt.Errorf("the unit at %#x: %w", root.Offset, err)
		}
		table = append(table, rows...)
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

// readUnit returns a unit's wanted rows, each with its innermost scope.
func (r *reader) readUnit(root *dwarf.Entry) (Table, error) {
	if root.Tag != dwarf.TagCompileUnit && root.Tag != dwarf.TagSkeletonUnit {
		return nil, nil
	}
	lines, err := r.main.data.LineReader(root)
	if lines == nil {
		return nil, err
	}
	paths := sourcePaths{lines, r.main.rootText(root, dwarf.AttrCompDir), map[*dwarf.LineFile]string{}}
	rows := r.lineTable(lines, paths)
	if !slices.ContainsFunc(rows, Row.HasLine) {
		return nil, nil
	}
	u := unit{part: r.main, root: root}
	if isSkeleton(root) {
		if u, err = r.splitUnit(root); err != nil {
			return nil, err
		}
	}
	u.paths, u.base = paths, r.binary.File.Base
	if strings.HasPrefix(u.rootText(u.root, dwarf.AttrProducer), "GNU ") {
		for i := range rows {
			rows[i].ByGNU = true
		}
	}
	if u.root.Children {
		if err := u.findScopes(rows); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// lineTable returns a unit's wanted rows.
func (r *reader) lineTable(lines *dwarf.LineReader, paths sourcePaths) (rows Table) {
	for entry := (dwarf.LineEntry{}); lines.Next(&entry) == nil; {
		addr, inImage := r.binary.File.Base.In(entry.Address)
		if !inImage {
			continue
		}
		if n := len(rows); n > 0 && rows[n-1].Addr == addr {
			rows = rows[:n-1]
		}
		switch {
		case !r.wanted(r.inInput(addr)):
		case entry.EndSequence:
			rows = append(rows, Row{Addr: addr})
		default:
			at := Position{File: paths.of(entry.File), Line: int64(entry.Line), Discriminator: uint32(entry.Discriminator)}
			rows = append(rows, Row{Addr: addr, Position: at})
		}
	}
	rows.sort()
	return rows
}

// sourcePaths names the source files of one unit.
type sourcePaths struct {
	lines  *dwarf.LineReader
	folder string
	known  map[*dwarf.LineFile]string
}

func (p sourcePaths) of(file *dwarf.LineFile) string {
	name, ok := p.known[file]
	if !ok && file != nil {
		if name = file.Name; !path.IsAbs(name) {
			name = path.Join(p.folder, name)
		}
		p.known[file] = name
	}
	return name
}

func (p sourcePaths) numbered(n uint64) string {
	if files := p.lines.Files(); n < uint64(len(files)) {
		return p.of(files[n])
	}
	return ""
}

// unit is a compilation unit with its entries.
type unit struct {
	*part
	root *dwarf.Entry
	// skeleton is nil unless the unit is split.
	skeleton *dwarf.Entry
	paths    sourcePaths
	base     vaddr.Base
}

// findScopes gives each row its innermost scope.
func (u unit) findScopes(rows Table) error {
	entries := u.data.Reader()
	entries.Seek(u.root.Offset)
	for open := []*Scope{nil}; ; {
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
			if current, err = u.enter(entry, current, rows); err != nil {
				return err
			}
		}
		if entry.Children {
			open = append(open, current)
		}
	}
}

// attrGNUDiscriminator is the discriminator of an inlined call.
const attrGNUDiscriminator dwarf.Attr = 0x2136

// enter returns the scope of a function or an inlined call, and gives it to the rows in its code.
func (u unit) enter(entry *dwarf.Entry, outer *Scope, rows Table) (*Scope, error) {
	ranges, err := u.ranges(entry)
	if len(ranges) == 0 {
		return outer, err
	}
	source := u.originOf(entry, 0)
	inner := &Scope{Name: source.name, LinkageName: source.linkageName, FirstLine: source.firstLine, ranges: ranges}
	if entry.Tag == dwarf.TagInlinedSubroutine && outer != nil {
		inner.Call = Position{
			Scope: outer, File: u.paths.numbered(number(entry, dwarf.AttrCallFile)),
			Line: int64(number(entry, dwarf.AttrCallLine)), Discriminator: uint32(number(entry, attrGNUDiscriminator)),
		}
		inner.context = profile.InlineContext(outer.context, inner.Call.Offset(), nametable.GUID(inner.Symbol()))
	}
	virtual := func(i int) uint64 { return vaddr.Virtual(u.base, rows[i].Addr) }
	for _, span := range ranges {
		for i := sort.Search(len(rows), func(i int) bool { return virtual(i) >= span[0] }); i < len(rows) && virtual(i) < span[1]; i++ {
			rows[i].Scope = inner
		}
	}
	return inner, nil
}

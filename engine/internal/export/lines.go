package export

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile/ingest/sourcelines"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// source holds the lines of the functions that ran. Every row that has a line has a scope.
type source struct {
	*Counted
	tables map[index.FuncID]sourcelines.Table
	// brief marks the functions that clang or rustc compiled without giving their first lines and linkage names.
	brief map[index.FuncID]bool
	// unplaced lists the scopes whose first line is a guess.
	unplaced []firstLine
	// all has the rows of the uncounted functions too.
	all sourcelines.Table
	// unreadable tells of the first unit of DWARF that was left out.
	unreadable error
}

// readDWARF reads the lines of the functions that are not Go's, among those that ran and the uncounted ones.
func (c *Counted) readDWARF(uncounted []index.FuncID) (*source, error) {
	s := &source{Counted: c, tables: map[index.FuncID]sourcelines.Table{}, brief: map[index.FuncID]bool{}}
	x := c.Program.Index
	wanted := make([]bool, len(x.Funcs))
	for _, f := range c.Functions {
		_, isGo := c.goFunc(f.ID)
		wanted[f.ID] = !isGo
	}
	for _, id := range uncounted {
		wanted[id] = true
	}
	if !slices.Contains(wanted, true) {
		return s, nil
	}
	all, err := sourcelines.Read(c.Job, &c.Program.Binary, c.Moves, func(addr vaddr.In) bool {
		id := x.RangeAt(addr)
		return id != index.None && wanted[x.Owner(id)]
	})
	if errors.Is(err, files.ErrIsInput) {
		return nil, err
	}
	s.all, s.unreadable = all, err
	for _, f := range c.Functions {
		if rows := rowsOf(x, f.ID, all); slices.ContainsFunc(rows, sourcelines.Row.HasLine) {
			s.tables[f.ID] = rows
			missing := s.complete(f.ID, rows)
			s.brief[f.ID] = len(missing) > 0 && missing[0].scope.Call.Scope == nil && !rows.At(x.Funcs[f.ID].Addr).ByGNU &&
				!strings.EqualFold(path.Ext(missing[0].file), ".s")
			s.unplaced = append(s.unplaced, missing...)
		}
	}
	for _, f := range s.unplaced {
		f.scope.FirstLine = f.line
	}
	return s, nil
}

// warnOfUnreadable tells of DWARF that was left out.
func (s *source) warnOfUnreadable() {
	if s.unreadable != nil {
		s.Job.Warn("%s: has debug information that can't be read (%v), so the output lacks those lines; build it again", s.Program.Path, s.unreadable)
	}
}

// rowsOf returns a copy of the rows of a function's parts. No row reaches from one part into another.
func rowsOf(x *index.Index, id index.FuncID, all sourcelines.Table) (rows sourcelines.Table) {
	for _, part := range x.Parts(id) {
		rows = append(append(rows, sourcelines.Row{Addr: part.Addr}), all.Within(part.Addr, part.End())...)
	}
	slices.SortStableFunc(rows, func(a, b sourcelines.Row) int { return cmp.Compare(a.Addr, b.Addr) })
	return rows
}

// complete adds what -gline-tables-only leaves out without -fdebug-info-for-profiling: an entry for a function that
// inlines nothing, and its linkage name. It returns the scopes that lack their first line, the function's own first.
func (s *source) complete(id index.FuncID, rows sourcelines.Table) (missing []firstLine) {
	symbol := sourceName(s.symbolOf(id))
	own := &sourcelines.Scope{Name: symbol}
	found := map[*sourcelines.Scope]int{}
	var note func(sourcelines.Position)
	note = func(at sourcelines.Position) {
		scope := at.Scope
		i, seen := found[scope]
		if !seen {
			if scope.Call.Scope != nil {
				note(scope.Call)
			} else if scope.LinkageName == "" && (scope.Name == "" || strings.HasPrefix(symbol, "_Z") || strings.HasPrefix(symbol, "_R")) {
				scope.LinkageName = symbol
			}
			if i = -1; scope.FirstLine == 0 {
				i, missing = len(missing), append(missing, firstLine{scope: scope})
			}
			found[scope] = i
		}
		if i >= 0 {
			missing[i].notAfter(at)
		}
	}
	for i := range rows {
		if row := &rows[i]; row.HasLine() {
			row.Scope = cmp.Or(row.Scope, own)
			note(row.Position)
		}
	}
	return missing
}

// nameOf returns the name by which the compiler knows a function, or "".
func (s *source) nameOf(id index.FuncID) string {
	if entry := s.tables[id].At(s.Program.Index.Funcs[id].Addr); entry.Scope != nil {
		return entry.Scope.Outermost().Symbol()
	}
	return sourceName(s.symbolOf(id))
}

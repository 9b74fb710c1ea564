package verify

import (
	"bytes"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
)

// goTables reads a module's tables as the runtime does.
type goTables struct {
	goModule
	entries []goEntry
}

func newGoTables(m goModule) goTables {
	return goTables{m, flat.Records[goEntry](m.slice(goEntries, 8))}
}

// goRecord is a runtime._func. Records are compared whole, which would pass over a field with no name.
//
//nolint:unused // See above.
type goRecord struct {
	entry, name, arguments, resume uint32
	frameSizes, files, lines       uint32
	tableCount, unit, startLine    uint32
	kind, flags, _, dataCount      uint8
}

type goFunction struct {
	goRecord
	// tables starts with the frame sizes, files and lines.
	tables, data []uint32
}

// Positions in a function's tables and data.
const goFrameSizes, goFileTable, goLineTable, goInlining, goInlineTree = 0, 1, 2, 5, 3

// entryAt returns the entry that holds addr, or nil.
func (t *goTables) entryAt(addr uint32) *goEntry {
	i := sort.Search(len(t.entries), func(i int) bool { return t.entries[i].offset > addr-uint32(t.words[goText]) })
	if !t.code().has(addr) || i == 0 || i == len(t.entries) {
		return nil
	}
	return &t.entries[i-1]
}

// functionStarting returns the function whose entry is addr.
func (t *goTables) functionStarting(addr uint32) (f goFunction, ok bool) {
	const fixedWords = 11
	e, records := t.entryAt(addr), t.slice(goRecords, 1)
	if e == nil || e.record%4 != 0 || int(e.record)+4*fixedWords > len(records) {
		return f, false
	}
	f.goRecord = flat.Records[goRecord](records[e.record:])[0]
	rest := flat.Records[uint32](records[e.record:])[fixedWords:]
	if int(f.tableCount)+int(f.dataCount) > len(rest) || uint32(t.words[goText])+f.entry != addr {
		return f, false
	}
	f.tables, f.data = append([]uint32{f.frameSizes, f.files, f.lines}, rest[:f.tableCount]...), rest[f.tableCount:][:f.dataCount]
	return f, true
}

func (t *goTables) nameOf(f *goFunction) []byte {
	names := t.slice(goNames, 1)
	name, _, _ := bytes.Cut(names[min(int(f.name), len(names)):], []byte{0})
	return name
}

// goValueTable holds the runs of a pc-value table.
type goValueTable []goValueRun

type goValueRun struct {
	end   uint32
	value int32
}

// valueTable decodes a table of the function at entry. Offset 0 has -1 everywhere.
func (t *goTables) valueTable(offset, entry uint32) (runs goValueTable) {
	if offset == 0 {
		return goValueTable{{^uint32(0), -1}}
	}
	r := cursor{data: t.slice(goValues, 1)}
	r.take(uint64(offset))
	for last := (goValueRun{entry, -1}); ; runs = append(runs, last) {
		change := uint32(r.unsigned())
		if change == 0 && last.end != entry {
			return runs
		}
		end := uint64(last.end) + r.unsigned()
		if last = (goValueRun{uint32(end), last.value + int32(-(change&1)^change>>1)}); r.bad || end>>32 != 0 {
			return runs
		}
	}
}

// at returns the run that holds addr, or false past the end, where the runtime would throw.
func (t goValueTable) at(addr uint32) (goValueRun, bool) {
	if i := sort.Search(len(t), func(i int) bool { return t[i].end > addr }); i < len(t) {
		return t[i], true
	}
	return goValueRun{}, false
}

// checkGoTables shows that the runtime knows each new instruction as it knew the old.
func (c *checker) checkGoTables() error {
	return c.each(len(c.golang.functions), func(_ *worker, i int) error {
		g := goComparison{checker: c, f: c.golang.functions[i]}
		for _, check := range []func() error{g.checkRecord, g.checkValues, g.checkReturnAddresses, g.checkInlineTree} {
			if err := check(); err != nil {
				return err
			}
		}
		return nil
	})
}

// goComparison holds one function's tables before and after.
type goComparison struct {
	*checker
	f                    *function
	old, now             goFunction
	oldTables, newTables []goValueTable
}

// owns reports whether the runtime finds the function for the span, and for the address after it.
func (g *goComparison) owns(s span) bool {
	t := &g.golang.now
	e := t.entryAt(s.start)
	return e != nil && e == t.entryAt(s.end) && e.record == t.entryAt(g.f.newEntry).record && s.start >= g.f.newEntry
}

func (g *goComparison) checkRecord() error {
	const wrapper = 23
	var known, described bool
	g.old, known = g.golang.old.functionStarting(g.f.home.start)
	if !known || g.old.flags != 0 || g.old.kind != 0 && g.old.kind != wrapper || g.old.frameSizes == 0 {
		return g.fault(g.f.home.start, "has moved, but is assembly or special to the Go runtime")
	}
	if slices.ContainsFunc(g.f.fragments, hasInlined) {
		return g.fault(g.f.newEntry, "holds another function's code, which the Go runtime would take for its own")
	}
	g.now, described = g.golang.now.functionStarting(g.f.newEntry)
	if !described || slices.ContainsFunc(g.f.fragments, func(f *addrmap.Fragment) bool { return !g.owns(spanOf(f)) }) {
		return g.fault(g.f.newEntry, "has code that the Go runtime would take for another function's")
	}
	want := g.old.goRecord
	want.entry, want.frameSizes, want.files, want.lines = g.now.entry, g.now.frameSizes, g.now.files, g.now.lines
	if want.resume != 0 {
		want.resume = g.copyOf(g.f.home.start+want.resume) - g.f.newEntry
	}
	if want != g.now.goRecord {
		return g.fault(g.f.newEntry, "has a Go record with another name, frame or place to recover at")
	}
	for i, offset := range g.old.data {
		if now := g.now.data[i]; now != offset && (i != goInlineTree || now == ^uint32(0) || offset == ^uint32(0)) {
			return g.fault(g.f.newEntry, "has lost its Go funcdata %d", i)
		}
	}
	for i, offset := range g.old.tables {
		g.oldTables = append(g.oldTables, g.golang.old.valueTable(offset, g.f.home.start))
		g.newTables = append(g.newTables, g.golang.now.valueTable(g.now.tables[i], g.f.newEntry))
	}
	return nil
}

// agree reports whether two addresses have one value in a table, and for how many bytes both keep it.
func (g *goComparison) agree(table int, old, now uint32) (same bool, size uint32) {
	old = min(old, g.f.home.end-1)
	before, known := g.oldTables[table].at(old)
	after, described := g.newTables[table].at(now)
	return known && described && before.value == after.value, min(before.end-old, after.end-now)
}

func (g *goComparison) checkValues() error {
	for _, fragment := range g.f.fragments {
		for _, p := range fragment.Pieces {
			for table := range g.oldTables {
				for at := uint32(0); at < p.Size; {
					old := p.Old
					if p.Kind == addrmap.Copy {
						old += at
					}
					same, size := g.agree(table, old, p.New+at)
					if !same {
						return g.fault(p.New+at, "has another value than the input in the Go function's table %d", table)
					}
					at += size
				}
			}
		}
	}
	return nil
}

// checkReturnAddresses covers calls that end a piece: the runtime looks up their frame at the byte after them.
func (g *goComparison) checkReturnAddresses() error {
	for _, fragment := range g.f.fragments {
		for _, p := range fragment.Pieces {
			if same, _ := g.agree(goFrameSizes, p.Old+p.Size, p.New+p.Size); same || p.Kind != addrmap.Copy {
				continue
			}
			var inst amd64.Inst
			for code := bytesAt(g.in, p.Old, p.Size); amd64.Decode(code, &inst); code = code[inst.Len:] {
				if len(code) == int(inst.Len) && (inst.Flow == amd64.Call || inst.Flow == amd64.IndirectCall) {
					return g.fault(p.New+p.Size, "is a return address with another frame size than in the input")
				}
			}
		}
	}
	return nil
}

// checkInlineTree shows that each inlined call has its name, and a mark with the file, line and parent of the old one.
func (g *goComparison) checkInlineTree() error {
	const mark, nodeSize = 2, 16
	if len(g.old.data) <= goInlineTree || g.old.data[goInlineTree] == ^uint32(0) || len(g.oldTables) <= goInlining {
		return nil
	}
	count := uint32(0)
	for _, run := range g.oldTables[goInlining] {
		count = max(count, uint32(run.value+1))
	}
	base := uint32(g.golang.old.words[goFuncData])
	before := flat.Records[[4]uint32](bytesAt(g.in, base+g.old.data[goInlineTree], count*nodeSize))
	after := flat.Records[[4]uint32](bytesAt(g.out, base+g.now.data[goInlineTree], count*nodeSize))
	if len(before) != int(count) || len(after) != int(count) {
		return g.fault(g.f.newEntry, "has an inline tree that is cut short")
	}
	for i, want := range before {
		old, now := g.f.home.start+want[mark], g.f.newEntry+after[i][mark]
		want[mark] = after[i][mark]
		ok := want == after[i] && g.owns(span{now, now + 1})
		for _, table := range []int{goFileTable, goLineTable, goInlining} {
			same, _ := g.agree(table, old, now)
			// runtime.Callers returns the address after the mark's.
			sameAfter, _ := g.agree(table, old+1, now+1)
			ok = ok && same && sameAfter
		}
		if !ok {
			return g.fault(g.f.newEntry, "has another inlined call %d than the input", i)
		}
	}
	return nil
}

func hasInlined(f *addrmap.Fragment) bool {
	return slices.ContainsFunc(f.Pieces, func(p addrmap.Piece) bool { return p.Kind == addrmap.Inlined })
}

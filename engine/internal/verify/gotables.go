package verify

import (
	"bytes"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// goTables reads a module's tables as the runtime does.
type goTables[P vaddr.Place] struct {
	goModule[P]
	ftab []goFuncTab
}

func newGoTables[P vaddr.Place](m goModule[P]) goTables[P] {
	return goTables[P]{m, flat.Records[goFuncTab](m.slice(goFTab, 8))}
}

// goRecord is a runtime._func. Even unused fields have names, since == ignores blank ones.
//
//nolint:unused // See above.
type goRecord struct {
	entry, name, args, deferreturn uint32
	pcsp, pcfile, pcln             uint32
	npcdata, cuOffset, startLine   uint32
	funcID, flag, _, nfuncdata     uint8
}

type goFunction struct {
	goRecord
	// tables starts with the frame sizes, files and lines.
	tables, data []uint32
}

// Positions in a function's tables and data.
const goPCSP, goPCFile, goPCLn, goUnsafePoints, goInlTreeIndex, goInlTree = 0, 1, 2, 3, 5, 3

// entryAt returns the entry that holds addr, or nil.
func (t *goTables[P]) entryAt(addr P) *goFuncTab {
	i := sort.Search(len(t.ftab), func(i int) bool { return t.ftab[i].entryOff > vaddr.Distance(t.address(goText), addr) })
	if !t.code().Has(addr) || i == 0 || i == len(t.ftab) {
		return nil
	}
	return &t.ftab[i-1]
}

// functionStarting returns the function whose entry is addr.
func (t *goTables[P]) functionStarting(addr P) (f goFunction, ok bool) {
	const fixedWords = 11
	e, records := t.entryAt(addr), t.slice(goPCLnTable, 1)
	if e == nil || e.funcOff%4 != 0 || int(e.funcOff)+4*fixedWords > len(records) {
		return f, false
	}
	f.goRecord = flat.Records[goRecord](records[e.funcOff:])[0]
	rest := flat.Records[uint32](records[e.funcOff:])[fixedWords:]
	if int(f.npcdata)+int(f.nfuncdata) > len(rest) || vaddr.Add(t.address(goText), f.entry) != addr {
		return f, false
	}
	f.tables, f.data = append([]uint32{f.pcsp, f.pcfile, f.pcln}, rest[:f.npcdata]...), rest[f.npcdata:][:f.nfuncdata]
	return f, true
}

func (t *goTables[P]) nameOf(f *goFunction) []byte {
	names := t.slice(goFuncNameTab, 1)
	name, _, _ := bytes.Cut(names[min(int(f.name), len(names)):], []byte{0})
	return name
}

// goValueTable holds the runs of a pc-value table.
type goValueTable[P vaddr.Place] []goValueRun[P]

type goValueRun[P vaddr.Place] struct {
	end   P
	value int32
}

// valueTable decodes a table of the function at entry. Offset 0 has -1 everywhere.
func (t *goTables[P]) valueTable(offset uint32, entry P) (runs goValueTable[P]) {
	if offset == 0 {
		return goValueTable[P]{{^P(0), -1}}
	}
	r := cursor{data: t.slice(goPCTab, 1)}
	r.take(uint64(offset))
	for last := (goValueRun[P]{entry, -1}); ; runs = append(runs, last) {
		change := uint32(r.unsigned())
		if change == 0 && last.end != entry {
			return runs
		}
		end := uint64(last.end) + uint64(uint32(r.unsigned())*uint32(t.quantum))
		last = goValueRun[P]{P(end), last.value + int32(-(change&1)^change>>1)}
		if r.bad || end>>32 != 0 {
			return runs
		}
	}
}

// at returns the run that holds addr, or false past the end, where the runtime would throw.
func (t goValueTable[P]) at(addr P) (goValueRun[P], bool) {
	if i := sort.Search(len(t), func(i int) bool { return t[i].end > addr }); i < len(t) {
		return t[i], true
	}
	return goValueRun[P]{}, false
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
	f         *function
	old, now  goFunction
	oldTables []goValueTable[vaddr.In]
	newTables []goValueTable[vaddr.Out]
}

// owns reports whether the runtime finds the function for the range, and for the address after it.
func (g *goComparison) owns(s vaddr.OutRange) bool {
	t := &g.golang.now
	e := t.entryAt(s.Start)
	return e != nil && e == t.entryAt(s.End) && e.funcOff == t.entryAt(g.f.newEntry).funcOff && s.Start >= g.f.newEntry
}

func (g *goComparison) checkRecord() error {
	const wrapper = 23
	var known, described bool
	g.old, known = g.golang.old.functionStarting(g.f.home.Start)
	if !known || g.old.flag != 0 || g.old.funcID != 0 && g.old.funcID != wrapper || g.old.pcsp == 0 {
		return g.fault(g.f.home.Start, "has moved, but is assembly or special to the Go runtime")
	}
	if slices.ContainsFunc(g.f.fragments, hasInlined) {
		return g.faultOut(g.f.newEntry, "holds another function's code, which the Go runtime would take for its own")
	}
	g.now, described = g.golang.now.functionStarting(g.f.newEntry)
	if !described || slices.ContainsFunc(g.f.fragments, func(f *addrmap.Fragment) bool { return !g.owns(fragmentRange(f)) }) {
		return g.faultOut(g.f.newEntry, "has code that the Go runtime would take for another function's")
	}
	want := g.old.goRecord
	want.entry, want.pcsp, want.pcfile, want.pcln = g.now.entry, g.now.pcsp, g.now.pcfile, g.now.pcln
	if want.deferreturn != 0 {
		want.deferreturn = vaddr.Distance(g.f.newEntry, g.copyOf(vaddr.Add(g.f.home.Start, want.deferreturn)))
	}
	if want != g.now.goRecord {
		return g.faultOut(g.f.newEntry, "has a Go record with another name, frame or place to recover at")
	}
	for i, offset := range g.old.data {
		if now := g.now.data[i]; now != offset && (i != goInlTree || now == ^uint32(0) || offset == ^uint32(0)) {
			return g.faultOut(g.f.newEntry, "has lost its Go funcdata %d", i)
		}
	}
	for i, offset := range g.old.tables {
		g.oldTables = append(g.oldTables, g.golang.old.valueTable(offset, g.f.home.Start))
		g.newTables = append(g.newTables, g.golang.now.valueTable(g.now.tables[i], g.f.newEntry))
	}
	if len(g.oldTables) > goUnsafePoints {
		return g.settleRestarts()
	}
	return nil
}

// settleRestarts takes the restarts out of the old unsafe points, as the runtime would look for their starts in the new table.
// To restart at a sequence's first instruction changes nothing, so that may be safe. The others must not be preempted.
func (g *goComparison) settleRestarts() error {
	const safe, unsafe, lastRestart = -1, -2, -4
	var settled goValueTable[vaddr.In]
	start := g.f.home.Start
	for _, run := range g.oldTables[goUnsafePoints] {
		if run.value < lastRestart {
			return g.fault(start, "has moved, but the Go runtime may start its function again from there")
		}
		if run.value < unsafe {
			settled, run.value = append(settled, goValueRun[vaddr.In]{min(vaddr.Add(start, g.conventions.shortest), run.end), safe}), unsafe
		}
		settled, start = append(settled, run), run.end
	}
	g.oldTables[goUnsafePoints] = settled
	return nil
}

// agree reports whether two addresses have one value in a table, and for how many bytes both keep it.
func (g *goComparison) agree(table int, old vaddr.In, now vaddr.Out) (agrees bool, size uint32) {
	old = min(old, g.f.home.End-1)
	before, known := g.oldTables[table].at(old)
	after, described := g.newTables[table].at(now)
	return known && described && before.value == after.value, min(vaddr.Distance(old, before.end), vaddr.Distance(now, after.end))
}

func (g *goComparison) checkValues() error {
	for _, fragment := range g.f.fragments {
		for _, p := range fragment.Pieces {
			for table := range g.oldTables {
				for at := uint32(0); at < p.Size; {
					old := p.Old
					if p.Kind == addrmap.Copy {
						old = vaddr.Add(old, at)
					}
					agrees, size := g.agree(table, old, vaddr.Add(p.New, at))
					if !agrees {
						return g.faultOut(vaddr.Add(p.New, at), "has another value than the input in the Go function's table %d", table)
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
			if agrees, _ := g.agree(goPCSP, vaddr.Add(p.Old, p.Size), vaddr.Add(p.New, p.Size)); agrees || p.Kind != addrmap.Copy {
				continue
			}
			last := instruction{size: 1}
			for code := g.in.bytes(p.Old, p.Size); len(code) > 0 && last.size > 0; code = code[last.size:] {
				last = g.machine.decode(code)
			}
			if last.isCall() {
				return g.faultOut(vaddr.Add(p.New, p.Size), "is a return address with another frame size than in the input")
			}
		}
	}
	return nil
}

// checkInlineTree shows that each inlined call has its name, and a mark with the file, line and parent of the old one.
func (g *goComparison) checkInlineTree() error {
	const mark, nodeSize = 2, 16
	if len(g.old.data) <= goInlTree || g.old.data[goInlTree] == ^uint32(0) || len(g.oldTables) <= goInlTreeIndex {
		return nil
	}
	count := uint32(0)
	for _, run := range g.oldTables[goInlTreeIndex] {
		count = max(count, uint32(run.value+1))
	}
	base := g.golang.old.address(g.golang.old.goFunc)
	before := flat.Records[[4]uint32](g.in.bytes(vaddr.Add(base, g.old.data[goInlTree]), count*nodeSize))
	after := flat.Records[[4]uint32](g.out.bytes(vaddr.Add(g.golang.now.address(g.golang.now.goFunc), g.now.data[goInlTree]), count*nodeSize))
	if len(before) != int(count) || len(after) != int(count) {
		return g.faultOut(g.f.newEntry, "has an inline tree that is cut short")
	}
	for i, want := range before {
		old, now := vaddr.Add(g.f.home.Start, want[mark]), vaddr.Add(g.f.newEntry, after[i][mark])
		want[mark] = after[i][mark]
		ok := want == after[i] && g.owns(vaddr.Between(now, now+1))
		for _, table := range []int{goPCFile, goPCLn, goInlTreeIndex} {
			agrees, _ := g.agree(table, old, now)
			// runtime.Callers returns the address after the mark's.
			agreesAfter, _ := g.agree(table, old+1, now+1)
			ok = ok && agrees && agreesAfter
		}
		if !ok {
			return g.faultOut(g.f.newEntry, "has another inlined call %d than the input", i)
		}
	}
	return nil
}

func hasInlined(f *addrmap.Fragment) bool {
	return slices.ContainsFunc(f.Pieces, func(p addrmap.Piece) bool { return p.Kind == addrmap.Inlined })
}

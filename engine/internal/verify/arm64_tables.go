package verify

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// A switch's old entries may be too small to reach the new code, so its instructions are replaced:
//
//	ldrb w1, [x0, w3, uxtw]          adrp  x2, copy
//	adr  x2, origin                  add   x2, x2, :lo12:copy
//	add  x1, x2, w1, sxtb #2         ldrsw x1, [x2, w3, uxtw #2]
//	                                 add   x1, x2, x1
//
// That is right if x0 always holds the table that was copied, if each entry leads alike, if the copy
// is long enough, and if nothing but a jump reads what is left in x1 and x2.

const copiedEntrySize = 4

// switchUse is a dispatch at site that has been replaced by one through a claimed table.
type switchUse struct {
	a64.Dispatch
	site  vaddr.In
	table int
	user  *function
	// bound is how many indices a comparison before it lets through, or 0.
	bound uint32
}

// indexTable does not know yet how large the original's entries are.
func (w *arm64Worker) indexTable(t addrmap.Move) bool {
	for size := uint32(1); size <= copiedEntrySize; size *= 2 {
		for gap := range size {
			w.watchTableEnd(vaddr.Add(t.Old, t.Size/copiedEntrySize*size+gap))
		}
	}
	return w.in.At(t.Old) != nil && t.Size%copiedEntrySize == 0 && t.New%copiedEntrySize == 0
}

func (w *arm64Worker) compareDispatch(s *site, d a64.Dispatch) error {
	r, addr, ok := a64.CompletesPage(s.rest(), s.now)
	if !ok || !d.AddsCopiedEntry(r, a64.After(s.rest(), 2), a64.After(s.rest(), 3)) {
		return w.faultOut(s.now, "does not do what the switch at %#x does", s.old)
	}
	table, ok := w.tables.byNew[addr]
	if !ok {
		return w.faultOut(s.now, "is a switch through %s, which is no copied jump table", w.describeOut(addr))
	}
	var before []a64.Word
	for at := max(s.old, w.rangeAt(s.old).Start+8*a64.Size) - 8*a64.Size; at < s.old; at += a64.Size {
		before = append(before, w.oldWord(at))
	}
	w.switches = append(w.switches, switchUse{d, s.old, table, s.run.moved, d.Bound(before)})
	w.seams = append(w.seams, s.old+a64.Size, s.old+2*a64.Size)
	w.follow(s.old)
	return nil
}

// entry returns where entry n of the original leads, or Nowhere.
func (w *arm64Worker) entry(s switchUse, n uint32) (target vaddr.In, exists bool) {
	distance, exists := s.Distance(w.in.At(w.claim.Tables[s.table].Old), n)
	if !exists || distance != int64(int32(distance)) {
		return a64.Nowhere, exists
	}
	return vaddr.Add(a64.Target(s.Origin, vaddr.Add(s.site, uint32(1-s.LoadAt)*a64.Size)), uint32(distance)), true
}

func (w *arm64Worker) copiedEntry(s switchUse, n uint32) vaddr.Out {
	table := w.claim.Tables[s.table].New
	return vaddr.Add(table, binary.LittleEndian.Uint32(w.out.At(table)[n*copiedEntrySize:]))
}

// usedEntries returns how many entries are surely cases: those within the bound, or else those up to the last that has changed.
func (w *arm64Worker) usedEntries(s switchUse) uint32 {
	n := w.claim.Tables[s.table].Size / copiedEntrySize
	if s.bound > 0 {
		return min(n, s.bound)
	}
	for ; n > 0; n-- {
		if old, _ := w.entry(s, n-1); !same(old, w.copiedEntry(s, n-1)) {
			break
		}
	}
	return n
}

// checkSwitches shows that each replaced switch would have read the table that was copied, and that its registers are dead.
func (f *valueFlow) checkSwitches() error {
	var left []a64.Value
	bases := map[int][]a64.Value{}
	for _, s := range f.switches {
		first, _ := f.Find(uint32(s.site))
		bases[s.table] = append(bases[s.table], a64.Value{At: first + s.LoadAt, Reg: s.Load.Rn()})
		for _, r := range [...]a64.Reg{s.Sum.Rd(), s.Origin.Rd(), s.Load.Rd()} {
			v := a64.Value{At: first + a64.DispatchLength - 1, Reg: r}
			if r == s.Sum.Rd() {
				v.Tag = 1 // the target
			}
			left = append(left, v)
		}
	}
	for _, table := range slices.Sorted(maps.Keys(bases)) {
		want := f.w.claim.Tables[table].Old
		addrs := f.addressesIn(bases[table], a64.Likely)
		if slices.ContainsFunc(addrs, func(addr vaddr.In) bool { return addr != want }) || len(addrs) == 0 && !slices.Contains(f.addressesIn(bases[table], a64.Doubtful), want) {
			return f.w.fault(f.addr(bases[table][0].At), "may read another table than the one at %#x, whose copy has taken its place", want)
		}
	}
	for _, m := range f.Readers(left, a64.Likely, a64.Scratch) {
		const plainJump = 0xd61f0000
		if !m.IsPassing && (m.Of.Tag == 0 || f.Words[m.At]&^(31<<5) != plainJump) {
			return f.w.fault(f.addr(m.At), "reads x%d, which the switch at %#x now leaves different", int(m.Reg), f.addr(m.Of.At))
		}
	}
	return nil
}

// checkTables shows that each copy leads where its original does, and is not too short.
func (w *arm64Worker) checkTables() error {
	var uses []switchUse
	used := make([]bool, len(w.claim.Tables))
	for _, m := range w.all() {
		uses = append(uses, m.switches...)
	}
	slices.SortFunc(uses, func(a, b switchUse) int { return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(a.site, b.site)) })
	starts := slices.Concat(w.sortedMentions(), w.objects)
	for _, s := range uses {
		used[s.table], starts = true, append(starts, w.claim.Tables[s.table].Old)
	}
	slices.Sort(starts)
	if err := w.checkTablesAreUsed(used); err != nil {
		return err
	}
	// A compiler may repeat a dispatch at the end of each case.
	uses = slices.CompactFunc(uses, func(a, b switchUse) bool {
		return a.table == b.table && a.user == b.user && a.bound == b.bound && a.readsLike(b)
	})
	return w.each(len(uses), func(_ *worker, i int) error { return w.checkTable(uses[i], starts) })
}

// readsLike reports whether two switches make the same of each entry.
func (s switchUse) readsLike(other switchUse) bool {
	const registers = 31<<16 | 31<<5 | 31
	origin := func(s switchUse) vaddr.In {
		return a64.Target(s.Origin, vaddr.Add(s.site, uint32(1-s.LoadAt)*a64.Size))
	}
	return (s.Load^other.Load|s.Sum^other.Sum)&^registers == 0 && origin(s) == origin(other)
}

// checkTable is given the addresses at which other data is known to start.
func (w *arm64Worker) checkTable(s switchUse, starts []vaddr.In) error {
	t := w.claim.Tables[s.table]
	fault := func(format string, args ...any) error { return w.tableFault(t, s.user, format, args...) }
	count, used := t.Size/copiedEntrySize, w.usedEntries(s)
	for n := range count {
		// A copy may be longer than the table. Its further entries lead anywhere, and are never used.
		old, exists := w.entry(s, n)
		switch now := w.copiedEntry(s, n); {
		case !exists, !same(old, now) && !w.leadsAlike(old, now, s.user):
			return fault("leads to %s in entry %d, but in the input to %s", w.describeOut(now), int(n), w.describe(old))
		case n >= used:
		case same(old, now) && w.overwritten.Has(old) && w.ownerAt(old) == s.user:
			return fault("leads to %#x, which %s", old, w.whyLost(old))
		case w.ownerAt(old) == s.user && !w.keepsMark(old, now):
			return fault("leads to %s in entry %d, which lacks the bti of the original", w.describeOut(now), int(n))
		}
	}
	end := vaddr.Add(t.Old, count*s.EntrySize())
	isBounded := len(within(starts, vaddr.Sized(end, s.EntrySize()), func(addr vaddr.In) vaddr.In { return addr })) > 0
	if s.bound > 0 {
		isBounded = s.bound <= count
	}
	// The end of a function is where its unreachable cases lead.
	if next, _ := w.entry(s, count); !isBounded && (s.bound > 0 || w.ownerAt(next) == s.user || w.ownerAt(next-1) == s.user) {
		return fault("is too short: the original goes on with %s", w.describe(next))
	}
	return nil
}

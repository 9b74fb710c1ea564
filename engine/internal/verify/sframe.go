package verify

import (
	"cmp"
	"debug/elf"
	"errors"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// sframeTable is an .sframe as a tracer sees it.
type sframeTable struct {
	// preamble is the header up to its counts, with the flag for a sorted index set, and the auxiliary header.
	preamble string
	isSorted bool
	entries  []sframeEntry
	// spare counts the bytes that are neither in the header, nor in the index, nor in the rows of an entry.
	spare int
	// missingRows counts the rows that the header announces and no entry has.
	missingRows uint64
}

// sframeEntry describes a run of code.
type sframeEntry struct {
	begin, size uint64
	// kind holds the attributes, but for the width of the rows' offsets.
	kind [3]byte
	rows []sframeRow
}

type sframeRow struct {
	offset uint64
	rule   string
}

// readSFrame reads versions 1 to 3 for one machine.
func readSFrame(data []byte, addr uint64, abi byte) (t sframeTable, ok bool) {
	const sortedFlag, relativeFlag = 1, 4
	r := cursor{data: data, addr: addr}
	head := slices.Clone(r.take(8))
	if r.bad || string(head[:2]) != "\xe2\xde" || head[2] < 1 || head[2] > 3 || head[3] > 7 || head[4] != abi {
		return t, false
	}
	version, flags := head[2], head[3]
	head[3] |= sortedFlag
	entryCount, rowCount, rowsSize, indexOffset, rowsOffset := r.fixed(4), r.fixed(4), r.fixed(4), r.fixed(4), r.fixed(4)
	t.preamble, t.isSorted = string(head)+string(r.take(uint64(head[7]))), flags&sortedFlag != 0
	index, allRows := r, r
	index.take(indexOffset)
	allRows.take(rowsOffset)
	allRows, t.spare, t.missingRows = allRows.split(rowsSize), len(r.data), rowCount
	// Entries could share their rows. This keeps the work linear all the same.
	rowCount = min(rowCount, rowsSize)
	for ; entryCount > 0 && !index.bad; entryCount-- {
		e, rows, first := sframeEntry{begin: addr}, allRows, index.addr
		if flags&relativeFlag != 0 {
			e.begin = index.addr
		}
		if version == 3 {
			e.begin += index.fixed(8)
		} else {
			e.begin += uint64(int32(index.fixed(4)))
		}
		e.size = index.fixed(4)
		rows.take(index.fixed(4))
		firstRow := rows.addr
		var count uint64
		if version == 3 {
			count = rows.fixed(2)
			copy(e.kind[:], rows.take(3))
		} else {
			count, e.kind[0] = index.fixed(4), index.byte()
		}
		if version == 2 {
			e.kind[2] = index.byte()
			index.take(2)
		}
		width := e.kind[0] & 15
		if e.kind[0] -= width; width > 2 || count > rowCount || !e.readRows(&rows, count, 1<<width) {
			return t, false
		}
		rowCount, t.missingRows = rowCount-count, t.missingRows-count
		t.entries, t.spare = append(t.entries, e), t.spare-int(index.addr-first+rows.addr-firstRow)
	}
	return t, !index.bad && !allRows.bad
}

func (e *sframeEntry) readRows(r *cursor, count, width uint64) bool {
	for reached := uint64(0); count > 0; count-- {
		offset, info := r.fixed(width), r.byte()
		words := r.take(uint64(info>>1&15) << (info >> 5 & 3))
		if r.bad || offset < reached || info>>5&3 == 3 {
			return false
		}
		e.rows, reached = append(e.rows, sframeRow{offset, string(append([]byte{info}, words...))}), offset
	}
	return !r.bad
}

// sframeRule is what a table says of an address. The zero value stands for nothing.
type sframeRule struct {
	kind [3]byte
	rule string
}

// ruleAt looks a virtual address up in sorted entries, and returns for how many bytes the answer holds.
func ruleAt(entries []sframeEntry, addr uint64) (found sframeRule, size uint64) {
	const repeats = 0x10
	i := sort.Search(len(entries), func(i int) bool { return entries[i].begin > addr })
	if size = vaddr.Limit; i < len(entries) {
		size = entries[i].begin - addr
	}
	if i == 0 || addr-entries[i-1].begin >= entries[i-1].size || entries[i-1].kind[0]&repeats != 0 {
		return found, size
	}
	e := &entries[i-1]
	end := e.size
	if i = sort.Search(len(e.rows), func(i int) bool { return e.begin+e.rows[i].offset > addr }); i < len(e.rows) {
		end = min(end, e.rows[i].offset)
	}
	if i > 0 {
		found = sframeRule{e.kind, e.rows[i-1].rule}
	}
	return found, min(size, e.begin+end-addr)
}

// checkSFrame shows that .sframe has the input's entries, and for each byte of new code the rule of its original.
func (c *checker) checkSFrame() error {
	was, old := c.in.Segment(elffile.SegmentSFrame), c.in.Section(".sframe")
	if was == nil {
		return nil
	}
	before, isReadable := sframeTable{}, false
	if old != nil && old.Addr == was.Vaddr {
		before, isReadable = readSFrame(old.Data, old.Addr, c.conventions.sframeABI)
	}
	segments, section := segmentsOf(c.out.File, elffile.SegmentSFrame), c.out.Section(".sframe")
	if !isReadable && len(segments) == 0 && !slices.Contains(c.replaced, old) {
		return nil
	}
	if !isReadable || !slices.Contains(c.added, section) || len(segments) != 1 || segments[0] != (elf.Prog64{
		Type: was.Type, Flags: uint32(elf.PF_R), Off: section.Off, Vaddr: section.Addr, Paddr: section.Addr, Filesz: section.Size, Memsz: section.Size, Align: 8,
	}) {
		return errors.New("PT_GNU_SFRAME does not lead to a new .sframe")
	}
	after, ok := readSFrame(section.Data, section.Addr, c.conventions.sframeABI)
	byStart := func(a, b sframeEntry) int { return cmp.Compare(int64(a.begin), int64(b.begin)) }
	if !ok || after.preamble != before.preamble || after.spare > max(before.spare, 0) || after.missingRows > 0 || !after.isSorted || !slices.IsSortedFunc(after.entries, byStart) {
		return errors.New("the new .sframe is damaged or out of order")
	}
	c.explainSection(section)
	slices.SortStableFunc(before.entries, byStart)
	var kept, added []sframeEntry
	for _, e := range after.entries {
		start, inRange := c.out.inRange(e.begin)
		i := c.fragmentAt(start)
		switch {
		case !inRange || i < 0:
			kept = append(kept, e)
		case e.size == 0 || e.size > uint64(c.claim.Fragments[i].End()-start) || len(added) > 0 && e.begin-added[len(added)-1].begin < added[len(added)-1].size:
			return c.faultOut(start, "has an entry in .sframe that reaches into other code")
		default:
			added = append(added, e)
		}
	}
	if !slices.EqualFunc(before.entries, kept, func(a, b sframeEntry) bool {
		return a.begin == b.begin && a.size == b.size && a.kind == b.kind && slices.Equal(c.rowsLeft(a), b.rows)
	}) {
		return errors.New("the new .sframe differs from the input's for the old code")
	}
	slices.SortStableFunc(before.entries, func(a, b sframeEntry) int { return cmp.Compare(a.begin, b.begin) })
	return c.each(len(c.claim.Fragments), func(_ *worker, i int) error { return c.checkFragmentRules(i, before.entries, added) })
}

// rowsLeft returns the rows that an entry of the input must now have. Those that started inside a forwarding jump start after it.
func (c *checker) rowsLeft(e sframeEntry) (rows []sframeRow) {
	start, inRange := c.in.inRange(e.begin)
	f := c.byEntry[start]
	if !inRange || f == nil || c.conventions.shortest == 1 || f.forward.Size() <= c.conventions.shortest {
		return e.rows
	}
	from, to := uint64(f.forward.Start-start), uint64(f.forward.End-start)
	for _, r := range e.rows {
		if r.offset > from && to >= e.size {
			break
		} else if r.offset > from && r.offset <= to {
			r.offset, rows = to, slices.DeleteFunc(rows, func(earlier sframeRow) bool { return earlier.offset == to })
		}
		rows = append(rows, r)
	}
	return rows
}

func (c *checker) checkFragmentRules(number int, before, after []sframeEntry) error {
	fragment, previous := &c.claim.Fragments[number], sframeRule{}
	for _, p := range fragment.Pieces {
		for done := uint64(0); p.New >= fragment.Start && done < uint64(p.Size); {
			from, to := p.Old, vaddr.Add(p.New, uint32(done))
			if p.Kind == addrmap.Copy {
				from = vaddr.Add(from, uint32(done))
			}
			want, oldSize := ruleAt(before, c.in.virtual(from))
			got, size := ruleAt(after, c.out.virtual(to))
			if p.Kind == addrmap.Added && (want == sframeRule{} || c.ownerAt(from) != c.owners[number]) {
				want = previous
			} else if p.Kind == addrmap.Copy {
				size = min(size, oldSize)
			}
			if got != want {
				return c.faultOut(to, "has another rule in .sframe than its original at %#x", from)
			}
			done, previous = done+size, got
		}
	}
	return nil
}

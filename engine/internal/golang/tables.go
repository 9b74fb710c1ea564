package golang

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
)

// moved is a function on its way to new tables.
//
// All its fragments share one record, so that the runtime gives them one entry. The values of
// the record run from that entry over the other functions' code, up to the end of the last fragment.
type moved struct {
	function
	// fragments are in address order.
	fragments []*addrmap.Fragment
	// Inline marks are mostly NOPs, which are dropped. Each node of the tree gets markSize bytes that never
	// run instead, from marks on. A traceback needs only an address that has the mark's values.
	tree  []inlinedCall
	marks uint32

	// encoded holds the new tables. Those of the new record count from its start, plus one.
	encoded   []byte
	newRecord record
	newTables []uint32
}

// markSize takes in the byte after a mark's first: runtime.Callers returns that one's address, and programs look it up as it is.
const markSize = 2

// marksSize keeps functions as far apart as the runtime's buckets expect.
func (m *moved) marksSize() uint32 {
	if len(m.tree) == 0 {
		return 0
	}
	return max(uint32(markSize*len(m.tree)), subBucketSize/16)
}

// translator makes one function's tables at a time. Its slices are scratch space.
type translator struct {
	values []byte
	// instrumented keeps signals from preempting added code, which may hide a pointer from the collector.
	instrumented bool
	pieces       []addrmap.Piece
	old, new     runs
}

func (t *translator) translate(m *moved) error {
	t.listPieces(m)
	r := *m.record
	r.frameSizes, r.files, r.lines = t.table(m, r.frameSizes, false), t.table(m, r.files, false), t.table(m, r.lines, false)
	if t.instrumented {
		r.tableCount = max(r.tableCount, safetyTable+1)
	}
	for number := range int(r.tableCount) {
		m.newTables = append(m.newTables, t.table(m, m.table(number), t.instrumented && number == safetyTable))
	}
	if old := m.addr + r.resume; r.resume != 0 {
		i := slices.IndexFunc(t.pieces, func(p addrmap.Piece) bool { return p.Kind == addrmap.Copy && old-p.Old < p.OldSize })
		if i < 0 {
			return fmt.Errorf("%#x is where a panic recovers, but no instruction", old)
		}
		r.resume = t.pieces[i].New + old - t.pieces[i].Old - m.fragments[0].Start
	}
	m.newRecord = r
	return nil
}

// listPieces puts the function's pieces and marks in address order.
func (t *translator) listPieces(m *moved) {
	t.pieces = t.pieces[:0]
	for _, f := range m.fragments {
		for _, p := range f.Pieces {
			if p.Size > 0 {
				t.pieces = append(t.pieces, p)
			}
		}
	}
	at, _ := slices.BinarySearchFunc(t.pieces, m.marks, func(p addrmap.Piece, addr uint32) int { return cmp.Compare(p.New, addr) })
	t.pieces = slices.Insert(t.pieces, at, make([]addrmap.Piece, len(m.tree))...)
	for i, call := range m.tree {
		t.pieces[at+i] = addrmap.Piece{Kind: addrmap.Copy, Old: m.addr + call.mark, New: m.marks + uint32(markSize*i), Size: markSize}
	}
}

// table gives each new byte the value that its origin has in the table at an offset.
func (t *translator) table(m *moved, offset uint32, guardAdded bool) uint32 {
	if offset == 0 && !guardAdded {
		return 0
	}
	t.old.decode(t.values, offset)
	t.new = t.new[:0]
	entry := m.fragments[0].Start
	for i, p := range t.pieces {
		old, from := t.old.from(p.Old-m.addr), p.Old-m.addr
		for ; p.Kind == addrmap.Copy && old[0].end-from < p.Size; old = old[1:] {
			t.new.extend(p.New-entry+old[0].end-from, old[0].value)
		}
		// The last value goes on over what follows, up to the next piece.
		end, value := p.New+p.Size+maxPadding, old[0].value
		if i+1 < len(t.pieces) {
			end = t.pieces[i+1].New
		}
		if guardAdded && p.Kind == addrmap.Added {
			value = unsafeToPreempt
		}
		t.new.extend(end-entry, value)
	}
	start := uint32(len(m.encoded))
	m.encoded = t.new.appendTo(m.encoded)
	return start + 1
}

// maxPadding is how far a function's values reach past its last byte.
const maxPadding = 64

// appendRecord adds the function's record, for tables that were put at an offset, and an inline tree at another.
func (m *moved) appendRecord(records []byte, text, tablesAt, treeAt uint32) []byte {
	r, words := m.newRecord, slices.Concat(m.newTables, m.data)
	r.entry = m.fragments[0].Start - text
	place := func(offset *uint32) {
		if *offset != 0 {
			*offset += tablesAt - 1
		}
	}
	place(&r.frameSizes)
	place(&r.files)
	place(&r.lines)
	for i := range m.newTables {
		place(&words[i])
	}
	if len(m.tree) > 0 {
		words[len(m.newTables)+inlineTreeData] = treeAt
	}
	return append(append(records, flat.Bytes([]record{r})...), flat.Bytes(words)...)
}

func (m *moved) appendTree(trees []inlinedCall) []inlinedCall {
	for i, call := range m.tree {
		call.mark = m.marks + uint32(markSize*i) - m.fragments[0].Start
		trees = append(trees, call)
	}
	return trees
}

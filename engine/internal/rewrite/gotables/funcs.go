package gotables

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/golang"
)

// movedFunc is a moved function with its new tables.
//
// Each fragment has an element of ftab, but all lead to one record, so that the runtime sees one function with one entry. The
// record's tables therefore run from that entry, over other functions' code, to the end of the last fragment.
type movedFunc struct {
	golang.Func
	// fragments are in address order.
	fragments []*addrmap.Fragment
	// The inline marks of the input are mostly NOPs, which the rewrite drops. In their place, each node of the tree
	// gets markSize bytes that never run, from marks on. A traceback needs only an address with the mark's file, line and parent.
	tree  []golang.InlinedCall
	marks vaddr.Out
	// quantum is the program's.
	quantum uint32

	// pctab is the function's share of the new pctab. In newRecord and newPCData,
	// a table's offset is its position in here plus one, since 0 means no table.
	pctab     []byte
	newRecord golang.FuncRecord
	newPCData []uint32
}

// markSize is at least 2 because runtime.Callers returns the address after a mark's, and some programs look that up unchanged.
func markSize(quantum uint32) uint32 { return max(2, quantum) }

// maxPadding is how far a function's tables reach past its last byte.
const maxPadding = 64

func (m *movedFunc) entry() vaddr.Out { return m.fragments[0].Start }

func (m *movedFunc) mark(node int) vaddr.Out {
	return vaddr.Add(m.marks, markSize(m.quantum)*uint32(node))
}

// marksSize returns the room for the function's marks, which have an element of ftab to themselves.
func (m *movedFunc) marksSize() uint32 {
	if len(m.tree) == 0 {
		return 0
	}
	return max(markSize(m.quantum)*uint32(len(m.tree)), minFuncSize)
}

// translator makes the tables of one function after another.
type translator struct {
	base     vaddr.Base
	oldPCTab []byte
	// instrumented makes added code an unsafe point, since a probe may hold a pointer where the collector does not look.
	instrumented bool
	// The rest is scratch space.
	pieces          []addrmap.Piece
	old, new, spare runs
}

// translate fills in the function's new tables.
func (t *translator) translate(m *movedFunc) error {
	t.listPieces(m)
	r := *m.FuncRecord
	r.PCSP, r.PCFile, r.PCLn = t.table(m, r.PCSP, false), t.table(m, r.PCFile, false), t.table(m, r.PCLn, false)
	if t.instrumented {
		r.NPCData = max(r.NPCData, golang.PCDataUnsafePoint+1)
	}
	for number := range int(r.NPCData) {
		m.newPCData = append(m.newPCData, t.table(m, m.PCDataOffset(number), number == golang.PCDataUnsafePoint))
	}
	if r.DeferReturn != 0 {
		old := vaddr.At(m.Code.Start, r.DeferReturn)
		i := slices.IndexFunc(t.pieces, func(p addrmap.Piece) bool { return p.Kind == addrmap.Copy && vaddr.Sized(p.Old, p.OldSize).Has(old) })
		if i < 0 {
			return fmt.Errorf("%#x is where a panic recovers, but no instruction", vaddr.Virtual(t.base, old))
		}
		r.DeferReturn = vaddr.OffsetFrom(m.entry(), vaddr.At(t.pieces[i].New, vaddr.OffsetFrom(t.pieces[i].Old, old)))
	}
	m.newRecord = r
	return nil
}

// listPieces lists the function's pieces in address order. Each new mark counts as a copy of the old one.
func (t *translator) listPieces(m *movedFunc) {
	t.pieces = t.pieces[:0]
	for _, f := range m.fragments {
		for _, p := range f.Pieces {
			if p.Size > 0 {
				t.pieces = append(t.pieces, p)
			}
		}
	}
	at, _ := slices.BinarySearchFunc(t.pieces, m.marks, func(p addrmap.Piece, addr vaddr.Out) int { return cmp.Compare(p.New, addr) })
	t.pieces = slices.Insert(t.pieces, at, make([]addrmap.Piece, len(m.tree))...)
	for i, call := range m.tree {
		t.pieces[at+i] = addrmap.Piece{Kind: addrmap.Copy, Old: vaddr.At(m.Code.Start, call.ParentPC), New: m.mark(i), Size: markSize(m.quantum)}
	}
}

// table translates the table at an offset in the old pctab: each new byte gets the value
// of the byte that it came from. It returns the new table's offset.
func (t *translator) table(m *movedFunc, offset uint32, isUnsafePoints bool) uint32 {
	addedIsUnsafe := isUnsafePoints && t.instrumented
	if offset == 0 && !addedIsUnsafe {
		return 0
	}
	t.old.decode(t.oldPCTab, offset, m.quantum)
	if isUnsafePoints {
		t.old, t.spare = t.old.withoutRestarts(t.spare[:0], m.quantum), t.old
	}
	t.new = t.new[:0]
	for i, p := range t.pieces {
		from, to := vaddr.OffsetFrom(m.Code.Start, p.Old), vaddr.OffsetFrom(m.entry(), p.New)
		old := t.old.from(from)
		for ; p.Kind == addrmap.Copy && vaddr.Distance(from, old[0].end) < p.Size; old = old[1:] {
			t.new.extend(to+old[0].end-from, old[0].value)
		}
		// A table can have no gap, so the piece's last value holds up to the next piece.
		end, value := vaddr.Add(to, p.Size+maxPadding), old[0].value
		if i+1 < len(t.pieces) {
			end = vaddr.OffsetFrom(m.entry(), t.pieces[i+1].New)
		}
		if addedIsUnsafe && p.Kind == addrmap.Added {
			value = golang.UnsafePointUnsafe
		}
		t.new.extend(end, value)
	}
	start := uint32(len(m.pctab))
	m.pctab = t.new.appendTo(m.pctab, m.quantum)
	return start + 1
}

// appendRecord appends the function's record. Its tables are at tablesAt in the new pctab, and its inline tree at treeAt from gofunc.
func (m *movedFunc) appendRecord(pclntable []byte, text vaddr.Out, tablesAt, treeAt uint32) []byte {
	r, words := m.newRecord, slices.Concat(m.newPCData, m.FuncData)
	r.EntryOff = vaddr.Distance(text, m.entry())
	rebase := func(offset *uint32) {
		if *offset != 0 {
			*offset += tablesAt - 1
		}
	}
	rebase(&r.PCSP)
	rebase(&r.PCFile)
	rebase(&r.PCLn)
	for i := range m.newPCData {
		rebase(&words[i])
	}
	if len(m.tree) > 0 {
		words[len(m.newPCData)+golang.FuncDataInlTree] = treeAt
	}
	return append(append(pclntable, flat.Bytes([]golang.FuncRecord{r})...), flat.Bytes(words)...)
}

// appendTree appends the function's inline tree, which names the new marks.
func (m *movedFunc) appendTree(trees []golang.InlinedCall) []golang.InlinedCall {
	for i, call := range m.tree {
		call.ParentPC = vaddr.OffsetFrom(m.entry(), m.mark(i))
		trees = append(trees, call)
	}
	return trees
}

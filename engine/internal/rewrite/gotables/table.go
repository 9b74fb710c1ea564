package gotables

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
)

// Tools that read the file know no second module. They take one section, .gopclntab, and expect its parts in the
// linker's order. So that section is written anew, with what the new code needs spliced in:
//
//	[header, names, files, pctab][new tables][ftab][new entries][records][new records][funcdata][new inline trees]
//
// Both modules use it, so the old one can leave the file. The first module's ftab is the start of the longer one.

// spliceAlign divides the size of each splice, so that what follows stays aligned.
const spliceAlign = 64

// splice is new bytes for an offset in the old table.
type splice struct {
	at   uint64
	data []byte
}

// splices are in the order of their offsets.
type splices []splice

func (list *splices) add(at uint64, data []byte) {
	*list = append(*list, splice{at, append(data, make([]byte, -len(data)&(spliceAlign-1))...)})
}

// follow returns the new offset of an old one.
func (list splices) follow(old uint64) uint64 {
	now := old
	for _, s := range list {
		if s.at <= old {
			now += uint64(len(s.data))
		}
	}
	return now
}

func (list splices) apply(old []byte) []byte {
	now, from := make([]byte, 0, list.follow(uint64(len(old)))), uint64(0)
	for _, s := range list {
		now, from = append(append(now, old[from:s.at]...), s.data...), s.at
	}
	return append(now, old[from:]...)
}

// additions is what the new code adds to the table.
type additions struct {
	// pctab follows oldPCTab bytes.
	pctab             []byte
	oldPCTab, quantum uint32
	// A record's inline tree counts from the start of trees, until all has its place.
	records []record
	trees   []golang.InlinedCall
	// The runtime's entries lead to one record for each function, and the tools' to one for each fragment and run of marks.
	// Until the records have their place, FuncOff is a position in records.
	forRuntime, forTools []golang.FuncTab
}

// record is a _func with the offsets that follow it, and the same as bytes.
type record struct {
	golang.Func
	data    []byte
	hasTree bool
}

func (a *additions) addRecord(data []byte, hasTree bool) (position uint32) {
	f, _ := golang.RecordAt(data)
	a.records = append(a.records, record{f, data, hasTree})
	return uint32(len(a.records) - 1)
}

func (a *additions) nextTable() uint32 { return a.oldPCTab + uint32(len(a.pctab)) }

func (a *additions) addTable(table runs) uint32 {
	offset := a.nextTable()
	a.pctab = table.appendTo(a.pctab, a.quantum)
	return offset
}

// collect gathers the additions of all moved functions.
func (r *Reservation) collect() *additions {
	text := vaddr.Unmoved(r.program.Text)
	// The first byte keeps any table from offset 0 of these bytes, which would mean none.
	a := &additions{oldPCTab: uint32(len(r.program.PCTab)), quantum: r.program.Quantum, pctab: []byte{0}}
	a.addGap(uint32(r.program.Module.MaxPC-r.program.Module.Text), uint32(r.program.Module.FuncNameTab.Len))
	var end vaddr.Out
	for i := range r.funcs {
		f, firstNode := &r.funcs[i], len(a.trees)
		whole := a.addRecord(f.appendRecord(nil, text, a.nextTable(), uint32(len(flat.Bytes(a.trees)))), len(f.tree) > 0)
		a.pctab, a.trees = append(a.pctab, f.pctab...), f.appendTree(a.trees)
		tree := a.trees[firstNode:]
		list := func(code vaddr.OutRange, own uint32) {
			a.forRuntime = append(a.forRuntime, golang.FuncTab{EntryOff: vaddr.Distance(text, code.Start), FuncOff: whole})
			a.forTools = append(a.forTools, golang.FuncTab{EntryOff: vaddr.Distance(text, code.Start), FuncOff: own})
			end = max(end, code.End)
		}
		for j, fragment := range f.fragments {
			code, own := vaddr.Sized(fragment.Start, fragment.Size+a.quantum), whole // see index.NeedsByteAfter
			if j > 0 {
				own = a.addPart(a.records[whole].Func, tree, vaddr.OffsetFrom(f.entry(), code.Start), code.Size())
			}
			list(code, own)
		}
		if len(f.tree) > 0 {
			// Nothing runs there, so their own record can do without a tree.
			list(vaddr.Sized(f.marks, f.marksSize()), a.addPart(a.records[whole].Func, nil, vaddr.OffsetFrom(f.entry(), f.marks), f.marksSize()))
		}
	}
	for _, ftab := range []*[]golang.FuncTab{&a.forRuntime, &a.forTools} {
		slices.SortFunc(*ftab, golang.ByEntry)
		*ftab = append(*ftab, golang.FuncTab{EntryOff: vaddr.Distance(text, end)})
	}
	return a
}

// addGap adds the first record, for what lies between the old code and the new. ftab can have no gap, so that is a
// function with no file or line. Its name is the NUL that ends the last one.
func (a *additions) addGap(entry, namesSize uint32) {
	unknown := a.addTable(runs{{end: vaddr.Offset(a.quantum), value: -1}})
	a.addRecord(flat.Bytes([]golang.FuncRecord{{EntryOff: entry, NameOff: namesSize - 1, PCFile: unknown, PCLn: unknown}}), false)
}

// table is the new .gopclntab.
type table struct {
	splices
	data []byte
	// ftab is the second module's.
	ftab []golang.FuncTab
	// These are the new sizes of two parts.
	pctabSize, pclntableSize uint64
	// ftabGrowth is how far the old records have moved within pclntable.
	ftabGrowth uint64
}

// merge makes the table for an address. It moves the funcdata too if those lie in the old table, and that is replaced.
func (a *additions) merge(m *golang.ModuleData, old []byte, addr uint64, replaces bool) *table {
	t := &table{pctabSize: uint64(a.nextTable())}
	ftabAt := m.FTab.Addr - m.PCHeader
	t.add(m.PCTab.Addr+m.PCTab.Len-m.PCHeader, a.pctab)
	t.add(ftabAt+8*m.FTab.Len, make([]byte, 8*len(a.forTools)))
	t.ftabGrowth = uint64(len(t.splices[1].data))
	growth := uint32(t.ftabGrowth)

	padding := -m.PCLnTable.Len % 8
	offsets, size := make([]uint32, len(a.records)), padding
	for i, r := range a.records {
		offsets[i], size = uint32(m.PCLnTable.Len+size)+growth, size+uint64(len(r.data))
	}
	t.add(ftabAt+m.PCLnTable.Len, make([]byte, size))
	t.pclntableSize = m.PCLnTable.Len + t.ftabGrowth + size

	goFunc, treesAt := m.GoFunc, elffile.AlignUp(t.follow(uint64(len(old))), 4)
	if replaces && goFunc-m.PCHeader < uint64(len(old)) {
		goFunc = addr + t.follow(goFunc-m.PCHeader)
	}
	for i, at := 0, t.splices[2].data[padding:]; i < len(a.records); i++ {
		r := &a.records[i]
		if r.hasTree {
			r.FuncData[golang.FuncDataInlTree] += uint32(addr + treesAt - goFunc)
		}
		at = at[copy(at, r.data):]
	}
	t.add(uint64(len(old)), append(make([]byte, treesAt-t.follow(uint64(len(old)))), flat.Bytes(a.trees)...))

	for _, ftab := range [][]golang.FuncTab{a.forRuntime, a.forTools} {
		for i := range len(ftab) - 1 {
			ftab[i].FuncOff = offsets[ftab[i].FuncOff]
		}
	}
	copy(t.splices[1].data, flat.Bytes(a.forTools))
	t.data, t.ftab = t.apply(old), a.forRuntime
	oldFTab := flat.Records[golang.FuncTab](t.data[t.follow(ftabAt):])[:m.FTab.Len]
	for i := range oldFTab {
		oldFTab[i].FuncOff += growth
	}
	oldFTab[len(oldFTab)-1].FuncOff = offsets[0]
	header := &flat.Records[golang.PCHeader](t.data)[0]
	header.NFunc, header.PCLnOffset = m.FTab.Len+uint64(len(a.forTools))-1, t.follow(ftabAt)
	return t
}

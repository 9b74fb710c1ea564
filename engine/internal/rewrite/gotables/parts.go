package gotables

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/golang"
)

// addPart adds a record for a cold fragment or for marks, which lie at an offset from the entry of the whole function. OpenTelemetry's profiler
// refuses the whole table over one element of ftab whose record starts elsewhere. The runtime never reads this one, so it has only frame sizes and positions.
//
// Its inline tree has just the calls that the fragment needs. Their marks can't lie before a record's
// entry, so they are places past the fragment's end, which only this record's tables describe.
func (a *additions) addPart(whole golang.Func, tree []golang.InlinedCall, from vaddr.Offset, size uint32) (position uint32) {
	size += maxPadding
	mark := vaddr.Offset(markSize(a.quantum))
	decode := func(offset uint32) (table runs) {
		table.decode(a.pctab, max(offset, a.oldPCTab)-a.oldPCTab, a.quantum)
		return table
	}
	files, lines, calls := decode(whole.PCFile), decode(whole.PCLn), decode(whole.PCDataOffset(golang.PCDataInlTreeIndex))
	var nodes []int32
	for _, r := range calls.cut(from, size) {
		for node := r.value; node >= 0 && int(node) < len(tree) && !slices.Contains(nodes, node); node = calls.from(tree[node].ParentPC)[0].value {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	withMarks := func(table runs) runs {
		part := table.cut(from, size)
		for i, node := range nodes {
			part.extend(vaddr.Offset(size)+mark*vaddr.Offset(i+1), table.from(tree[node].ParentPC)[0].value)
		}
		return part
	}

	r := *whole.FuncRecord
	r.EntryOff, r.DeferReturn, r.NPCData, r.NFuncData = r.EntryOff+uint32(from), 0, 0, 0
	r.PCSP, r.PCFile, r.PCLn = a.addTable(decode(r.PCSP).cut(from, size)), a.addTable(withMarks(files)), a.addTable(withMarks(lines))
	if len(nodes) == 0 {
		return a.addRecord(flat.Bytes([]golang.FuncRecord{r}), false)
	}
	var renumbered runs
	for _, run := range withMarks(calls) {
		renumbered.extend(run.end, int32(slices.Index(nodes, run.value)))
	}
	pcdata := []uint32{golang.PCDataInlTreeIndex: a.addTable(renumbered)}
	funcdata := append(slices.Repeat([]uint32{golang.NoFuncData}, golang.FuncDataInlTree), uint32(len(flat.Bytes(a.trees))))
	for i, node := range nodes {
		a.trees = append(a.trees, tree[node:node+1]...)
		a.trees[len(a.trees)-1].ParentPC = vaddr.Offset(size) + mark*vaddr.Offset(i)
	}
	r.NPCData, r.NFuncData = uint32(len(pcdata)), uint8(len(funcdata))
	return a.addRecord(slices.Concat(flat.Bytes([]golang.FuncRecord{r}), flat.Bytes(pcdata), flat.Bytes(funcdata)), true)
}

// cut returns the table of the bytes from an offset on.
func (t runs) cut(from vaddr.Offset, size uint32) (part runs) {
	for _, r := range t.from(from) {
		if part.extend(min(r.end-from, vaddr.Offset(size)), r.value); r.end-from >= vaddr.Offset(size) {
			break
		}
	}
	return part
}

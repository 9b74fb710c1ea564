package golang

import (
	"bytes"
	"sort"
	"unsafe"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

// record is the fixed part of runtime._func (runtime/runtime2.go).
type record struct {
	entry, name, _ uint32
	// resume is where recovery goes on after a panic, counted from the entry, or 0.
	resume                   uint32
	frameSizes, files, lines uint32
	tableCount               uint32
	_, _                     uint32
	kind, flags              uint8
	_, dataCount             uint8
}

const recordSize = uint32(unsafe.Sizeof(record{}))

// These are from internal/abi/symtab.go.
const (
	normalKind, wrapperKind = 0, 23
	assemblyFlag            = 4

	safetyTable, inliningTable = 0, 2
	safe, unsafeToPreempt      = -1, -2

	inlineTreeData = 3
	noData         = ^uint32(0)
)

// function is a record with what follows it. Its slices point into the input.
type function struct {
	*record
	// end includes the padding after the code.
	addr, end uint32
	// tables holds offsets into the module's values, and data offsets from its funcData.
	tables, data []uint32
}

// function returns the function of an entry, unless its record is damaged.
func (p *Program) function(i int) (f function, ok bool) {
	e, text := p.entries[i], uint32(p.module.text)
	if e.record%4 != 0 || uint64(e.record)+uint64(recordSize) > uint64(len(p.records)) {
		return f, false
	}
	f = function{record: &flat.Records[record](p.records[e.record:])[0], addr: text + e.offset, end: text + p.entries[i+1].offset}
	words := flat.Records[uint32](p.records[e.record+recordSize:])
	if uint64(f.tableCount)+uint64(f.dataCount) > uint64(len(words)) || f.entry != e.offset || f.end <= f.addr {
		return f, false
	}
	f.tables, f.data = words[:f.tableCount], words[f.tableCount:][:f.dataCount]
	return f, true
}

// functionAt returns the function whose entry is addr.
func (p *Program) functionAt(addr uint32) (function, bool) {
	offset, count := addr-uint32(p.module.text), len(p.entries)-1
	// Of several entries at one address, the runtime takes the last.
	i := sort.Search(count, func(i int) bool { return p.entries[i].offset > offset }) - 1
	if i < 0 || p.entries[i].offset != offset {
		return function{}, false
	}
	return p.function(i)
}

func (p *Program) nameOf(f function) string {
	name, _, _ := bytes.Cut(p.names[min(int(f.name), len(p.names)):], []byte{0})
	return flat.String(name)
}

// table returns the offset of one of the function's numbered tables, or 0.
func (f function) table(number int) uint32 {
	if number < len(f.tables) {
		return f.tables[number]
	}
	return 0
}

// inlinedCall is a node of a function's inline tree (runtime/symtabinl.go).
type inlinedCall struct {
	_, _ uint32
	// mark is the offset from the entry of an instruction that has the call's file, line and parent.
	mark uint32
	_    uint32
}

// inlineTree returns the nodes that the function's code refers to. The tree's length is not stored.
func (p *Program) inlineTree(f function) (tree []inlinedCall, ok bool) {
	if len(f.data) <= inlineTreeData || f.data[inlineTreeData] == noData {
		return nil, true
	}
	count := 0
	for _, run := range runsOf(p.values, f.table(inliningTable)) {
		count = max(count, int(run)+1)
	}
	data := p.content(slice{addr: p.module.funcData + uint64(f.data[inlineTreeData]), length: uint64(count)}, uint64(unsafe.Sizeof(inlinedCall{})))
	return flat.Records[inlinedCall](data), data != nil
}

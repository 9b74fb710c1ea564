package golang

import (
	"sort"
	"unsafe"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// FuncRecord is the fixed part of runtime._func (runtime/runtime2.go). The offsets of its pcdata and funcdata follow it.
type FuncRecord struct {
	EntryOff, NameOff, _ uint32
	// DeferReturn is where the function goes on once a panic has been recovered, or 0.
	DeferReturn vaddr.Offset
	// These are offsets in pctab, of the tables of frame sizes, files and lines.
	PCSP, PCFile, PCLn uint32
	NPCData            uint32
	// CUOffset is where the files of the function's package start in cutab.
	CUOffset     uint32
	StartLine    int32
	FuncID, Flag uint8
	_, NFuncData uint8
}

const funcRecordSize = uint32(unsafe.Sizeof(FuncRecord{}))

// These are from internal/abi/symtab.go.
const (
	funcIDNormal, funcIDWrapper = 0, 23
	funcFlagAsm                 = 4

	PCDataUnsafePoint, PCDataInlTreeIndex = 0, 2
	UnsafePointSafe, UnsafePointUnsafe    = -1, -2
	// A goroutine that is preempted in a run of either value goes on at the run's start.
	UnsafePointRestart1, UnsafePointRestart2 = -3, -4

	FuncDataInlTree = 3
	NoFuncData      = ^uint32(0)
)

// Func is a function's record with what follows it. It points into the input.
type Func struct {
	*FuncRecord
	// Code includes the padding up to the next function.
	Code vaddr.InRange
	// PCData holds offsets in pctab, and FuncData offsets from gofunc.
	PCData, FuncData []uint32
}

// funcCount leaves out the last element of ftab, which only marks the end of the code.
func (p *Program) funcCount() int { return len(p.ftab) - 1 }

// function returns the function of an element of ftab, unless its record is damaged.
func (p *Program) function(i int) (f Func, ok bool) {
	e := p.ftab[i]
	if e.FuncOff%4 != 0 || int(e.FuncOff) > len(p.pclntable) {
		return f, false
	}
	f, ok = RecordAt(p.pclntable[e.FuncOff:])
	f.Code = vaddr.Between(vaddr.Add(p.Text, e.EntryOff), vaddr.Add(p.Text, p.ftab[i+1].EntryOff))
	return f, ok && f.EntryOff == e.EntryOff && f.Code.Start < f.Code.End
}

// RecordAt returns the function, without its Code, whose record starts data, unless that is cut short.
func RecordAt(data []byte) (f Func, ok bool) {
	if len(data) < int(funcRecordSize) {
		return f, false
	}
	f.FuncRecord = &flat.Records[FuncRecord](data)[0]
	words := flat.Records[uint32](data[funcRecordSize:])
	if uint64(f.NPCData)+uint64(f.NFuncData) > uint64(len(words)) {
		return f, false
	}
	f.PCData, f.FuncData = words[:f.NPCData], words[f.NPCData:][:f.NFuncData]
	return f, true
}

// FuncAt returns the function whose entry is addr.
func (p *Program) FuncAt(addr vaddr.In) (Func, bool) {
	offset := vaddr.Distance(p.Text, addr)
	// Of several functions at one address, the runtime takes the last.
	i := sort.Search(p.funcCount(), func(i int) bool { return p.ftab[i].EntryOff > offset }) - 1
	if i < 0 || p.ftab[i].EntryOff != offset {
		return Func{}, false
	}
	return p.function(i)
}

func (p *Program) nameOf(f Func) string { return p.NameAt(f.NameOff) }

// NameAt returns the name of a function, given its NameOff.
func (p *Program) NameAt(offset uint32) string {
	r := wire.At(p.funcnametab, uint64(offset))
	return flat.String(r.CString())
}

// FileName returns the path that a value of the function's PCFile table stands for, or "".
func (p *Program) FileName(f Func, number int32) string {
	offsets, i := flat.Records[uint32](p.content(p.Module.CUTab, 4)), int64(f.CUOffset)+int64(number)
	if number < 0 || i >= int64(len(offsets)) {
		return ""
	}
	r := wire.At(p.content(p.Module.FileTab, 1), uint64(offsets[i]))
	return flat.String(r.CString())
}

// IsWrapper reports whether a FuncID is that of a function which the compiler made, and tracebacks leave out.
func IsWrapper(funcID uint8) bool { return funcID == funcIDWrapper }

// PCDataOffset returns the offset in pctab of one of the function's pcdata tables, or 0 if it has none of that number.
func (f Func) PCDataOffset(number int) uint32 {
	if number < len(f.PCData) {
		return f.PCData[number]
	}
	return 0
}

// InlinedCall is runtime.inlinedCall (runtime/symtabinl.go), a node of a function's inline tree.
type InlinedCall struct {
	FuncID  uint8
	_       [3]uint8
	NameOff uint32
	// ParentPC is the call's inline mark: an instruction that the tables give the call's own file, line and parent.
	ParentPC  vaddr.Offset
	StartLine int32
}

// InlineTree returns the function's inline tree, or false if that is cut short.
// Its length is not stored, so it is taken to end with the highest node that the code refers to.
func (p *Program) InlineTree(f Func) (tree []InlinedCall, ok bool) {
	if len(f.FuncData) <= FuncDataInlTree || f.FuncData[FuncDataInlTree] == NoFuncData {
		return nil, true
	}
	count := 0
	for _, node := range PCValues(p.PCTab, f.PCDataOffset(PCDataInlTreeIndex), p.Quantum) {
		count = max(count, int(node)+1)
	}
	data := p.content(Slice{Addr: p.Module.GoFunc + uint64(f.FuncData[FuncDataInlTree]), Len: uint64(count)}, uint64(unsafe.Sizeof(InlinedCall{})))
	return flat.Records[InlinedCall](data), data != nil
}

// sourceNameAt returns the name of the innermost function that was inlined at an offset, or else f's own.
func (p *Program) sourceNameAt(f Func, offset vaddr.Offset) string {
	tree, _ := p.InlineTree(f)
	for end, node := range PCValues(p.PCTab, f.PCDataOffset(PCDataInlTreeIndex), p.Quantum) {
		if offset >= end {
			continue
		}
		if node >= 0 && int(node) < len(tree) {
			return p.NameAt(tree[node].NameOff)
		}
		break
	}
	return p.nameOf(f)
}

package golang

import (
	"cmp"
	"unsafe"
)

// ModuleData is runtime.moduledata (runtime/symtab.go), through which the runtime finds all its tables.
// Its addresses are virtual ones.
type ModuleData struct {
	PCHeader uint64
	// PCTab holds the pc-value tables, PCLnTable the [FuncRecord]s, and FTab the [FuncTab]s.
	FuncNameTab, CUTab, FileTab, PCTab, PCLnTable, FTab Slice

	FindFuncTab           uint64
	MinPC, MaxPC          uint64
	Text, _               uint64
	NoPtrData, ENoPtrData uint64
	_                     [9]uint64 // data to end
	GCData, _             uint64
	Types                 uint64
	_                     [2]uint64 // etypes, rodata
	// GoFunc is what the offsets of funcdata count from.
	GoFunc                    uint64
	_                         uint64 // epclntab
	TextSectMap, _, ItabLinks Slice
	_                         Slice // ptab
	PluginPath                String
	_, _                      Slice // pkghashes, inittasks
	ModuleName                String
	_                         Slice // modulehashes
	// Bad makes the runtime use the module only to look up addresses, and not for types, data or interface tables.
	_, Bad uint8
	_      [6]uint8
	_      [5]uint64 // gcdatamask, gcbssmask, typemap
	Next   uint64
}

// ModuleDataSize is the size of a ModuleData in the file.
const ModuleDataSize = uint32(unsafe.Sizeof(ModuleData{}))

// Slice is the header of a slice.
type Slice struct{ Addr, Len, Cap uint64 }

// String is the header of a string.
type String struct{ _, Len uint64 }

// FuncTab is runtime.functab. The code from EntryOff up to the next element's belongs to the record at FuncOff.
// EntryOff counts from the module's Text, and FuncOff from the start of its PCLnTable.
type FuncTab struct{ EntryOff, FuncOff uint32 }

// ByEntry is the order of a module's FTab.
func ByEntry(a, b FuncTab) int { return cmp.Compare(a.EntryOff, b.EntryOff) }

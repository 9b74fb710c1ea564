package golang

import (
	"cmp"
	"maps"
	"unsafe"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

// ModuleData holds what a rewrite needs of runtime.moduledata (runtime/symtab.go), through which the runtime finds
// all its tables. Its addresses are virtual ones. A field that the release lacks is zero.
type ModuleData struct {
	PCHeader uint64
	// PCTab holds the pc-value tables, PCLnTable the [FuncRecord]s, and FTab the [FuncTab]s.
	FuncNameTab, CUTab, FileTab, PCTab, PCLnTable, FTab Slice

	FindFuncTab           uint64
	MinPC, MaxPC, Text    uint64
	NoPtrData, ENoPtrData uint64
	GCData, Types         uint64
	// GoFunc is what the offsets of funcdata count from.
	GoFunc uint64
	// EPCLnTab ends the funcdata, if those lie in .gopclntab.
	EPCLnTab    uint64
	TextSectMap Slice
	// ItabLinks lists the interface tables, or else they lie in a row at ItabOffset from Types.
	ItabLinks              Slice
	ItabOffset, ItabSize   uint64
	PluginPath, ModuleName String
	// Bad makes the runtime use the module only to look up addresses, and not for types, data or interface tables.
	Bad  uint8
	Next uint64
}

// fields returns the memory of each field, under the runtime's name for it.
func (m *ModuleData) fields() map[string][]byte {
	return map[string][]byte{
		"pcHeader": bytesOf(&m.PCHeader), "funcnametab": bytesOf(&m.FuncNameTab), "cutab": bytesOf(&m.CUTab), "filetab": bytesOf(&m.FileTab),
		"pctab": bytesOf(&m.PCTab), "pclntable": bytesOf(&m.PCLnTable), "ftab": bytesOf(&m.FTab), "findfunctab": bytesOf(&m.FindFuncTab),
		"minpc": bytesOf(&m.MinPC), "maxpc": bytesOf(&m.MaxPC), "text": bytesOf(&m.Text),
		"noptrdata": bytesOf(&m.NoPtrData), "enoptrdata": bytesOf(&m.ENoPtrData), "gcdata": bytesOf(&m.GCData), "types": bytesOf(&m.Types),
		"gofunc": bytesOf(&m.GoFunc), "epclntab": bytesOf(&m.EPCLnTab), "textsectmap": bytesOf(&m.TextSectMap),
		"itablinks": bytesOf(&m.ItabLinks), "itaboffset": bytesOf(&m.ItabOffset), "itabsize": bytesOf(&m.ItabSize),
		"pluginpath": bytesOf(&m.PluginPath), "modulename": bytesOf(&m.ModuleName), "bad": bytesOf(&m.Bad), "next": bytesOf(&m.Next),
	}
}

func bytesOf[T any](field *T) []byte { return flat.Bytes(unsafe.Slice(field, 1)) }

// offsets returns the place in a moduledata of each field that the release has.
func (r *release) offsets() map[string]uint32 {
	offsets := moduleStart()
	maps.Copy(offsets, r.moduleOffsets)
	return offsets
}

func (r *release) decodeModule(data []byte) (m ModuleData) {
	fields := m.fields()
	for name, offset := range r.offsets() {
		copy(fields[name], data[offset:])
	}
	return m
}

// ModuleSize returns the size of a moduledata in the program.
func (p *Program) ModuleSize() uint32 { return p.release.moduleSize }

// ModuleOffset returns the place in a moduledata of the field that the runtime calls name.
func (p *Program) ModuleOffset(name string) uint32 { return p.release.offsets()[name] }

// EncodeModule returns a moduledata as the program's runtime lays it out.
func (p *Program) EncodeModule(m ModuleData) []byte {
	data, fields := make([]byte, p.ModuleSize()), m.fields()
	for name, offset := range p.release.offsets() {
		copy(data[offset:], fields[name])
	}
	return data
}

// Slice is the header of a slice.
type Slice struct{ Addr, Len, Cap uint64 }

// String is the header of a string.
type String struct{ _, Len uint64 }

// FuncTab is runtime.functab. The code from EntryOff up to the next element's belongs to the record at FuncOff.
// EntryOff counts from the module's Text, and FuncOff from the start of its PCLnTable.
type FuncTab struct{ EntryOff, FuncOff uint32 }

// ByEntry is the order of a module's FTab.
func ByEntry(a, b FuncTab) int { return cmp.Compare(a.EntryOff, b.EntryOff) }

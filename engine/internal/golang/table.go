package golang

import (
	"unsafe"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// TableSection is where tools look for the tables.
const TableSection = ".gopclntab"

// PCHeader is runtime.pcHeader, through which tools that read the file find the tables. Its offsets count from itself.
type PCHeader struct {
	_     uint64 // magic, quantum, pointer size
	NFunc uint64
	_     [2]uint64 // nfiles, textStart
	// PCLnOffset is that of ftab, which starts pclntable.
	FuncNameOffset, CUOffset, FileTabOffset, PCTabOffset, PCLnOffset uint64
}

// Table returns the bytes from the header to the end of pclntable, and their section if they start it. The bytes then run to
// its end, which from Go 1.26 on takes in the funcdata and findfunctab. They are nil if the tables are not in the linker's order.
func (p *Program) Table() ([]byte, *elffile.Section) {
	m := &p.Module
	end := m.PCHeader + uint64(unsafe.Sizeof(PCHeader{}))
	for _, s := range []Slice{m.FuncNameTab, m.CUTab, m.FileTab, m.PCTab, m.PCLnTable} {
		if s.Addr < end {
			return nil, nil
		}
		end = s.Addr
	}
	if m.PCTab.Addr+m.PCTab.Len > end || m.FTab.Addr != end || 8*m.FTab.Len > m.PCLnTable.Len {
		return nil, nil
	}
	data := p.content(Slice{Addr: m.PCHeader, Len: end + m.PCLnTable.Len - m.PCHeader}, 1)
	if s := p.file.Section(TableSection); data != nil && s != nil && s.Addr == m.PCHeader && len(s.Data) >= len(data) {
		return s.Data, s
	}
	return data, nil
}

package verify

import (
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

func (w amd64Worker) findGoJumpTables(function vaddr.InRange) (tables []vaddr.In) {
	var inst amd64.Inst
	// If the last instruction took an address, that is start, and it went to holders.
	start, holders := vaddr.In(0), amd64.RegSet(0)
	for addr := function.Start; addr < function.End && amd64.Decode(w.in.At(addr), &inst); addr = vaddr.Add(addr, uint32(inst.Len)) {
		code := w.in.At(addr)
		if m, ok := inst.Memory(code); ok && inst.Flow == amd64.IndirectJump && holders.Has(m.Base) && m.Scale == 8 && m.Disp == 0 {
			tables = append(tables, start)
		}
		if inst.IsNop() {
			continue
		}
		holders = 0
		if inst.RIPRelative() && inst.Access() == amd64.NoAccess {
			start, holders = vaddr.Add(addr, uint32(inst.Len)+uint32(inst.Disp(code))), inst.Writes(code)
		}
	}
	return tables
}

package amd64

import "github.com/postlink/postlink/engine/internal/base/vaddr"

// AbsoluteJumpTable returns the table of addresses that instruction i jumps through, if the instruction before loads it:
//
//	lea table(%rip), base
//	jmp *(base,index,8)
//
// Go's compiler writes every switch in this way, with at most NOPs between the two.
func (l *Listing) AbsoluteJumpTable(i int) (table vaddr.In, ok bool) {
	if l.Insts[i].Flow != IndirectJump {
		return 0, false
	}
	m, _ := l.Insts[i].Memory(l.Code(i))
	for i--; i >= 0 && l.Insts[i].IsNop(); {
		i--
	}
	if i < 0 || m.Scale != 8 || m.Disp != 0 {
		return 0, false
	}
	lea, code := &l.Insts[i], l.Code(i)
	return vaddr.Add(lea.End(), uint32(lea.Disp(code))), lea.RIPRelative() && lea.Access() == NoAccess && lea.Writes(code).Has(m.Base)
}

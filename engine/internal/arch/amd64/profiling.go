package amd64

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// This file answers what importing a profile asks about instructions.

// MaxForwardingOffset is how far into a function's old body the jump to its new body may be: it follows an endbr64.
const MaxForwardingOffset = 4

// EqualityTest reports whether instructions first to end finish by comparing something with a constant
// and then jumping, with the condition cond, if the two are equal or if they differ.
func (l *Listing) EqualityTest(first, end int, cond Cond) (constant int64, jumpsIfEqual, ok bool) {
	if cond != Equal && cond != Equal.Invert() {
		return 0, false, false
	}
	for i := end - 2; i >= first; i-- {
		inst, code := &l.Insts[i], l.Code(i)
		if _, sets := inst.Flags(code); sets == 0 {
			continue
		}
		if !inst.ComparesConstant() {
			break
		}
		return inst.Imm(code), cond == Equal, true
	}
	return 0, false, false
}

// Retarget makes the field that starts data lead to another address, by adding the difference.
// It leaves alone a field that is too narrow to reach other functions, or that data does not hold whole.
func (f Field) Retarget(data []byte, from, to vaddr.In) {
	switch change := int64(to) - int64(from); {
	case f == Abs64 && len(data) >= 8:
		binary.LittleEndian.PutUint64(data, binary.LittleEndian.Uint64(data)+uint64(change))
	case f != Rel8 && len(data) >= 4:
		binary.LittleEndian.PutUint32(data, binary.LittleEndian.Uint32(data)+uint32(change))
	}
}

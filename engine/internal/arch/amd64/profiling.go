package amd64

// This file answers what importing a profile asks about instructions.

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

package instrument

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// If flags come back from a call through a pointer, each function whose address is taken must keep them, and counting is slower
// everywhere. So it is not enough here that they may be read. Some instruction must be seen to test them.

// testsAfterPointer is for a function that stays. It reports whether that tests flags that come from an indirect call.
func testsAfterPointer(x *index.Index, id index.FuncID) bool {
	if !x.CallsIndirectly(id) {
		return false
	}
	d := x.NewDecoder()
	x.List(id, d) // up to the first bytes that are no instruction
	return slices.ContainsFunc(d.Listing().Insts, func(inst arch.Inst) bool {
		// A call at the end of a range does not return.
		return inst.Flow == arch.IndirectCall && x.RangeAt(inst.End()) == x.RangeAt(inst.Addr) && x.Arch.Probes.FollowScratch(x.File, inst.End()) == arch.SeenRead
	})
}

// isTestedAfter reports whether a direct call returns to code that tests the flags.
func isTestedAfter(x *index.Index, callee index.FuncID, end vaddr.In) bool {
	return x.Arch.Probes.FollowScratch(x.File, end) == arch.SeenRead && !x.NeverReturns(x.Funcs[callee].Addr) && x.RangeAt(end) == x.RangeAt(end-1)
}

// comeThroughPointer is given functions whose callers test their flags. It reports whether one hands on those of an
// indirect call or jump, by itself or through other functions. It looks at each function only once.
func (c *flagConventions) comeThroughPointer(tested []index.FuncID) bool {
	x, d := c.index, arch.Decoder(nil)
	for work := slices.Clone(tested); len(work) > 0; {
		id := work[len(work)-1]
		if work = work[:len(work)-1]; c.isTested[id] || x.Funcs[id].Immovable == index.OutsideText {
			continue
		}
		if c.isTested[id] = true; d == nil {
			d = x.NewDecoder()
		}
		x.List(id, d)
		for _, inst := range d.Listing().Insts {
			if inst.Flow.IsCall() && x.Arch.Probes.FollowScratch(x.File, inst.End()) == arch.Overwritten {
				continue
			}
			switch inst.Flow {
			case arch.IndirectCall, arch.IndirectJump:
				return true
			case arch.Call, arch.Jump, arch.CondJump:
				if callee := x.Owner(x.RangeAt(inst.Target)); callee != index.None && callee != id && !x.NeverReturns(inst.Target) {
					work = append(work, callee)
				}
			}
		}
	}
	return false
}

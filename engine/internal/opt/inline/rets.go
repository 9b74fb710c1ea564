package inline

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/plan"
)

// joinRets lists each return instruction once, with the last step that all paths to it pass.
func joinRets(steps []plan.Step, returning []plan.Ret) (rets []plan.Ret) {
	for _, ret := range returning {
		if slices.ContainsFunc(rets, func(r plan.Ret) bool { return r.Addr == ret.Addr }) {
			continue
		}
		// The steps were made depth first, so one that all paths to another pass comes before it.
		for ; ret.Step > 0; ret.Step-- {
			reached := reachedWithout(steps, ret.Step)
			if !slices.ContainsFunc(returning, func(r plan.Ret) bool { return r.Addr == ret.Addr && reached[r.Step] }) {
				break
			}
		}
		rets = append(rets, ret)
	}
	return rets
}

// reachedWithout marks the steps that have a path from the entry which avoids one step.
func reachedWithout(steps []plan.Step, avoided int) []bool {
	reached := make([]bool, len(steps))
	var visit func(int)
	visit = func(i int) {
		if i == plan.Return || i == avoided || reached[i] {
			return
		}
		reached[i] = true
		if visit(steps[i].Next); steps[i].Kind == plan.CopyAndBranch {
			visit(steps[i].Taken)
		}
	}
	visit(0)
	return reached
}

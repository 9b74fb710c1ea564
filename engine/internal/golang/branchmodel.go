package golang

import "github.com/postlink/postlink/engine/internal/program/cfg"

// BranchModel says how the branches of Go's compiler tend to go. The odds were fitted to the
// counts of a linker and 13 test suites.
func BranchModel() cfg.BranchModel {
	return cfg.BranchModel{
		Taken:      0.9,
		LeavesLoop: 0.37,
		EntersThen: 0.45,
		// The compiler compares with a literal 0 for values in memory, which are mostly an empty field or a flag that is off.
		EqualsZero:  2,
		EqualsOther: 0.67,
		// Most blocks are reached through a run-time check, which the processor always predicts.
		BlockCost: 1,
		CallCost:  30,
	}
}

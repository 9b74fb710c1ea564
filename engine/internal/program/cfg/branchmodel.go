package cfg

// BranchModel predicts the branches of one compiler's code from their shape, for when samples are too
// few to tell. It applies to functions with index.ManyChecks, whose order of blocks predicts little.
//
// The odds are factors: 1 says nothing, and 0.5 makes an edge half as likely as it would be otherwise.
type BranchModel struct {
	// Taken is the odds of a conditional jump against its fall-through.
	Taken float64
	// LeavesLoop is for an edge out of a loop.
	LeavesLoop float64
	// EntersThen is for an edge into the body of an `if` without `else`, if that is one block.
	EntersThen float64
	// EqualsZero and EqualsOther are for finding a value equal to the constant that it is compared with.
	EqualsZero, EqualsOther float64
	// BlockCost is the time that reaching a block takes, and CallCost that of a short callee, in instructions.
	BlockCost, CallCost float64
}

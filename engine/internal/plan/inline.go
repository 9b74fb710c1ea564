package plan

import (
	"cmp"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Inline puts a callee's code in place of a direct call, or of a block's closing tail call.
type Inline struct {
	Block cfg.BlockID
	// Addr and Size are those of the replaced instruction.
	Addr vaddr.In
	Size uint32
	// Count is how often it ran.
	Count uint64
	// Body is shared by all the calls of one callee.
	Body *Body
}

// InlinesIn returns the inlined calls of one block.
func (f *Function) InlinesIn(block cfg.BlockID) []Inline {
	if len(f.Inlines) == 0 {
		return nil
	}
	rest := f.Inlines[sort.Search(len(f.Inlines), func(i int) bool { return f.Inlines[i].Block >= block }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].Block > block })]
}

// InlinesCall reports whether the call at an address of the block is inlined. One block can hold very many.
func (f *Function) InlinesCall(block cfg.BlockID, call vaddr.In) bool {
	_, found := slices.BinarySearchFunc(f.InlinesIn(block), call, func(in Inline, addr vaddr.In) int { return cmp.Compare(in.Addr, addr) })
	return found
}

// Body is the part of a callee that runs before it needs a stack frame, as a small graph of steps.
// The steps come in three groups, which go to different places in the caller:
//
//	Steps[:OutOfLine]      the likeliest path       in place of the call
//	Steps[OutOfLine:Cold]  other paths that ran     at the end of the call's fragment
//	Steps[Cold:]           paths that never ran     at the end of the caller's last fragment
type Body struct {
	// Callee is index.None for a PLT entry.
	Callee index.FuncID
	// Steps start with the callee's entry.
	Steps           []Step
	OutOfLine, Cold int
	// Rets are the callee's return instructions that the steps reach. A copy leaves them out.
	Rets []Ret
}

// Ret is a return instruction, and the last step that all paths to it pass.
type Ret struct {
	Addr vaddr.In
	Step int
}

// Step is a run of the callee's instructions, and where control goes from there.
type Step struct {
	Addr vaddr.In
	Size uint32
	// Padding is how many bytes of NOPs follow the run.
	Padding uint32
	// Exit is the callee's jump or return that the step's own jumps, or its call, stand for. It is empty where the callee falls through.
	Exit vaddr.InRange
	// Refs are the address fields in the run.
	Refs []index.Ref
	Kind StepKind
	// Next is a position in Steps, or Return. So is Taken, where a CopyAndBranch leads if Cond holds.
	Next, Taken int
	Cond        arch.Cond
}

// Return stands for the caller's instruction after the call.
const Return = -1

// StepKind says what is made of a step.
type StepKind uint8

const (
	// Copy is copied.
	Copy StepKind = iota
	// CopyAndBranch is copied, and followed by a conditional jump.
	CopyAndBranch
	// JumpIndirect is one indirect jump, which is copied. It replaces a tail call, so it has no Next.
	JumpIndirect
	// CallIndirect is one indirect jump out of the callee. It becomes a call, so that control comes back to the caller.
	CallIndirect
	// CallDirect is a call of Addr, in place of the callee's tail call.
	CallDirect
	// CallResume calls the callee's block at Addr, to run the part that was not copied. The copied steps have not
	// touched the stack, so that block finds it just as if the callee had been called at its entry.
	// The callee's own plan must list the block as Resumed.
	CallResume
)

// NewSize returns the size of the step's new code, without its jumps.
func (s *Step) NewSize(t *arch.Traits) uint32 {
	if s.Kind == CallDirect || s.Kind == CallResume {
		return uint32(t.CallSize)
	}
	return s.Size + s.Padding
}

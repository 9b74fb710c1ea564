package instrument

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Adding to a counter changes the processor's flags. Saving them is slow, so a probe does that only
// where they are live: where some later instruction reads them before any sets them.
//
// The ABI lets no flag live across a call or return, but hand-written code may pass a result in
// one, as in "call f; jz found". That shows only in the caller, and changes the probes of f. So the
// functions are first planned as if all kept to the ABI, and those found not to are planned again.
//
// Where probes leave the flags alone and need registers instead, those take the place of the flags here. See scratch.go.

// flagConventions lists the functions that are known to pass flags.
type flagConventions struct {
	index *index.Index
	// takes says that a function reads flags that its caller set, and returns that a caller reads flags that it set.
	takes, returns []bool
	// isTested holds those that return flags which a caller is seen to test, and not just assumed to.
	isTested map[index.FuncID]bool
	// pointersTake says that a function whose address is taken tests flags that its caller set.
	pointersTake bool
	// pointersReturn says that some code tests flags after an indirect call, so any such function may return them.
	pointersReturn bool
	// keepsScratch, if not nil, is all that is known, and nothing is learned.
	keepsScratch []bool
	// rounds counts the calls of learn.
	rounds int
}

// flagUse is what one function's code shows about the passing of flags.
type flagUse struct {
	// takes says that flags are live at its entry.
	takes bool
	// returning are the callees after which it reads flags.
	returning []index.FuncID
	// tested are those of them whose flags it is seen to test.
	tested []index.FuncID
	// readsAfterPointer says that it tests flags that come from an indirect call.
	readsAfterPointer bool
}

func newFlagConventions(x *index.Index, workers parallel.Workers) *flagConventions {
	c := &flagConventions{index: x, takes: make([]bool, len(x.Funcs)), returns: make([]bool, len(x.Funcs)), isTested: map[index.FuncID]bool{}}
	if !x.Arch.Probes.ScratchIsShortLived {
		c.keepsScratch = findScratchKeepers(x, workers)
		return c
	}
	c.pointersTake = len(parallel.Select(workers, len(x.Funcs), func(id int) bool {
		return x.Funcs[id].Has(index.AddressTaken) && x.Arch.Probes.FollowScratch(x.File, x.Funcs[id].Addr) == arch.SeenRead
	})) > 0
	// Such a function returns to code that is not among its known callers.
	for _, i := range parallel.Select(workers, len(x.Refs), func(i int) bool { return entersMiddle(x, &x.Refs[i]) }) {
		c.returns[x.Owner(x.RangeAt(x.Refs[i].Target))] = true
	}
	return c
}

// entersMiddle reports whether a reference is a branch into another function, past its entry.
func entersMiddle(x *index.Index, ref *index.Ref) bool {
	if !ref.Use.IsBranch() || ref.Func != index.None {
		return false
	}
	to := x.Owner(x.RangeAt(ref.Target))
	return to != index.None && x.Funcs[to].Immovable != index.OutsideText && to != x.Owner(x.RangeAt(ref.Site))
}

// useWithoutGraph is for a function that stays. It looks at the code after the entry and after each call.
// To assume the worst instead would spread: the callers would seem to take flags too, and their other callees to return some.
func (c *flagConventions) useWithoutGraph(id index.FuncID) (use flagUse) {
	x := c.index
	if c.keepsScratch != nil || x.Funcs[id].Immovable == index.OutsideText {
		return use
	}
	use.takes = x.Arch.Probes.FollowScratch(x.File, x.Funcs[id].Addr) >= arch.MayBeRead
	use.readsAfterPointer = testsAfterPointer(x, id)
	returnsFlags := c.returns[id] || !returnsOnlyToCallers(x.Funcs[id].Immovable)
	for ref := range callees(x, id) {
		fate, end := arch.Returned, vaddr.Add(ref.Site, ref.Field.Size())
		if ref.Use == index.Call {
			fate = x.Arch.Probes.FollowScratch(x.File, end)
		}
		if (fate >= arch.MayBeRead || fate == arch.Returned && returnsFlags) && !x.NeverReturns(ref.Target) {
			use.returning = append(use.returning, ref.Func)
		}
		if fate == arch.SeenRead && isTestedAfter(x, ref.Func, end) {
			use.tested = append(use.tested, ref.Func)
		}
	}
	return use
}

// returnsOnlyToCallers reports whether a reason to stay leaves a function ordinary code. Any other may call its own middle, or choose where it returns to.
func returnsOnlyToCallers(why index.Reason) bool {
	return slices.Contains([]index.Reason{index.Movable, index.BytesInspected, index.AddressCompared, index.TextEndCompared, index.Profiled}, why)
}

// maxRounds bounds how often functions are planned again. Each round follows flags through one more call.
const maxRounds = 16

// learn records the flagUse of the functions that were just planned. It returns those that must be
// planned again: the callees now known to return flags, and the callers of those now known to take them.
func (c *flagConventions) learn(done []index.FuncID, functions []function) (again []index.FuncID) {
	if c.keepsScratch != nil {
		return nil
	}
	c.rounds++
	if c.rounds == maxRounds {
		return c.assumeWorst()
	}
	var taking []bool
	for _, id := range done {
		use := &functions[id].flags
		if use.takes && !c.takes[id] {
			if taking == nil {
				taking = make([]bool, len(c.takes))
			}
			c.takes[id], taking[id] = true, true
		}
		returning := use.returning
		if !c.pointersReturn && (use.readsAfterPointer || c.comeThroughPointer(use.tested)) {
			c.pointersReturn = true
			returning = slices.Concat(returning, slices.DeleteFunc(c.allFunctions(), func(id index.FuncID) bool {
				return !c.index.Funcs[id].Has(index.AddressTaken)
			}))
		}
		for _, callee := range returning {
			if !c.returns[callee] {
				c.returns[callee], again = true, append(again, callee)
			}
		}
	}
	for i := 0; taking != nil && i < len(c.index.Refs); i++ {
		if ref := &c.index.Refs[i]; ref.Func != index.None && taking[ref.Func] && ref.Use.IsBranch() {
			again = append(again, c.index.Owner(c.index.RangeAt(ref.Site)))
		}
	}
	slices.Sort(again)
	return slices.Compact(again)
}

// assumeWorst lets flags live across every call and return, which leaves nothing to learn. It returns all functions.
func (c *flagConventions) assumeWorst() []index.FuncID {
	c.pointersTake = true
	for id := range c.takes {
		c.takes[id], c.returns[id] = true, true
	}
	return c.allFunctions()
}

func (c *flagConventions) allFunctions() (all []index.FuncID) {
	for id := range c.index.Funcs {
		if c.index.Funcs[id].Parent == index.None {
			all = append(all, index.FuncID(id))
		}
	}
	return all
}

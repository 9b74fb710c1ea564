package index

import (
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// This file follows one value forwards through the code: along all branches, through registers,
// stack slots and fields, and into the functions that it is passed to.

const (
	// maxSteps is how many instructions of one function a value is followed through, and fewer in callees. It keeps the cost linear.
	maxSteps = 2048
	// maxCalls is how many calls deep a value is followed.
	maxCalls = 5
	// nearCalls is how many calls away a use may be, to be held against a whole array. The more calls a value
	// has passed through, the likelier it is that the path never runs.
	nearCalls = 2
	// maxItems is how many results and stores of one function are followed further.
	maxItems = 16
)

// state is a value at a path, before the instruction at addr.
type state struct {
	addr vaddr.In
	path arch.Path
}

// valueUses is what a function and its callees do with a value.
type valueUses struct {
	events []event
	// globals are the fixed addresses that the value is stored at. Their paths start with that word.
	globals []state
	// results are where the value is when the function returns.
	results []arch.Path
	// met holds the offsets that may have uses, if the value has arch.AnyOffset.
	met arch.OffsetSet
}

// event is a use of the value as something other than the target of a call.
type event struct {
	at     vaddr.In
	effect arch.Effect
	// calls is how many calls away from the start it happens.
	calls uint8
}

// follower is one worker's state.
type follower struct {
	*builder
	byteFunctions map[vaddr.In]byteFunction
	// levels is by the depth of calls.
	levels [tracing + 1]level
	// loadedFrom is the place in data of the value that is being followed, or 0.
	loadedFrom vaddr.In
	// stores are those of that value into the frame, and locals those of all the values that the current range has got hold of.
	stores []state
	locals []local
	// arrivals are those of the value that is being traced, and traced those of earlier ones.
	arrivals []arrival
	traced   map[state][]arrival
}

type level struct {
	valueUses
	work stateSet
	step arch.Step
	// callees caches what each callee does with an argument. That does not depend on what was followed before, so the
	// result is the same for any number of workers.
	callees map[state]*valueUses
}

// newFollowers returns one for each worker.
func (b *builder) newFollowers() []follower {
	followers := make([]follower, b.workers.Count())
	byteFunctions := b.findByteFunctions()
	for i := range followers {
		followers[i] = follower{builder: b, byteFunctions: byteFunctions, traced: map[state][]arrival{}}
	}
	return followers
}

// follow returns the uses of a value. The result is scratch memory, which the next call at the same depth reuses.
func (f *follower) follow(start state, depth int) *valueUses {
	return f.followFor(maxSteps>>min(depth, 2), start, depth)
}

func (f *follower) followFor(steps int, start state, depth int) *valueUses {
	l := &f.levels[depth]
	l.events, l.globals, l.results, l.step.Met = l.events[:0], l.globals[:0], l.results[:0], 0
	l.work.reset()
	l.work.add(start.addr, &start.path)
	for i := 0; i < len(l.work.list) && steps > 0; i++ {
		steps -= f.run(l.work.list[i].addr, &l.work.list[i].path, depth, steps)
	}
	l.met = l.step.Met
	return &l.valueUses
}

func (l *level) note(e event) {
	const maxEvents = 64
	if len(l.events) < maxEvents && !slices.Contains(l.events, e) {
		l.events = append(l.events, e)
	}
}

// run follows a value up to the next branch, and returns the number of instructions.
func (f *follower) run(addr vaddr.In, path *arch.Path, depth, limit int) (steps int) {
	l := &f.levels[depth]
	for step := &l.step; ; addr = step.End() {
		found := f.Arch.Follow(f.File, addr, path, limit-steps, step)
		if steps += step.Count; !found {
			return steps
		}
		if depth == tracing {
			f.noteArrival(step, path)
		} else if step.Effect != 0 {
			if effect := f.noteStore(l, step); effect&^(arch.UsesOffset|arch.MaybeStale) != 0 || effect&arch.UsesOffset != 0 && step.Flow != arch.Next {
				l.note(event{step.Addr, effect, uint8(depth)})
			}
		}
		if depth == 0 && len(step.Paths) > 0 {
			f.noteLocals(step, path)
		}
		if step.Copies {
			f.followCopy(&step.Inst, path, depth)
		}
		if !step.Stops() {
			for i := range step.Paths {
				l.work.add(step.End(), &step.Paths[i])
			}
		}
		switch {
		case !step.Stays:
			return steps
		case step.Flow == arch.CondJump && step.IsLocal: // as most branches are
			l.work.add(step.End(), path)
			l.work.add(step.Target, path)
			return steps
		case step.Flow != arch.Next:
			f.branch(step, path, depth)
			return steps
		}
	}
}

// noteStore records a store to a variable, and returns the step's other effects.
func (f *follower) noteStore(l *level, step *arch.Step) arch.Effect {
	place, stores := step.Place, arch.StoresGlobally
	// If an instruction holds only a part of the address, its reference has the whole.
	if step.Effect&arch.Escapes != 0 {
		if target, ok := f.accessedBy(step.Addr, Write); ok {
			place, stores = target, arch.Escapes
		} else if target, ok := f.variableStoredBy(&step.Inst); ok {
			// It still counts as lost, since the register may hold other addresses as well.
			l.globals = appendNew(l.globals, state{target, step.Stored})
		}
	}
	if step.Effect&stores != 0 {
		l.globals = appendNew(l.globals, state{place, step.Stored})
	}
	return step.Effect &^ stores
}

// accessedBy returns the target of the reference that starts an instruction, if it has that use.
func (f *follower) accessedBy(addr vaddr.In, use Use) (target vaddr.In, ok bool) {
	if id := f.RangeAt(addr); id != None {
		for _, refs := range [...][]Ref{f.RefsOf(id), f.Derived} {
			if i, found := slices.BinarySearchFunc(refs, Ref{Site: addr}, bySite); found && refs[i].Use == use {
				return refs[i].Target, true
			}
		}
	}
	return 0, false
}

func appendNew[T comparable](list []T, item T) []T {
	if len(list) < maxItems && !slices.Contains(list, item) {
		list = append(list, item)
	}
	return list
}

// branch sends the value on past a change of flow.
func (f *follower) branch(inst *arch.Step, path *arch.Path, depth int) {
	l, end, target := &f.levels[depth], inst.End(), inst.Target
	flow := inst.Flow
	isIndirect := flow == arch.IndirectCall || flow == arch.IndirectJump
	switch {
	case !isIndirect || target != 0:
	case inst.Load != 0:
		target, _ = f.accessedBy(inst.Load, Read)
	case depth != tracing && !inst.Enters:
		target = f.calleeOf(&inst.Inst, path)
	}
	var known byteFunction
	isKnown := false
	if !inst.IsLocal {
		known, isKnown = f.byteFunctions[target]
	}
	if isKnown && path.Depth == 0 {
		if effect := known.effectOn(f.Arch.ArgumentNumber(path.Reg)); effect != 0 {
			l.note(event{inst.Addr, effect, uint8(depth)})
		}
	}
	if known.copies() && flow.IsCall() {
		f.followCopy(&inst.Inst, path, depth)
	}
	// A call through a GOT slot or a variable is taken to lead to what that holds at first.
	if isIndirect && target != 0 {
		slot := cellsIn(f.cells, vaddr.Between(target, target+1))
		// The slot of a PLT entry leads back to the PLT only until it is filled in.
		if len(slot) > 0 && f.isInPLT(slot[0].value) && f.isInPLT(inst.Addr) {
			return
		} else if len(slot) > 0 {
			target = slot[0].value
		}
		if isCode := len(slot) > 0 || f.RangeAt(target) != None; isCode && flow == arch.IndirectCall {
			flow = arch.Call
		} else if isCode {
			flow = arch.Jump
		}
	}
	switch flow {
	case arch.CondJump:
		l.work.add(end, path)
		fallthrough
	case arch.Jump:
		if !isKnown {
			l.work.add(target, path)
		}
	case arch.IndirectJump:
		for _, sw := range f.Switches[sort.Search(len(f.Switches), func(i int) bool { return f.Switches[i].Jump >= inst.Addr }):] {
			if sw.Jump != inst.Addr {
				break
			}
			// Compilers point a switch's unreachable cases at the end of its function. From there, padding leads into the next.
			padding := f.Funcs[f.RangeAt(inst.Addr)].End()
			for t, i := &f.Tables[sw.Table], uint32(0); i < t.Entries && len(l.work.list) < maxSteps; i++ {
				if to := f.Entry(t, i); to != padding || f.RangeAt(to) != None {
					l.work.add(to, path)
				}
			}
		}
	case arch.Return:
		if f.Arch.IsResult(*path) {
			l.results = appendNew(l.results, *path)
		}
	case arch.Call:
		var arguments []arch.Path
		if f.Arch.ArgumentNumber(path.Reg) >= 0 {
			arguments = append(inst.Paths[:0], *path)
		} else if id := f.RangeAt(inst.Addr); id != None && path.Depth > 0 {
			arguments = f.Arch.PassedSlots(f.File.At(f.Funcs[id].Addr)[:inst.Addr-f.Funcs[id].Addr], *path, inst.Paths[:0])
		}
		for _, argument := range arguments {
			// A pointer to the value is followed less far than the value itself.
			if depth+2*int(argument.Depth) < maxCalls && !isKnown {
				f.call(state{target, argument}, end, depth)
			}
		}
		if len(arguments) > 0 {
			return // the callee may overwrite the slot, and any register
		}
		fallthrough
	case arch.IndirectCall:
		if after, ok := f.Arch.AfterCall(*path); ok && f.mayReturn(target) && f.RangeAt(end) == f.RangeAt(inst.Addr) {
			l.work.add(end, &after)
		}
	}
}

func (f *follower) mayReturn(target vaddr.In) bool {
	if id := f.StartingAt(target); id != None && f.Funcs[id].Name != NoName {
		return f.Funcs[id].Has(returns | fallsOff)
	}
	return !f.isNoReturnImport(target)
}

// call adds what a callee does with its argument.
func (f *follower) call(argument state, end vaddr.In, depth int) {
	l := &f.levels[depth]
	callee := l.callees[argument]
	if callee == nil {
		found := f.follow(argument, depth+1)
		callee = &valueUses{slices.Clone(found.events), slices.Clone(found.globals), slices.Clone(found.results), found.met}
		if l.callees == nil {
			l.callees = map[state]*valueUses{}
		}
		l.callees[argument] = callee
	}
	l.step.Met |= callee.met
	for _, e := range callee.events {
		l.note(e)
	}
	for _, global := range callee.globals {
		l.globals = appendNew(l.globals, global)
	}
	if len(callee.results) > 0 && f.RangeAt(end) != None {
		for i := range callee.results {
			l.work.add(end, &callee.results[i])
		}
	}
}

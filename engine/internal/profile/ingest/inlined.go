package ingest

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/machines"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

// inlinedCalls credits to the callees what ran in their inlined copies. Otherwise the next build would take
// them for cold. The map says only which call a copy replaces, so the copy and the callee are
// decoded side by side to pair their instructions.
type inlinedCalls struct {
	*backMap
	original *elffile.File
	// copies is in output order.
	copies []*copied
	// A copy may hold only part of the callee, and call the rest. exits pairs the original call's
	// address with each place in the callee at which its copy does so.
	exits map[recording.Pair]bool
}

// copied is an instruction of an inlined call.
type copied struct {
	arch.Inst
	addr vaddr.Out
	call *addrmap.Piece
	// old is the callee's instruction that it was copied from. If it has none, as an added jump has not,
	// old is the next one that was copied.
	old vaddr.In
	// ran counts its runs, taken its jumps, and entered the jumps to it from the same copy.
	ran, taken, entered uint64
}

func findInlinedCalls(b *backMap, original *elffile.File) *inlinedCalls {
	in := &inlinedCalls{backMap: b, original: original, exits: map[recording.Pair]bool{}}
	seen := map[vaddr.Out]*copied{}
	for i := range b.pieces {
		if call := &b.pieces[i]; call.Kind == addrmap.Inlined {
			_, callee := decodeAt(original, call.Old)
			in.walk(call, callee, call.New, seen)
		}
	}
	in.copies = slices.SortedFunc(maps.Values(seen), func(a, b *copied) int { return cmp.Compare(a.addr, b.addr) })
	return in
}

// decodeAt returns an instruction, or a trap if there is none, and its target if it has one.
func decodeAt(file *elffile.File, addr vaddr.In) (inst arch.Inst, target vaddr.In) {
	inst, ok := machines.Of(file).Decode(file.At(addr), addr)
	if !ok {
		return arch.Inst{Flow: arch.Trap}, 0
	}
	return inst, inst.Target
}

// walk pairs the copy's instructions from now on with the callee's from old on.
func (in *inlinedCalls) walk(call *addrmap.Piece, old vaddr.In, now vaddr.Out, seen map[vaddr.Out]*copied) {
	for i := in.piece(now); i >= 0 && in.pieces[i].Old == call.Old && seen[now] == nil; i = in.piece(now) {
		inst, decoded := decodeAt(in.optimized, asInput(now))
		target := asOutput(decoded)
		c := &copied{Inst: inst, addr: now, call: call, old: in.advance(call, old, 0)}
		seen[now], now = c, vaddr.Add(now, uint32(inst.Len))
		original, oldTarget := decodeAt(in.original, c.old)
		next := vaddr.Add(c.old, uint32(original.Len))
		switch {
		case inst.Flow == arch.Jump:
			now = target
		case inst.Flow == arch.Call:
			in.exits[recording.Pair{From: call.Old, To: in.code(target)}] = true
		case inst.Flow == arch.CondJump:
			old = next
			if inst.Cond != original.Cond {
				old, oldTarget = oldTarget, next
			}
			in.walk(call, oldTarget, target, seen)
		case inst.Stops():
			return
		case inst.Flow == arch.Next && !inst.IsNop():
			old = next
		}
	}
}

// advance skips, from old on, the callee's instructions that a copy leaves out: padding and jumps. It returns
// where it stops, and records those instructions, and a return that it stops at, as run count times.
func (in *inlinedCalls) advance(call *addrmap.Piece, old vaddr.In, count uint64) vaddr.In {
	const mostPassed = 64
	for range mostPassed {
		inst, target := decodeAt(in.original, old)
		next := vaddr.Add(old, uint32(inst.Len))
		switch {
		case count > 0 && in.exits[recording.Pair{From: call.Old, To: old}]:
			return old
		case inst.IsNop() || inst.Role == arch.BranchMark:
			record(in.trace.Runs, old, next, count)
			old = next
		case inst.Flow == arch.Jump:
			record(in.trace.Branches, old, target, count)
			old = target
		case inst.Flow == arch.Return:
			record(in.trace.Branches, old, call.OldEnd(), count)
			return old
		default:
			return old
		}
	}
	return old
}

func record(counts map[recording.Pair]uint64, from, to vaddr.In, count uint64) {
	if count > 0 {
		recording.Count(counts, recording.Pair{From: from, To: to}, count)
	}
}

// from returns the copied instructions from addr on.
func (in *inlinedCalls) from(addr vaddr.Out) []*copied {
	return in.copies[sort.Search(len(in.copies), func(i int) bool { return in.copies[i].addr >= addr }):]
}

// at returns the copied instruction at addr, or nil.
func (in *inlinedCalls) at(addr vaddr.Out) *copied {
	if list := in.from(addr); len(list) > 0 && list[0].addr == addr {
		return list[0]
	}
	return nil
}

// instruction returns the original's instruction that the one at addr does the work of.
func (in *inlinedCalls) instruction(addr vaddr.Out) vaddr.In {
	if c := in.at(addr); c != nil {
		return c.old
	}
	return in.code(addr)
}

// takeBranch counts a branch from a copy or into the middle of one. It returns false for any other.
func (in *inlinedCalls) takeBranch(pair outPair, count uint64) bool {
	from, to := in.at(pair.From), in.at(pair.To)
	switch {
	case from == nil && (to == nil || to.addr == to.call.New):
		return false
	case from == nil:
		record(in.trace.Branches, in.code(pair.From), to.call.OldEnd(), count)
	case from.Flow == arch.IndirectCall || from.Flow == arch.IndirectJump:
		record(in.trace.Branches, from.old, in.code(pair.To), count)
	default:
		from.taken += count
		if to != nil && to.call == from.call {
			to.entered += count
		}
	}
	return true
}

func (in *inlinedCalls) countRun(pair outPair, count uint64) {
	for _, c := range in.from(pair.From) {
		if c.addr > pair.To {
			break
		}
		c.ran += count
	}
}

// replay records what the calls and their callees would have done.
func (in *inlinedCalls) replay() {
	for _, c := range in.copies {
		if c.addr == c.call.New {
			_, callee := decodeAt(in.original, c.call.Old)
			in.jump(c.call, c.call.Old, callee, c.ran-min(c.ran, c.entered))
		}
		original, target := decodeAt(in.original, c.old)
		next, onward := vaddr.Add(c.old, uint32(original.Len)), c.ran
		if c.Flow == arch.CondJump {
			taken := c.taken
			onward -= min(onward, taken)
			if c.Cond != original.Cond {
				taken, onward = onward, taken
			}
			in.jump(c.call, c.old, target, taken)
		} else if c.Flow != arch.Next || c.IsNop() {
			continue
		}
		record(in.trace.Runs, c.old, next, onward)
		in.advance(c.call, next, onward)
	}
}

func (in *inlinedCalls) jump(call *addrmap.Piece, from, to vaddr.In, count uint64) {
	record(in.trace.Branches, from, to, count)
	in.advance(call, to, count)
}

package ingest

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

// inlinedCalls gives back to the callees what their inlined copies ran. Otherwise the
// next build would take them for cold. The map only says which call a copy stands for.
type inlinedCalls struct {
	*backMap
	original, optimized *elffile.File
	// copies is in output order.
	copies []*copied
	// exits holds a call's address with each place at which its copy calls the rest of the callee.
	exits map[recording.Pair]bool
}

// copied is an instruction of an inlined call.
type copied struct {
	amd64.Inst
	addr uint32
	call *addrmap.Piece
	// old is the callee's next instruction that is no jump or padding.
	old uint32
	// ran counts its runs, taken its jumps, and entered the jumps to it from the same copy.
	ran, taken, entered uint64
}

func findInlinedCalls(b *backMap, original, optimized *elffile.File) *inlinedCalls {
	in := &inlinedCalls{backMap: b, original: original, optimized: optimized, exits: map[recording.Pair]bool{}}
	seen := map[uint32]*copied{}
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
func decodeAt(file *elffile.File, addr uint32) (inst amd64.Inst, target uint32) {
	code := file.At(addr)
	if !amd64.Decode(code, &inst) {
		return amd64.Inst{Flow: amd64.Trap}, 0
	}
	return inst, addr + uint32(inst.Len) + uint32(inst.Imm(code))
}

// walk pairs the copy's instructions from now on with the callee's from old on.
func (in *inlinedCalls) walk(call *addrmap.Piece, old, now uint32, seen map[uint32]*copied) {
	for i := in.piece(now); i >= 0 && in.pieces[i].Old == call.Old && seen[now] == nil; i = in.piece(now) {
		inst, target := decodeAt(in.optimized, now)
		c := &copied{Inst: inst, addr: now, call: call, old: in.advance(call, old, 0)}
		seen[now], now = c, now+uint32(inst.Len)
		original, oldTarget := decodeAt(in.original, c.old)
		switch next := c.old + uint32(original.Len); {
		case inst.Flow == amd64.Jump:
			now = target
		case inst.Flow == amd64.Call:
			in.exits[recording.Pair{From: call.Old, To: in.code(target)}] = true
		case inst.Flow == amd64.CondJump:
			if old = next; inst.Cond() != original.Cond() {
				old, oldTarget = oldTarget, next
			}
			in.walk(call, oldTarget, target, seen)
		case inst.Stops():
			return
		case inst.Flow == amd64.Next && !inst.IsNop():
			old = next
		}
	}
}

// advance passes what a copy leaves out, from old on, and records that as run count times.
func (in *inlinedCalls) advance(call *addrmap.Piece, old uint32, count uint64) uint32 {
	const mostPassed = 64
	for range mostPassed {
		inst, target := decodeAt(in.original, old)
		switch next := old + uint32(inst.Len); {
		case count > 0 && in.exits[recording.Pair{From: call.Old, To: old}]:
			return old
		case inst.IsNop() || inst.IsEndBranch():
			record(in.trace.Runs, old, next, count)
			old = next
		case inst.Flow == amd64.Jump:
			record(in.trace.Branches, old, target, count)
			old = target
		case inst.Flow == amd64.Return:
			record(in.trace.Branches, old, call.Old+call.OldSize, count)
			return old
		default:
			return old
		}
	}
	return old
}

func record(counts map[recording.Pair]uint64, from, to uint32, count uint64) {
	if count > 0 {
		recording.Count(counts, recording.Pair{From: from, To: to}, count)
	}
}

// from returns the copied instructions from addr on.
func (in *inlinedCalls) from(addr uint32) []*copied {
	return in.copies[sort.Search(len(in.copies), func(i int) bool { return in.copies[i].addr >= addr }):]
}

// at returns the copied instruction at addr, or nil.
func (in *inlinedCalls) at(addr uint32) *copied {
	if list := in.from(addr); len(list) > 0 && list[0].addr == addr {
		return list[0]
	}
	return nil
}

// instruction returns the original's instruction that the one at addr does the work of.
func (in *inlinedCalls) instruction(addr uint32) uint32 {
	if c := in.at(addr); c != nil {
		return c.old
	}
	return in.code(addr)
}

// takeBranch reports whether it has accounted for a branch, as one from or into the middle of a copy.
func (in *inlinedCalls) takeBranch(pair recording.Pair, count uint64) bool {
	from, to := in.at(pair.From), in.at(pair.To)
	switch {
	case from == nil && (to == nil || to.addr == to.call.New):
		return false
	case from == nil:
		record(in.trace.Branches, in.code(pair.From), to.call.Old+to.call.OldSize, count)
	case from.Flow == amd64.IndirectCall || from.Flow == amd64.IndirectJump:
		record(in.trace.Branches, from.old, in.code(pair.To), count)
	default:
		if from.taken += count; to != nil && to.call == from.call {
			to.entered += count
		}
	}
	return true
}

func (in *inlinedCalls) countRun(pair recording.Pair, count uint64) {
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
		next, onward := c.old+uint32(original.Len), c.ran
		if c.Flow == amd64.CondJump {
			taken := c.taken
			if onward -= min(onward, taken); c.Cond() != original.Cond() {
				taken, onward = onward, taken
			}
			in.jump(c.call, c.old, target, taken)
		} else if c.Flow != amd64.Next || c.IsNop() {
			continue
		}
		record(in.trace.Runs, c.old, next, onward)
		in.advance(c.call, next, onward)
	}
}

func (in *inlinedCalls) jump(call *addrmap.Piece, from, to uint32, count uint64) {
	record(in.trace.Branches, from, to, count)
	in.advance(call, to, count)
}

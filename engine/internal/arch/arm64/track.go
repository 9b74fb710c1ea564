package arm64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
)

// tracker is a forward data-flow analysis. It works out which page, address or jump target each register is
// sure to hold at each instruction of a function, through moves and through the stack slots that values are spilled to.
//
//	adrp x19, f               x19: the page of f
//	cbz  x0, 1f
//	add  x1, x19, :lo12:f     x1: the address f
//	1:                        x19 is still known here, and x1 is not
//
// What is known at a block only shrinks, so each is visited a few times at most. The scan and the proof of jumps
// both use it, as a client that supplies the edges of indirect jumps and looks at the result.
type tracker struct {
	*decoder
	client client
	// values holds what each instruction has defined, at its position plus one.
	values []value
	// blockAt and cameFrom run parallel to the instructions, and hold a block that starts there, and a jump to there, plus one.
	blockAt, cameFrom []int32
	blocks            []block
	queue             []int32
	// concerns runs parallel too. The registers in it are filled in only if onlyAddresses is set.
	concerns      []concerns
	onlyAddresses bool
	// unreached counts the blocks that no edge has led to yet.
	unreached int
	// current is the state at the instruction that is being visited.
	current state
	// unwritten holds the registers that each instruction leaves alone, or 0 until that is asked.
	unwritten []arch.RegSet
	// isFinal is set for the last pass, in which the values no longer change.
	isFinal bool
	// targetsMet says that the current join has given a jump more places to go to.
	targetsMet bool
}

// client is a user of the tracker.
type client interface {
	// step sees each instruction before it takes effect. It reports whether it has updated the state itself.
	step(i int, s *state) (isDone bool)
	// returns says whether the call i comes back.
	returns(i int) likelihood
	// likelySource returns the hub that probably leads to the blocks which no known edge does, or -1.
	likelySource() int32
	// leave sees each state that goes on to another block or past the end, in the last pass.
	leave(s *state)
	// seesOnlyAddresses says that step need not see the instructions that have nothing to do with a page or an address, nor know what is computed.
	seesOnlyAddresses() bool
}

// likelihood says whether an edge is taken. One that is in doubt counts only for a block that has no other.
type likelihood uint8

const (
	surely likelihood = iota
	doubtfully
	never
)

// block is a run of instructions that is entered only at its start. A hub has no instructions, and leads to its targets.
type block struct {
	state
	first               int32
	targets             []int
	isReached, isQueued bool
	// followsCall says that the block was first reached by a doubtful edge.
	followsCall bool
	// isIdle says that its last visit knew nothing, and stepped through no instruction.
	isIdle bool
}

// solve runs to the fixed point, and then goes through the function once more, in the order of the listing.
func (t *tracker) solve(d *decoder, c client, entries []int) {
	t.reset(d, c)
	t.findBlocks(entries)
	// Code that only later code leads to should get its state from there, so it waits for the second round.
	for _, isLastRound := range []bool{false, true} {
		for i := 0; i < len(d.words) && t.unreached > 0; i++ {
			if id := t.blockAt[i] - 1; id >= 0 && !t.blocks[id].isReached && (isLastRound || i == 0 || t.cameFrom[i] == 0) && !t.isPadding(i) {
				t.seed(i)
			}
		}
	}
	t.isFinal = true
	for i := 0; i < len(d.words); i++ {
		if id := t.blockAt[i] - 1; id >= 0 && t.blocks[id].isReached && !t.blocks[id].isIdle {
			i = t.visit(id)
		}
	}
}

func (t *tracker) reset(d *decoder, c client) {
	n := len(d.words)
	t.decoder, t.client, t.onlyAddresses, t.isFinal, t.blocks, t.unreached = d, c, c.seesOnlyAddresses(), false, t.blocks[:0], 0
	t.values, t.blockAt, t.cameFrom = flat.Cleared(t.values, n+1), flat.Cleared(t.blockAt, n+1), flat.Cleared(t.cameFrom, n+1)
	t.unwritten, t.concerns = flat.Cleared(t.unwritten, n), flat.Cleared(t.concerns, n)
	if list := t.concerns; t.onlyAddresses {
		for i, word := range d.words {
			list[i] = word.concerns()
		}
	}
}

func (t *tracker) findBlocks(entries []int) {
	t.startBlock(0)
	for _, i := range entries {
		t.startBlock(i)
	}
	for _, position := range t.notable {
		i := int(position)
		inst := &t.listing.Insts[i]
		switch inst.Flow {
		case arch.Next:
			if t.words[i].mayHoldWholeAddress(t.file) {
				t.concerns[i] |= takesAddress
			}
		case arch.Jump, arch.CondJump:
			if target, _ := t.Find(inst.Target); target >= 0 {
				t.startBlock(target)
				t.cameFrom[target] = position + 1
				t.concerns[i] |= jumpsWithin
			} else {
				t.concerns[i] |= leaves
			}
		case arch.IndirectJump:
			t.concerns[i] |= leaves | takesAddress // since even a jump at which nothing is known counts for its hub
		default:
			t.concerns[i] |= leaves
		}
		if i+1 == len(t.words) {
			t.concerns[i] |= endsBlock
		} else if !t.follows(i+1) || inst.Flow.IsCall() && t.client.returns(i) == never {
			t.startBlock(i + 1)
		}
	}
}

// seed starts from the block at i, which no known edge leads to.
func (t *tracker) seed(i int) {
	t.current = state{}
	if hub := t.client.likelySource(); hub >= 0 {
		t.current, t.blocks[hub].targets = t.blocks[hub].state, append(t.blocks[hub].targets, i)
	}
	t.propagate(t.blockAt[i]-1, &t.current, surely)
	// The queue grows as it is read.
	for n := 0; n < len(t.queue); n++ {
		t.blocks[t.queue[n]].isQueued = false
		t.visit(t.queue[n])
	}
	t.queue = t.queue[:0]
}

func (t *tracker) addBlock(first int, targets []int) int32 {
	// The values are large, and only those in state.known are ever read, so an earlier function's may stay.
	t.blocks = slices.Grow(t.blocks, 1)[:len(t.blocks)+1]
	b := &t.blocks[len(t.blocks)-1]
	b.first, b.targets, b.isReached, b.isQueued, b.followsCall = int32(first), targets, false, false, false
	t.unreached++
	return int32(len(t.blocks) - 1)
}

func (t *tracker) startBlock(i int) {
	if t.blockAt[i] != 0 {
		return
	}
	if t.blockAt[i] = t.addBlock(i, nil) + 1; i > 0 {
		t.concerns[i-1] |= endsBlock
	}
}

// addHub returns a new hub. Its targets may lie inside blocks, which are then cut.
func (t *tracker) addHub(targets []int) int32 {
	for _, i := range slices.Sorted(slices.Values(targets)) {
		before := i
		for t.blockAt[before] == 0 {
			before--
		}
		if id := t.blockAt[before] - 1; before != i && t.blocks[id].isReached {
			t.enqueue(id)
		}
		t.startBlock(i)
	}
	return t.addBlock(-1, targets)
}

// isPadding reports whether the block at i has nothing that is meant to run.
func (t *tracker) isPadding(i int) bool {
	for t.listing.Insts[i].IsPadding() {
		if i++; i == len(t.words) || t.blockAt[i] != 0 {
			return true
		}
	}
	return false
}

func (t *tracker) enqueue(id int32) {
	if b := &t.blocks[id]; !b.isQueued {
		b.isQueued, t.queue = true, append(t.queue, id)
	}
}

// visit takes a block's state through it and along its edges. It returns the position of its last instruction.
func (t *tracker) visit(id int32) (last int) {
	s, first := &t.current, int(t.blocks[id].first)
	*s = t.blocks[id].state
	for _, i := range t.blocks[id].targets {
		t.propagate(t.blockAt[i]-1, s, surely)
	}
	if first < 0 {
		return first
	}
	isIdle := s.known == 0 && len(s.slots) == 0
	steps, edges := t.watched(s)
	for i, list := first, t.concerns; ; i++ {
		for t.onlyAddresses && list[i]&(steps|edges) == 0 {
			i++
		}
		if !t.onlyAddresses || list[i]&steps != 0 {
			if !t.client.step(i, s) {
				t.step(i, s)
			}
			if isIdle = false; t.onlyAddresses {
				steps, edges = t.watched(s)
			}
		}
		if list[i]&jumpsWithin != 0 {
			target, _ := t.Find(t.listing.Insts[i].Target)
			t.propagate(t.blockAt[target]-1, s, surely)
		}
		if list[i]&endsBlock != 0 {
			t.fallThrough(first, i+1, s)
			t.blocks[id].isIdle = isIdle
			return i
		}
	}
}

// watched returns the instructions that matter to a client of addresses in a state: those to step through, and those with edges.
func (t *tracker) watched(s *state) (steps, edges concerns) {
	steps = takesAddress | concerns(s.known)
	if len(s.slots) > 0 {
		steps |= 1<<sp | 1<<fp
	}
	switch {
	case !t.isFinal:
		return steps, jumpsWithin | endsBlock
	case steps == takesAddress:
		return steps, endsBlock
	}
	return steps | leaves, jumpsWithin | endsBlock
}

// fallThrough takes the state from the instructions first to end on to the next block, if execution may get there.
func (t *tracker) fallThrough(first, end int, s *state) {
	if !t.follows(end) {
		if t.isFinal && !t.listing.Insts[end-1].Stops() {
			t.client.leave(s)
		}
		return
	}
	onward := surely
	if last := t.lastRunning(first, end); last >= 0 && t.listing.Insts[last].Flow.IsCall() {
		onward = t.client.returns(last)
	}
	if onward != never {
		t.propagate(t.blockAt[end]-1, s, onward)
	}
}

// propagate joins the state at the end of an edge into a block.
func (t *tracker) propagate(id int32, s *state, edge likelihood) {
	if t.onlyAddresses {
		s.computed = 0 // or it would be a reason for more visits
	}
	switch b := &t.blocks[id]; {
	case t.isFinal:
		t.client.leave(s)
	case !b.isReached:
		b.state, b.isReached, b.followsCall = *s, true, edge == doubtfully
		t.unreached--
		t.enqueue(id)
	case edge == doubtfully && !b.followsCall:
	case t.join(&b.state, s):
		t.enqueue(id)
	}
}

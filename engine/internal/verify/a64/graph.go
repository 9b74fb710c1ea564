package a64

import (
	"slices"
	"sort"
)

// Certainty says how sure it is that execution can take a way.
type Certainty uint8

const (
	// Doubtful ways are guesses: from a call that may never return, or from a jump with unknown targets.
	Doubtful Certainty = iota
	// Likely ways lead to a switch's cases, to labels, or on from a call whose callee is seen to return.
	Likely
	// Sure ways are direct jumps, and the way on from an instruction, unless that is from a call to where other ways lead too.
	Sure
	// Straight ways lead only from one instruction to the next, with no other way in or out.
	Straight
)

// Graph is the instructions of one function, by their positions, and the ways between them.
type Graph struct {
	Words []Word
	// Entry is where the function's callers come in.
	Entry int
	// Returns reports whether the function at an address is seen to return.
	Returns func(callee uint32) bool

	parts []part
	marks []marks
	// out holds the ways that Link has added. in holds their reverse, and once hasJumpsIn is set that of the direct jumps.
	out, in    map[int][]way
	hasJumpsIn bool
	walk
}

// part is a run of words from the position first on.
type part struct {
	addr  uint32
	first int
}

type marks uint8

const (
	isJoin marks = 1 << iota
	endsPart
	hasLinks
)

type way struct {
	other     int
	certainty Certainty
}

// Reset empties the graph, and keeps its memory.
func (g *Graph) Reset() {
	g.Words, g.parts, g.marks, g.out, g.in, g.hasJumpsIn = g.Words[:0], g.parts[:0], g.marks[:0], nil, nil, false
}

// Add appends the code at addr. Parts must come in the order of their addresses.
func (g *Graph) Add(addr uint32, code []byte) {
	if len(code) < Size {
		return
	}
	g.parts = append(g.parts, part{addr, len(g.Words)})
	for ; len(code) >= Size; code = code[Size:] {
		g.Words = append(g.Words, At(code))
	}
}

// Finish finds the targets of the direct jumps. The words must not change afterwards.
func (g *Graph) Finish() {
	g.marks = slices.Grow(g.marks, len(g.Words))[:len(g.Words)]
	clear(g.marks)
	for n, p := range g.parts {
		if end := g.end(n); n+1 == len(g.parts) || p.addr+uint32(end-p.first)*Size != g.parts[n+1].addr {
			g.marks[end-1] |= endsPart
		}
	}
	for i, w := range g.Words {
		if !w.isControl() {
			continue
		}
		if to, ok := g.jumpTarget(i); ok {
			g.marks[to] |= isJoin
		}
	}
}

func (g *Graph) end(n int) int {
	if n+1 < len(g.parts) {
		return g.parts[n+1].first
	}
	return len(g.Words)
}

// Addr returns the address of instruction i.
func (g *Graph) Addr(i int) uint32 {
	p := g.parts[0]
	if len(g.parts) > 1 {
		p = g.parts[sort.Search(len(g.parts), func(n int) bool { return g.parts[n].first > i })-1]
	}
	return p.addr + uint32(i-p.first)*Size
}

// Find returns the position of the instruction at addr.
func (g *Graph) Find(addr uint32) (i int, ok bool) {
	n := sort.Search(len(g.parts), func(n int) bool { return g.parts[n].addr > addr }) - 1
	if n < 0 || addr%Size != 0 {
		return 0, false
	}
	i = g.parts[n].first + int((addr-g.parts[n].addr)/Size)
	return i, i < g.end(n)
}

func (g *Graph) jumpTarget(i int) (int, bool) {
	if w := g.Words[i]; w.isControl() && w.IsRelative() && w.Flow() != Call {
		return g.Find(Target(w, g.Addr(i)))
	}
	return 0, false
}

// IsJoin reports whether any way leads to instruction i other than from the one before.
func (g *Graph) IsJoin(i int) bool { return g.marks[i]&isJoin != 0 }

// AddHub returns a position with no instruction, so that many jumps can share the ways on from it.
func (g *Graph) AddHub() int {
	g.marks = append(g.marks, 0)
	return len(g.marks) - 1
}

// Link adds a way that no instruction shows.
func (g *Graph) Link(from, to int, c Certainty) {
	if g.out == nil {
		g.out = map[int][]way{}
	}
	g.out[from] = append(g.out[from], way{to, c})
	g.addWayIn(from, to, c)
	g.marks[from] |= hasLinks
	g.marks[to] |= isJoin
}

func (g *Graph) addWayIn(from, to int, c Certainty) {
	if g.in == nil {
		g.in = map[int][]way{}
	}
	g.in[to] = append(g.in[to], way{from, c})
}

// waysIn returns those to a join, but for the one from the instruction before. Few walks go back as far as a join, so the first lists them.
func (g *Graph) waysIn(to int) []way {
	for i := 0; !g.hasJumpsIn && i < len(g.Words); i++ {
		if target, ok := g.jumpTarget(i); ok {
			g.addWayIn(i, target, Sure)
		}
	}
	g.hasJumpsIn = true
	return g.in[to]
}

// LastBefore returns the last instruction before i that is no padding, or else the first at which there is another way in.
func (g *Graph) LastBefore(i int) Word {
	for i--; i > 0 && (g.Words[i] == Nop || g.Words[i].StopsSpeculation()) && !g.IsJoin(i); {
		i--
	}
	return g.Words[max(i, 0)]
}

// runsOn reports whether the way from instruction i to the next is at least so sure.
func (g *Graph) runsOn(i int, least Certainty) bool {
	if i >= len(g.Words) || g.marks[i]&endsPart != 0 || !g.Words[i].IsSimple() && g.Words[i].Flow().Stops() {
		return false
	}
	if least == Doubtful || !g.IsJoin(i+1) || !g.LastBefore(i+1).Flow().IsCall() {
		return true
	}
	return least == Likely && g.Words[i].Flow() == Call && g.Returns(Target(g.Words[i], g.Addr(i)))
}

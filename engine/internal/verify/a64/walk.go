package a64

// A walk follows values forwards to the instructions that read them, or backwards to those that make them. It goes through
// moves, and through the slots of the frame that registers are spilled to. It takes all ways that are sure enough,
// so it finds what happens on some path.
//
//	adrp x19, f              Writers of x1 at the add: this
//	str  x19, [sp, #8]
//	...
//	ldr  x1, [sp, #8]
//	add  x0, x1, :lo12:f     Readers of x19 after the adrp: this
//
// Values with the same tag are followed as one from where they meet, and no more than two tags from there on.
// So the cost is at most that of going through the function twice for each register and slot.

// Value is what a register holds next to the instruction At.
type Value struct {
	At  int
	Reg Reg
	Tag uint64
}

// Meeting is an instruction that a walk has found for a value, and the register that it has the value in.
type Meeting struct {
	At  int
	Reg Reg
	Of  Value
	// IsPassing says that the instruction does not read the value itself. It is a call that may take it as an
	// argument, or it is where a Straight walk has had to stop.
	IsPassing bool
}

// Outside is the position of the writers that come before the function.
const Outside = -1

// place is a register, or the slot at an offset from one.
type place struct {
	reg    Reg
	isSlot bool
	offset int32
}

type spot struct {
	at int
	place
}

type holder struct {
	spot
	of int
}

type walk struct {
	values []Value
	least  Certainty
	lost   Set
	work   []holder
	seen   map[spot][2]uint64
	found  []Meeting
}

func (g *Graph) begin(values []Value, least Certainty, lost Set) {
	// Clearing a map takes as long as its largest size.
	const small = 64
	if g.values, g.least, g.lost, g.found = values, least, lost, nil; g.seen == nil || len(g.seen) > small {
		g.seen = map[spot][2]uint64{}
	}
	clear(g.seen)
}

// push notes more work. Where several ways may come together, it leaves out what has been there.
func (g *Graph) push(h holder, at int, isShared bool) {
	if h.at = at; isShared {
		tag := g.values[h.of].Tag
		tags, known := g.seen[h.spot]
		if !known {
			tags[0] = tag
		} else if tags[0] != tags[1] || tags[0] == tag {
			return
		}
		tags[1] = tag
		g.seen[h.spot] = tags
	}
	g.work = append(g.work, h)
}

func (g *Graph) drain(step func(holder)) {
	for len(g.work) > 0 {
		h := g.work[len(g.work)-1]
		g.work = g.work[:len(g.work)-1]
		step(h)
	}
}

func (g *Graph) meet(h holder, isPassing bool) {
	g.found = append(g.found, Meeting{h.at, h.reg, g.values[h.of], isPassing})
}

func (h holder) in(p place) holder {
	h.place = p
	return h
}

// Readers returns the instructions that read the values, each of which is the one after its instruction. A call loses a set of registers.
func (g *Graph) Readers(values []Value, least Certainty, lost Set) []Meeting {
	g.begin(values, least, lost)
	for n, v := range values {
		g.goOn(holder{spot{v.At, place{reg: v.Reg}}, n})
		g.drain(g.stepForwards)
	}
	return g.found
}

// goOn sends a value from after an instruction to before the next ones.
func (g *Graph) goOn(h holder) {
	if g.least == Straight && (g.Words[h.at].Flow() != Next || g.marks[h.at]&endsPart != 0 || g.IsJoin(h.at+1)) {
		g.meet(h, true)
		return
	}
	if g.marks[h.at]&hasLinks != 0 {
		for _, w := range g.out[h.at] {
			if w.certainty >= g.least {
				g.push(h, w.other, true)
			}
		}
	}
	if h.at >= len(g.Words) {
		return
	}
	if to, ok := g.jumpTarget(h.at); ok {
		g.push(h, to, true)
	}
	if g.runsOn(h.at, g.least) {
		g.push(h, h.at+1, g.IsJoin(h.at+1))
	}
}

// effects returns what instruction i does with registers and the frame. Its access has a Count of 0 if it is not to the frame.
func (g *Graph) effects(i int) (w Word, reads, writes Set, frame Access) {
	if i >= len(g.Words) {
		return Nop, 0, 0, frame
	}
	w = g.Words[i]
	reads, writes = w.Registers()
	if w.isControl() && w.Flow().IsCall() {
		writes |= g.lost
	} else if base := w.Rn(); base == SP || base == FP {
		if a, ok := w.Access(); ok && a.InFrame() {
			frame = a
		}
	}
	return w, reads, writes, frame
}

func (a *Access) slot(n int32) place { return place{a.Base, true, a.Offset + n*a.Size} }

func (a *Access) overwrites(p place) bool {
	return p.isSlot && a.Count > 0 && !a.Loads && a.Base == p.reg && a.Offset < p.offset+8 && p.offset < a.Offset+a.Count*a.Size
}

func (g *Graph) stepForwards(h holder) {
	w, reads, writes, frame := g.effects(h.at)
	isCopied := false
	for n := int32(0); n < frame.Count && frame.MovesWords(); n++ {
		if r := (place{reg: frame.Data[n]}); frame.Loads && h.place == frame.slot(n) && r.reg != SP {
			g.goOn(h.in(r))
		} else if !frame.Loads && h.place == r {
			isCopied = true
			g.goOn(h.in(frame.slot(n)))
		}
	}
	switch {
	case h.isSlot || isCopied:
	case reads.Has(h.reg) && w.IsMove():
		g.goOn(h.in(place{reg: w.Rd()}))
	case reads.Has(h.reg):
		g.meet(h, false)
	case Arguments.Has(h.reg) && w.isControl() && w.Flow().IsCall():
		g.meet(h, true)
	}
	if !writes.Has(h.reg) && !frame.overwrites(h.place) {
		g.goOn(h)
	}
}

// Writers returns the instructions that make the values, each of which is the one before its instruction.
func (g *Graph) Writers(values []Value, least Certainty) []Meeting {
	g.begin(values, least, AlwaysLost)
	for n, v := range values {
		g.goBack(holder{spot{v.At, place{reg: v.Reg}}, n})
		g.drain(g.stepBackwards)
	}
	return g.found
}

// goBack sends a value from before an instruction to after those that lead to it.
func (g *Graph) goBack(h holder) {
	if h.at == g.Entry {
		g.meet(holder{spot{Outside, h.place}, h.of}, false)
	}
	if g.IsJoin(h.at) {
		for _, w := range g.waysIn(h.at) {
			if w.certainty >= g.least {
				g.push(h, w.other, true)
			}
		}
	}
	if before := h.at - 1; before >= 0 && h.at < len(g.Words) && g.runsOn(before, g.least) {
		g.push(h, before, g.Words[before].isControl())
	}
}

func (g *Graph) stepBackwards(h holder) {
	w, _, writes, frame := g.effects(h.at)
	for n := int32(0); n < frame.Count && frame.MovesWords(); n++ {
		if r := (place{reg: frame.Data[n]}); frame.Loads && h.place == r {
			g.goBack(h.in(frame.slot(n)))
			return
		} else if !frame.Loads && h.place == frame.slot(n) && r.reg != SP {
			g.goBack(h.in(r))
			return
		}
	}
	switch {
	case !writes.Has(h.reg) && !frame.overwrites(h.place):
		g.goBack(h)
	case w.IsMove() && !h.isSlot:
		g.goBack(h.in(place{reg: w.Rm()}))
	default:
		g.meet(h, false)
	}
}

package verify

import (
	"bytes"
	"debug/elf"
	"slices"
	"sync"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// On AArch64, the proof of the code has two stages. The first compares word by word (arm64_words.go and arm64_pieces.go).
// It lets the two halves of an address change, provided that they do so alike in the old body and in every copy.
// A run that goes back and forth between those then meets the same halves as one that stays in either.
// So the second stage can follow values through the input's functions, to show that the halves
// fit (arm64_halves.go), and that the registers which a new switch leaves different are dead (arm64_tables.go).

// arm64Worker is the machine for AArch64.
type arm64Worker struct {
	*worker
	*arm64Facts
	// followed are the ranges whose functions need the second stage.
	followed []*codeRange
	switches []switchUse
	// halves are the relocations for half of a watched address.
	halves []relocatedHalf
	// seams are the input's instructions that have been replaced along with the one before, so that nothing may lead to them.
	seams []vaddr.In
	// These remember answers about the input's code at an address.
	returning map[uint32]bool
	scratch   map[vaddr.In]scratchUse

	graph a64.Graph
}

// arm64Facts are what all workers share.
type arm64Facts struct {
	// checksBranches says that the file asks for BTI, and checksReturns that it asks for a guarded control stack.
	checksBranches, checksReturns bool
	// literals is the data in code sections. halfSites holds the instructions with a relocation for half of an address.
	literals, halfSites addressSet
	// vouched holds the sites of the workers' halves, once they are shown to fit.
	vouched addressSet
	// watchedPages holds the first address of each page with a watched address or a landmark.
	watchedPages func() *addressSet
	// objects are the addresses of the symbols outside the code, in order.
	objects []vaddr.In
}

var arm64Conventions = conventions{
	relative: uint32(elf.R_AARCH64_RELATIVE), indirect: uint32(elf.R_AARCH64_IRELATIVE),
	shortest: a64.Size, mark: "bti", sframeABI: 2, firstSaved: 18, signs: true, beforeAnchor: 256, afterAnchor: a64.PageSize,
}

func (w *arm64Worker) survey() error {
	// GNU_PROPERTY_AARCH64_FEATURE_1_AND, and two of its bits.
	const features, bti, guardedStack = 0xc0000000, 1, 4
	bits := w.in.Property(features)
	w.checksBranches, w.checksReturns = bits&bti != 0, bits&guardedStack != 0
	w.literals, w.halfSites, w.vouched = newAddressSet(w.in.File), newAddressSet(w.in.File), newAddressSet(w.in.File)
	w.watchedPages = sync.OnceValue(w.findWatchedPages)
	w.readSymbols()
	return nil
}

// readSymbols finds the objects, and the data among the code, which runs from each $d to the next $x.
func (w *arm64Worker) readSymbols() {
	symbols := &w.in.Symbols
	var marks []uint64 // address<<1 | 1 for code, so that one integer sort orders by address
	for i := range symbols.List {
		sym := &symbols.List[i]
		switch home, addr := w.in.Home(sym), w.in.Address(sym.Value); {
		case home == nil:
		case !home.IsCode():
			if sym.Size > 0 && !home.Has(elf.SHF_WRITE) {
				w.objects = append(w.objects, addr)
			}
		case !symbols.IsMapping(uint32(i)):
		case symbols.MapsData(uint32(i)):
			marks = append(marks, uint64(addr)<<1)
		default:
			marks = append(marks, uint64(addr)<<1|1)
		}
	}
	slices.Sort(w.objects)
	slices.Sort(marks)
	for i, mark := range marks {
		start := vaddr.In(mark >> 1)
		if s := w.in.SectionAt(start); mark&1 == 0 && s != nil {
			end := s.End()
			if i+1 < len(marks) {
				end = min(end, vaddr.In(marks[i+1]>>1))
			}
			w.literals.add(start, vaddr.Distance(start, end))
		}
	}
}

func (w *arm64Worker) findWatchedPages() *addressSet {
	pages := newAddressSet(w.in.File)
	pages.first &^= a64.PageSize - 1
	for _, set := range []*addressSet{&w.watched, &w.landmarks} {
		for first := range set.groups {
			pages.add(first&^(a64.PageSize-1), 1)
			pages.add((first+63)&^(a64.PageSize-1), 1)
		}
	}
	return &pages
}

// all returns the machines of all workers.
func (w *arm64Worker) all() (machines []*arm64Worker) {
	for i := range w.workers {
		machines = append(machines, arm64Of(&w.workers[i]))
	}
	return machines
}

func arm64Of(w *worker) *arm64Worker {
	m, _ := w.machine.(*arm64Worker)
	return m
}

func (w *arm64Worker) oldWord(addr vaddr.In) a64.Word { return a64.At(w.in.At(addr)) }

func (w *arm64Worker) newWord(addr vaddr.Out) a64.Word { return a64.At(w.out.At(addr)) }

var arm64Kinds = [...]instructionKind{
	a64.Next: ordinary, a64.Call: directCall, a64.IndirectCall: indirectCall, a64.CondJump: conditionalJump, a64.Odd: oddBranch,
	a64.Jump: directJump, a64.IndirectJump: indirectJump, a64.Return: ordinary, a64.Trap: ordinary,
}

func (*arm64Worker) decode(code []byte) instruction {
	word := a64.At(code)
	i := instruction{size: a64.Size, kind: arm64Kinds[word.Flow()], isPlain: true}
	switch {
	case len(code) < a64.Size:
		return instruction{}
	case i.kind == conditionalJump:
		i.distance, i.condition = a64.Target(word, uint32(0)), word.Condition()
	case i.kind == directJump || i.kind == directCall:
		i.distance = a64.Target(word, uint32(0))
	case word == a64.Nop:
		i.kind = nop
	case word == a64.PlainReturn:
		i.kind = plainReturn
	case word.IsBTI():
		i.kind = branchMark
	}
	return i
}

func (w *arm64Worker) decodeAdded(code []byte, addr vaddr.Out) instruction {
	if far, ok := readFarBranch(code, addr); ok {
		return instruction{size: far.size, distance: uint32(far.target - addr), kind: far.kind, isPlain: true}
	}
	return w.decode(code)
}

func (*arm64Worker) isPadding(code []byte) bool {
	// Bytes that make no whole word follow data, and so come first.
	odd := len(code) % a64.Size
	for rest := code[odd:]; len(rest) > 0; rest = rest[a64.Size:] {
		if word := a64.At(rest); word != a64.Nop && !word.IsFiller() {
			return false
		}
	}
	return len(bytes.Trim(code[:odd], "\x00\xd4")) == 0
}

// mayEnter refuses the words that have replaced others, unless they come first: an adrp, or the instruction from a veneer.
func (w *arm64Worker) mayEnter(old vaddr.In, now vaddr.Out) bool {
	before, after := w.oldWord(old), w.newWord(now)
	return now%a64.Size == 0 && (before.WithoutDistance()>>22 == after.WithoutDistance()>>22 || after.IsADRP() || before.Flow() == a64.Jump)
}

func (w *arm64Worker) keepsMark(old vaddr.In, now vaddr.Out) bool {
	word, after := w.oldWord(old), w.newWord(now)
	return !w.checksBranches || !word.TakesCalls() && !word.TakesJumps() || word == after || word.SignsReturnAddress() && after == a64.CallPad
}

// checkTypeHashes has nothing to do: such a hash is data before a function here, which no forwarding jump may cover.
func (*arm64Worker) checkTypeHashes() error { return nil }

func (w *arm64Worker) leavesTypeHash(f *function) bool {
	hash := f.home.Start - a64.Size
	return w.literals.Has(hash) && !w.isPadding(w.in.bytes(hash, a64.Size)) && w.newWord(f.newEntry-a64.Size) != w.oldWord(hash)
}

// explore visits a few of the input's instructions from start on, along direct jumps. visit says whether to go on past one.
func (w *arm64Worker) explore(start vaddr.In, steps int, visit func(addr vaddr.In, word a64.Word) bool) {
	var room [16]vaddr.In
	starts := append(room[:0], start)
	for n := 0; n < len(starts); n++ {
		for addr, code := starts[n], w.in.At(starts[n]); len(code) >= a64.Size && steps > 0; addr, code = addr+a64.Size, code[a64.Size:] {
			word := a64.At(code)
			if steps--; !visit(addr, word) {
				break
			}
			flow := word.Flow()
			if target := a64.Target(word, addr); (flow == a64.Jump || flow == a64.CondJump) && !slices.Contains(starts, target) {
				starts = append(starts, target)
			}
			if flow.Stops() {
				break
			}
		}
	}
}

// returns reports whether the function at callee has a short way to a return, with no call on it.
func (w *arm64Worker) returns(callee uint32) bool {
	returns, known := w.returning[callee]
	if !known {
		w.explore(vaddr.In(callee), 64, func(_ vaddr.In, word a64.Word) bool {
			returns = returns || word.Flow() == a64.Return
			return !returns && !word.Flow().IsCall()
		})
		if w.returning == nil {
			w.returning = map[uint32]bool{}
		}
		w.returning[callee] = returns
	}
	return returns
}

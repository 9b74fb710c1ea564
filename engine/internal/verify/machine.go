package verify

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// machine is the checks that know an instruction set. Each worker has one, which records its findings there. The calls
// are coarse, a fragment or a range at a time, so that the loops over instructions stay concrete.
type machine interface {
	// decode reads the instruction that starts code. decodeAdded also takes for one instruction
	// the several with which a rewrite may branch from addr.
	decode(code []byte) instruction
	decodeAdded(code []byte, addr vaddr.Out) instruction
	// isPadding reports whether code holds only NOPs, traps and zeros.
	isPadding(code []byte) bool
	// mayEnter reports whether a jump may lead to now, where the map has a copy of old.
	mayEnter(old vaddr.In, now vaddr.Out) bool
	// keepsMark reports whether an indirect branch may land at now, if it might at old.
	keepsMark(old vaddr.In, now vaddr.Out) bool

	// findForwardingJump sets f.forward, if the old entry has a jump to the new one.
	findForwardingJump(f *function) error
	// branchesInto reports whether a direct branch in the input's code leads to one of the targets.
	branchesInto(code, targets vaddr.InRange) bool
	// indexTable shows that a claimed jump table has an original, and watches where that ends.
	indexTable(t addrmap.Move) bool
	// checkStaticRelocations goes through some of those of a loaded section.
	checkStaticRelocations(list []elffile.Relocation, s *elffile.Section) error
	// tieOf classifies a static relocation. lead is how far its address lies past its symbol and addend.
	tieOf(r *elffile.Relocation, inCode bool) (kind tieKind, lead vaddr.In)
	// findBound returns the fields and GOT slots from which the code takes addr.
	findBound(code vaddr.InRange, addr vaddr.In) []vaddr.In
	// findGoJumpTables returns the addresses that a Go function's switches jump through.
	findGoJumpTables(function vaddr.InRange) []vaddr.In

	// checkPieces checks those of a fragment, but for the inlined ones.
	checkPieces(f *function, pieces []addrmap.Piece, text []byte) error
	// compareInlined checks the copy of one instruction, which as a jump may have become a call.
	// It returns the copy's size, or 0 if no such copy could do without a frame.
	compareInlined(r *run, asCall bool) (size uint32, err error)
	// compareInPlace checks a part of a range of old code.
	compareInPlace(r *codeRange, part vaddr.InRange) error
	// checkLabels shows that a function does not depend on the distances between its moved labels.
	checkLabels(l *labelSet) error

	// These are steps of Check. survey comes before any other use. checkValueFlow finds the uses of
	// addresses that no single instruction holds. checkTables shows that each copied jump table is faithful.
	survey() error
	checkValueFlow() error
	checkTables() error
	checkTypeHashes() error
	// leavesTypeHash reports whether data stands right before the old entry, and not before the new one.
	leavesTypeHash(f *function) bool
}

// conventions are the numbers that differ between machines.
type conventions struct {
	// relative and indirect are the types of the dynamic relocations whose addend is an address.
	relative, indirect uint32
	// shortest is the size of the shortest instruction.
	shortest uint32
	// filler is the byte between runs of new code, and mark the name of a branch target's mark.
	filler byte
	mark   string
	// These say how far from the address of one variable compilers start others, to reach them all from it.
	beforeAnchor, afterAnchor vaddr.In
	// sframeABI is the machine's number in an .sframe.
	sframeABI byte
	// firstSaved is the first of the registers that CFI mostly has rules for. signs says that it may tell of signed return addresses.
	firstSaved uint64
	signs      bool
}

// pickMachine gives each worker the checks for the input's instruction set.
func (c *checker) pickMachine() {
	newMachine := newAMD64Worker
	if c.conventions = amd64Conventions; elf.Machine(c.in.Header.Machine) == elf.EM_AARCH64 {
		facts := &arm64Facts{}
		c.conventions, newMachine = arm64Conventions, func(w *worker) machine { return &arm64Worker{worker: w, arm64Facts: facts} }
	}
	for i := range c.workers {
		w := &c.workers[i]
		w.checker = c
		w.machine = newMachine(w)
		w.unwinder.firstSaved, w.unwinder.signs = c.conventions.firstSaved, c.conventions.signs
	}
	c.machine = c.serial().machine
}

// instruction is what the shared checks know of one. Its zero value stands for bytes that are none.
type instruction struct {
	// distance counts from its start to the target of a direct branch.
	size, distance uint32
	// condition is that of a conditional jump. The lowest bit negates it.
	condition uint32
	kind      instructionKind
	// isPlain says that a direct branch has no prefix.
	isPlain bool
}

type instructionKind uint8

const (
	undecodable instructionKind = iota
	ordinary
	nop
	branchMark
	directCall
	indirectCall
	directJump
	conditionalJump
	indirectJump
	plainReturn
	oddBranch
)

func (i instruction) isCall() bool { return i.kind == directCall || i.kind == indirectCall }

func (i instruction) isDirectJump() bool { return i.kind == directJump || i.kind == conditionalJump }

// run is a run of the input's instructions with its counterpart in the output.
type run struct {
	old           vaddr.In
	now           vaddr.Out
	before, after []byte
	// moved is the function that the copy belongs to. It is nil for code that is in its old place.
	moved *function
	// next is the piece that follows moved code in its fragment, or nil.
	next *addrmap.Piece
}

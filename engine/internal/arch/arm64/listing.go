package arm64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// decoder is the arch.Decoder.
type decoder struct {
	file    *elffile.File
	listing arch.Listing
	// words runs parallel to the listing. An instruction that the linker has moved to a veneer is back in its place here.
	words []Inst
	// veneered lists the positions of those.
	veneered []int
	// notable lists the positions of the words that are isNotable, and that of the last in each range.
	notable []int32

	// These keep their memory from one function to the next.
	scanner scanner
	tracker tracker
	// parts says which instruction of a dispatch is at each position, while jumps are proved.
	parts []dispatchPart
}

func (d *decoder) Reset() {
	d.listing.Insts, d.words, d.veneered, d.notable = d.listing.Insts[:0], d.words[:0], d.veneered[:0], d.notable[:0]
	d.listing.Reset()
}

func (d *decoder) Append(r vaddr.InRange) bool { return d.appendCode(r, nil) }

// appendCode lists a trap for each word that is data or no instruction, and reports whether there is none of the latter.
func (d *decoder) appendCode(r vaddr.InRange, data []vaddr.InRange) (ok bool) {
	first, firstNotable := len(d.words), len(d.notable)
	d.appendWords(r, data)
	ok = (r.Start|r.End)%instSize == 0
	insts := d.listing.Insts
	for _, i := range d.notable[firstNotable:] {
		word, inst := d.words[i], &insts[i]
		switch addr := inst.Addr; {
		case !word.describe(addr, inst):
			d.words[i], *inst, ok = 0, arch.Inst{Addr: addr, Len: instSize, Flow: arch.Trap, Role: arch.Filler}, false
		case (word == dsbSY || word == isb || word == sb) && int(i) > first:
			if before := &insts[i-1]; before.Flow == arch.Return || before.Flow == arch.IndirectJump || before.Role == arch.Barrier {
				inst.Role = arch.Barrier
			}
		// This is what lld leaves of a call of a weak function that is missing. A copy does as little.
		case word == opBL|1 && r.Has(inst.Target) && !readsBeforeWriting(d.file, inst.Target, lr):
			*inst = arch.Inst{Addr: addr, Len: instSize}
		case inst.Flow == arch.Jump && !r.Has(inst.Target):
			if moved, isVeneer := movedToVeneer(d.file, addr, inst.Target); isVeneer {
				d.words[i], *inst, d.veneered = moved, arch.Inst{Addr: addr, Len: instSize}, append(d.veneered, int(i))
			}
		}
	}
	return ok
}

// appendWords lists each whole word of a range as an ordinary instruction, with zeros in place of data.
func (d *decoder) appendWords(r vaddr.InRange, data []vaddr.InRange) {
	starts, first, start := d.listing.Add(r), len(d.words), elffile.AlignUp(r.Start, instSize)
	if start+instSize > r.End {
		return
	}
	d.words = append(d.words, flat.Records[Inst](d.file.At(start)[:r.End-start])...)
	words := d.words[first:]
	for _, span := range data {
		clear(words[(max(span.Start, start)-start)/instSize : min(int(max(span.End, start)-start+instSize-1)/instSize, len(words))])
	}
	d.listing.Insts = slices.Grow(d.listing.Insts, len(words))[:len(d.words)]
	insts, count := d.listing.Insts[first:], len(d.notable)
	notable := slices.Grow(d.notable, len(words))[:count+len(words)]
	for i, word := range words {
		insts[i] = arch.Inst{Addr: start + vaddr.In(i*instSize), Len: instSize}
		notable[count] = int32(first + i)
		count += int(word.form().concerns / isNotable & 1)
	}
	if words[len(words)-1].form().concerns&isNotable == 0 {
		count++
	}
	d.notable = notable[:count]
	starts.MarkWords(vaddr.Distance(r.Start, start), len(words))
	starts.Number(first)
}

func (d *decoder) Find(addr vaddr.In) (position int, inside bool) { return d.listing.Find(addr) }

func (d *decoder) Listing() *arch.Listing { return &d.listing }

func (d *decoder) addr(i int) vaddr.In { return d.listing.Insts[i].Addr }

// target returns the address that instruction i holds by itself.
func (d *decoder) target(i int) vaddr.In { return d.words[i].target(d.addr(i)) }

// follows reports whether execution can fall through to instruction i from the one before.
func (d *decoder) follows(i int) bool {
	insts := d.listing.Insts
	return i > 0 && i < len(insts) && insts[i-1].End() == insts[i].Addr && !insts[i-1].Stops()
}

// lastRunning returns the last instruction from first up to end that is no padding, or -1.
func (d *decoder) lastRunning(first, end int) int {
	for i := end - 1; i >= first; i-- {
		if !d.listing.Insts[i].IsPadding() {
			return i
		}
	}
	return -1
}

func (d *decoder) isVeneered(i int) bool {
	_, found := slices.BinarySearch(d.veneered, i)
	return found
}

// lookBack bounds the searches through the instructions that lead to another.
const lookBack = 16

// writer returns the last instruction that writes a register in the code that falls through to i. It returns -1 if there is none, or a call comes first.
func (d *decoder) writer(i int, r Reg) int {
	for stop := i - lookBack; i > stop && d.follows(i) && !d.listing.Insts[i-1].Flow.IsCall(); {
		i--
		if _, writes := d.words[i].registers(); writes.Has(r) {
			return i
		}
	}
	return -1
}

// wideConstant returns the low half of what a run of movz and movk has built, if instruction i is the last to add to that half.
func (d *decoder) wideConstant(i int) (value uint32, ok bool) {
	last := d.words[i]
	if !last.isMoveKeep() || last.bit(22) {
		return 0, false
	}
	before := d.writer(i, last.rd())
	if before < 0 {
		return 0, false
	}
	first := d.words[before]
	return uint32(first.movedBits() | last.movedBits()), (first.isMoveZero() || first.isMoveKeep()) && first.bits(21, 2) == last.bits(21, 2)^1
}

func (d *decoder) NamesOwnCode() bool {
	for _, i := range d.notable {
		if value, ok := d.wideConstant(int(i)); ok {
			if position, _ := d.Find(d.file.Address(uint64(value))); position > 0 {
				return true
			}
		}
	}
	return false
}

// NamesTable is false: no hardening turns a switch's jump into a direct one.
func (d *decoder) NamesTable(*arch.Context) bool { return false }

// AddsEntryTo assumes the worst.
func (d *decoder) AddsEntryTo(vaddr.In) bool { return true }

// AbsoluteJumpTable matches a jump to a word that is loaded from a table whose address was just taken.
func (d *decoder) AbsoluteJumpTable(i int) (table vaddr.In, ok bool) {
	if d.listing.Insts[i].Flow != arch.IndirectJump {
		return 0, false
	}
	load := d.writer(i, d.words[i].rn())
	if load < 0 {
		return 0, false
	}
	if a, ok := d.words[load].access(); ok && a.isWord() && a.scalesIndex {
		return d.addressIn(load, a.base)
	}
	return 0, false
}

// addressIn returns the address that the instructions just before i have put in a register.
func (d *decoder) addressIn(i int, r Reg) (addr vaddr.In, ok bool) {
	switch i = d.writer(i, r); {
	case i < 0:
	case d.words[i].isADR(), d.words[i].isADRP():
		return d.target(i), true
	case d.words[i].addsPageOffset():
		if page := d.writer(i, d.words[i].rn()); page >= 0 && d.words[page].loadsPage(d.addr(page)) {
			return vaddr.Add(d.target(page), d.words[i].bits(10, 12)), true
		}
	}
	return 0, false
}

func (d *decoder) EqualityTest(first, end int, cond arch.Cond) (constant int64, jumpsIfEqual, ok bool) {
	if cond&condKind == onZero {
		return 0, cond&1 == 0, true
	}
	for i := end - 2; i >= first && cond&^1 == equal; i-- {
		if d.words[i].setsFlags() {
			value, ok := d.words[i].comparedConstant()
			return int64(value), cond == equal, ok
		}
	}
	return 0, false, false
}

func (d *decoder) Constant(i int) (value int64, argument int, ok bool) {
	word := d.words[i]
	if word.isMoveZero() {
		argument = isa{}.ArgumentNumber(word.rd())
		return int64(word.movedBits()), argument, argument >= 0
	}
	if constant, ok := word.comparedConstant(); ok {
		return int64(constant), -1, true
	}
	addend, ok := word.immediateSum()
	page := d.writer(i, word.rn())
	return int64(addend), -1, ok && word.rn() != sp && word.rn() != fp && (page < 0 || !d.words[page].isADRP())
}

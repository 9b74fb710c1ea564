package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Code may also come by an address with no field that a rewrite could patch. The scan still works out
// which variables it then reaches, since code addresses are followed through those.
//
//	movz x0, #:abs_g0_nc:v; movk x0, #:abs_g1_nc:v; ...    Clang's large code model
//	ldr  x0, [x1, #:lo12:.LC0]                             GCC's, with a pool among the code
//	ldr  x0, [x1, #:got_lo12:v]                            a variable of another source file

const opLoadWord, opLoadLiteralWord = 0xf9400000, 0x58000000

// derive gives a register such an address, and reports whether that is all that instruction i does.
func (s *scanner) derive(i int, st *state) bool {
	word := s.words[i]
	if word.isMoveKeep() && word.bit(22) { // the upper half is the image's base
		return s.tracker.values[st.get(word.rd())].isDerived
	}
	addr, ok := s.wholeAddress(i)
	if word.is(0xffc00000, opLoadWord) && st.known.Has(word.rn()) {
		a, _ := word.access()
		addr, ok = s.constantAt(s.tracker.values[st.regs[a.base]].addr + vaddr.In(a.offset))
	}
	if ok && s.tracker.isFinal {
		s.addDerived(i, addr, arch.Abs32, arch.ToHold)
	}
	if !ok || s.isCode(addr) {
		return false
	}
	v := s.tracker.define(i, address, addr)
	s.tracker.values[v].isDerived = true
	st.set(word.rd(), v, false)
	return true
}

func (s *scanner) addDerived(i int, target vaddr.In, field arch.Field, purpose arch.Purpose) {
	operand := arch.Operand{Site: s.addr(i), Target: target, Field: field}
	s.result.Derived = append(s.result.Derived, arch.Reference{Operand: operand, Purpose: purpose, Fixed: true})
}

func (i Inst) mayHoldWholeAddress(file *elffile.File) bool {
	return i.is(0xff000000, opLoadLiteralWord) || i.isMoveKeep() && i.is64() && !file.IsPIC()
}

// wholeAddress returns the address that instruction i puts together, or loads as a literal.
func (s *scanner) wholeAddress(i int) (addr vaddr.In, ok bool) {
	switch word := s.words[i]; {
	case !word.mayHoldWholeAddress(s.file):
		return 0, false
	case word.isLiteralLoad():
		return s.constantAt(s.target(i))
	}
	value, ok := s.wideConstant(i)
	addr = s.file.Address(uint64(value))
	return addr, ok && s.isInImage(addr)
}

func (s *scanner) isInImage(addr vaddr.In) bool {
	start, end := s.file.Extent()
	return start <= addr && addr <= end
}

// constantAt returns the address in a word of a pool, or the variable's address in a slot of the GOT.
func (s *scanner) constantAt(place vaddr.In) (addr vaddr.In, ok bool) {
	if s.got == nil {
		s.got = arch.ReadGOT(s.file, isa{})
	}
	if variable := s.got.VariableIn(place); variable != 0 {
		return variable, true
	}
	if s.file.IsPIC() || !s.isCode(place) {
		return 0, false
	}
	addr, ok = arch.PointerField.Read(s.file.At(place), s.file.Base, place)
	return addr, ok && s.isInImage(addr)
}

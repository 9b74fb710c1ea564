package amd64

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// scanner is the state of one Scan.
type scanner struct {
	arch.Scan
	file *elffile.File
	vaddr.InRange
	// code starts with the range, and goes on to the end of its section.
	code []byte
	// last is the offset of the last instruction so far that is no padding, or -1.
	last int
	// skimmed holds the instructions that skim has left for a closer look.
	skimmed [256]skimmed
}

type skimmed struct {
	start uint32
	size  uint8
	flow  Flow
}

// Scan finds the references and the hashes of a range. Nothing marks data among x86-64's code.
func (l *Listing) Scan(r vaddr.InRange, _ []vaddr.InRange) *arch.Scan {
	s, shapes, size := &l.scanner, Shapes(), int(r.Size())
	s.Scan, s.file, s.InRange, s.code, s.last = arch.Scan{References: s.References[:0]}, l.file, r, l.file.At(r.Start), -1
	var inst Inst
	for at := 0; at < size; {
		var count int
		at, count = s.skim(shapes, at)
		for _, found := range s.skimmed[:count] {
			if !s.staysInside(found) && Decode(s.code[found.start:], &inst) {
				s.examine(&inst, int(found.start))
			}
		}
		switch {
		case at == size:
		case !Decode(s.code[at:], &inst) || at+int(inst.Len) > size:
			s.Undecodable, at = true, at+1
		default:
			shape, kind := shapes.counted(&inst)
			if s.Hasher = s.With(shape, kind); shape != 0 || !inst.IsPadding() {
				s.last = at
			}
			s.examine(&inst, at)
			at += int(inst.Len)
		}
	}
	s.FallsOff = s.last >= 0 && Decode(s.code[s.last:], &inst) && (inst.Flow == Next || inst.Flow == CondJump)
	// This searches the bytes, since data among the code can hide the load from the loop above.
	s.MayLoadReturnAddress = mayLoadReturnAddress(l.withoutDistances(r, s.References))
	return &s.Scan
}

// skim hashes the instructions from an offset on, for as long as the table has them. It lists in skimmed those that may hold an
// address. Like Decode it does not branch on what it finds, as wrong guesses would take most of its time.
func (s *scanner) skim(t *ShapeTable, at int) (next, count int) {
	code, size, hasher, last := s.code, int(s.Size()), s.Hasher, s.last
	// In a program with a fixed address, any instruction with room for four bytes of operand may hold one. The bias makes its length 16.
	bias := uint8(0)
	if !s.file.IsPIC() {
		bias = 16 - 5
	}
	for count < len(s.skimmed) && at+8 <= len(code) {
		word := binary.LittleEndian.Uint64(code[at : at+8])
		hasREX := oneIf(word&0xf0 == 0x40)
		rex := uint8(word) & -hasREX
		word >>= hasREX * 8 & 63
		m := opcodeMap(oneIf(uint8(word) == 0x0f))
		word >>= m * 8 & 63
		a, l := &addressings[word>>8&0x7ff], &t.lengths[lengthKey(m, rex, word)]
		length, e := l.fixed+a.total&l.modrmMask, &t.entries[shapeKey(m, rex, uint8(word), a)]
		end := at + int(hasREX) + int(length)
		if !e.isSkimmed || end > size {
			break
		}
		hasher = hasher.With(e.strict, e.loose)
		s.skimmed[uint8(count)] = skimmed{uint32(at), hasREX + length, e.flow}
		count += int(e.notable | (length+bias)>>4)
		last, at = at, end
	}
	s.Hasher, s.last = hasher, last
	return at, count
}

// staysInside reports whether an instruction is a direct jump to a place in the range.
func (s *scanner) staysInside(i skimmed) bool {
	if i.flow != Jump && i.flow != CondJump || i.start+uint32(i.size) < 4 {
		return false
	}
	end, isShort := i.start+uint32(i.size), oneIf(i.size < 4)
	distance := int32(binary.LittleEndian.Uint32(s.code[end-4:end])) >> (isShort * 24 & 31)
	return end+uint32(distance) < s.Size()
}

// examine records the references and the flow of the instruction at an offset.
func (s *scanner) examine(inst *Inst, at int) {
	code, addr := s.code[at:], vaddr.Add(s.Start, uint32(at))
	if inst.RIPRelative() {
		s.add(addr, inst.RelativeOperand(code, addr), inst.purpose())
	}
	switch inst.Flow {
	case OddBranch:
		s.HasOddBranch = s.HasOddBranch || !s.Undecodable
		fallthrough
	case Call, Jump, CondJump:
		if !inst.IsDirectBranch() {
			break
		}
		if operand := inst.BranchOperand(code, addr); inst.Flow == Call {
			s.add(addr, operand, arch.ToCall).Fixed = operand.Field == arch.Rel8
		} else if !s.Has(operand.Target) {
			s.add(addr, operand, arch.ToJump).Fixed, s.Returns = operand.Field == arch.Rel8, true
		}
	case Return:
		s.Returns = true
	case IndirectJump:
		s.JumpsIndirectly, s.Returns = true, true
		fallthrough
	default:
		if inst.HasWideField() && !s.file.IsPIC() {
			s.addAbsolute(inst, code, addr)
		}
	}
}

// add appends the reference of the instruction at addr.
func (s *scanner) add(addr vaddr.In, operand arch.Operand, purpose arch.Purpose) *arch.Reference {
	s.References = append(s.References, arch.Reference{})
	ref := &s.References[len(s.References)-1]
	ref.Operand, ref.Purpose, ref.Lead = operand, purpose, uint8(operand.Site-addr)
	return ref
}

// purpose returns what the instruction does with the address of its memory operand.
func (i *Inst) purpose() arch.Purpose {
	return [...]arch.Purpose{NoAccess: arch.ToHold, Read: arch.ToRead, Write: arch.ToWrite}[i.Access()]
}

// addAbsolute adds the fields that are wide enough for an address.
func (s *scanner) addAbsolute(i *Inst, code []byte, addr vaddr.In) {
	add := func(offset, size uint8, purpose arch.Purpose) {
		operand, inRange := AbsoluteOperand(code[offset:], size, s.file.Base, vaddr.Add(addr, uint32(offset)))
		ref := s.add(addr, operand, purpose)
		ref.Fixed, ref.OutOfRange = ref.Field.MayOverflow(s.file.Base, ref.Target), !inRange
	}
	displacement, immediate := i.MayHoldAbsolute()
	if displacement {
		add(i.DispOff, i.DispSize, i.purpose())
	}
	if immediate {
		add(i.ImmOff, i.ImmSize, arch.ToHold)
	}
}

// withoutDistances returns the bytes of a range with zeros in the relative fields, so that a search finds the same in every link.
func (l *Listing) withoutDistances(r vaddr.InRange, refs []arch.Reference) []byte {
	l.cleared = append(l.cleared[:0], l.file.At(r.Start)[:r.Size()]...)
	for i := range refs {
		if field := refs[i].Field; field.IsRelative() {
			field.Clear(l.cleared[refs[i].Site-r.Start:])
		}
	}
	return l.cleared
}

// Hash sums up the instructions from first up to end.
func (l *Listing) Hash(first, end int) (h arch.Hasher) {
	for shapes := Shapes(); first < end; first++ {
		h = h.With(shapes.counted(&l.Insts[first].Inst))
	}
	return h
}

// counted returns the shapes that an instruction adds to a hash. Padding and plain jumps have none.
func (t *ShapeTable) counted(inst *Inst) (shape, kind uint32) {
	if shape, kind = t.Of(inst); shape == TrapShape {
		return 0, 0
	}
	return shape, kind
}

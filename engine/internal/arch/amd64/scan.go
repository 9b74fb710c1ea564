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
	size uint
	// wideLength is the least length, from the opcode on, at which an instruction may hold an absolute address.
	wideLength uint
	// last is the offset of the last instruction so far that is no padding, or -1.
	last int
	// skimmed holds the instructions that skim has left for a closer look.
	skimmed [256]skimmed
}

type skimmed struct {
	start, end uint32
	flow       Flow
}

// Scan finds the references and the hashes of a range. Nothing marks data among x86-64's code.
func (l *Listing) Scan(r vaddr.InRange, _ []vaddr.InRange) *arch.Scan {
	s, shapes, size := &l.scanner, Shapes(), uint(r.Size())
	s.Scan, s.file, s.InRange, s.code, s.last = arch.Scan{References: s.References[:0]}, l.file, r, l.file.At(r.Start), -1
	if s.size, s.wideLength = size, 1+4; l.file.IsPIC() {
		s.wideLength = MaxInstSize + 1
	}
	var inst Inst
	for at := uint(0); at < size; {
		var count uint8
		at, count = s.skim(shapes, at)
		for _, found := range s.skimmed[:count] {
			if !s.staysInside(found) && Decode(s.code[found.start:], &inst) {
				s.examine(&inst, uint(found.start))
			}
		}
		switch {
		case at == size:
		case !Decode(s.code[at:], &inst) || at+uint(inst.Len) > size:
			s.Undecodable, at = true, at+1
		default:
			shape, kind := shapes.counted(&inst)
			if s.Hasher = s.With(shape, kind); shape != 0 || !inst.IsPadding() {
				s.last = int(at)
			}
			s.examine(&inst, at)
			at += uint(inst.Len)
		}
	}
	s.FallsOff = s.last >= 0 && Decode(s.code[s.last:], &inst) && (inst.Flow == Next || inst.Flow == CondJump)
	// This searches the bytes, since data among the code can hide the load from the loop above.
	s.MayLoadReturnAddress = mayLoadReturnAddress(l.withoutDistances(r, s.References))
	return &s.Scan
}

// skim hashes the instructions from an offset on, for as long as the table has them. It lists in skimmed those that may hold an
// address. Like Decode it hardly branches on what it finds, as wrong guesses would take most of its time.
func (s *scanner) skim(t *ShapeTable, at uint) (next uint, count uint8) {
	for ; count < uint8(len(s.skimmed)-1) && at+8 <= uint(len(s.code)); at = next {
		word := binary.LittleEndian.Uint64(s.code[at : at+8])
		lead := leads[uint8(word)]
		if word&0xfff0 == 0x0f40 {
			lead += escapeLead
		}
		word >>= lead & 63
		a := &addressings[word>>8&0x7ff]
		l := t.lengths[lead.lengthKey(word)]
		length := uint(l.fixed + a.total&l.modrmMask)
		next = at + uint(uint8(lead)/8) + length
		e := &t.entries[lead.shapeKey(uint8(word), a)]
		if !e.isSkimmed || next > s.size {
			break
		}
		s.skimmed[count], s.last = skimmed{uint32(at), uint32(next), e.flow}, int(at)
		count += e.notable | oneIf(length >= s.wideLength)
		s.Hasher = s.With(e.strict, e.loose)
	}
	return at, count
}

// staysInside reports whether an instruction is a direct jump to a place in the range.
func (s *scanner) staysInside(i skimmed) bool {
	if i.flow != Jump && i.flow != CondJump || i.end < 4 {
		return false
	}
	isShort := oneIf(i.end-i.start < 4)
	distance := int32(binary.LittleEndian.Uint32(s.code[i.end-4:i.end])) >> (isShort * 24 & 31)
	return uint(i.end+uint32(distance)) < s.size
}

// examine records the references and the flow of the instruction at an offset.
func (s *scanner) examine(inst *Inst, at uint) {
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
		s.CallsIndirectly = s.CallsIndirectly || inst.Flow == IndirectCall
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

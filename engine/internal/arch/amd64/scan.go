package amd64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Scan finds the references and the hashes of a range. Nothing marks data among x86-64's code.
func (l *Listing) Scan(r vaddr.InRange, _ []vaddr.InRange) *arch.Scan {
	var (
		inst     Inst
		s        = arch.Scan{References: l.scan.References[:0]}
		shapes   = Shapes()
		lastFlow = Trap
		code     = l.file.At(r.Start)
		absolute = !l.file.IsPIC()
	)
	for addr := r.Start; addr < r.End; {
		if !Decode(code, &inst) || uint32(inst.Len) > vaddr.Distance(addr, r.End) {
			s.Undecodable, addr, code = true, addr+1, code[1:]
			continue
		}
		if shapes.add(&s.Hasher, &inst) || !inst.IsPadding() {
			lastFlow = inst.Flow
		}
		if inst.RIPRelative() {
			s.References = append(s.References, referenceOf(addr, inst.RelativeOperand(code, addr), inst.purpose()))
		}
		switch inst.Flow {
		case OddBranch:
			s.HasOddBranch = s.HasOddBranch || !s.Undecodable
			fallthrough
		case Call, Jump, CondJump:
			if !inst.IsDirectBranch() {
				break
			}
			ref := referenceOf(addr, inst.BranchOperand(code, addr), arch.ToJump)
			if inst.Flow == Call {
				ref.Purpose = arch.ToCall
			} else if r.Has(ref.Target) {
				break
			}
			ref.Fixed = ref.Field == arch.Rel8
			s.References, s.Returns = append(s.References, ref), s.Returns || inst.Flow != Call
		case Return:
			s.Returns = true
		case IndirectJump:
			s.JumpsIndirectly, s.Returns = true, true
			fallthrough
		default:
			if absolute && inst.HasWideField() {
				s.References = inst.appendAbsolute(s.References, code, addr, l.file.Base)
			}
		}
		addr, code = vaddr.Add(addr, uint32(inst.Len)), code[inst.Len:]
	}
	s.FallsOff = lastFlow == Next || lastFlow == CondJump
	// This searches the bytes, since data among the code can hide the load from the loop above.
	s.MayLoadReturnAddress = mayLoadReturnAddress(l.withoutDistances(r, s.References))
	l.scan = s
	return &l.scan
}

func referenceOf(addr vaddr.In, operand arch.Operand, purpose arch.Purpose) arch.Reference {
	return arch.Reference{Operand: operand, Purpose: purpose, Lead: uint8(operand.Site - addr)}
}

// purpose returns what the instruction does with the address of its memory operand.
func (i *Inst) purpose() arch.Purpose {
	return [...]arch.Purpose{NoAccess: arch.ToHold, Read: arch.ToRead, Write: arch.ToWrite}[i.Access()]
}

// appendAbsolute adds the fields that are wide enough for an address.
func (i *Inst) appendAbsolute(refs []arch.Reference, code []byte, addr vaddr.In, base vaddr.Base) []arch.Reference {
	add := func(offset, size uint8, purpose arch.Purpose) {
		operand, inRange := AbsoluteOperand(code[offset:], size, base, vaddr.Add(addr, uint32(offset)))
		ref := referenceOf(addr, operand, purpose)
		ref.Fixed, ref.OutOfRange = ref.Field.MayOverflow(base, ref.Target), !inRange
		refs = append(refs, ref)
	}
	displacement, immediate := i.MayHoldAbsolute()
	if displacement {
		add(i.DispOff, i.DispSize, i.purpose())
	}
	if immediate {
		add(i.ImmOff, i.ImmSize, arch.ToHold)
	}
	return refs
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
		shapes.add(&h, &l.Insts[first].Inst)
	}
	return h
}

// add gives a hasher one instruction, and reports whether it counted: padding and plain jumps don't.
func (t *ShapeTable) add(h *arch.Hasher, inst *Inst) bool {
	shape, kind := t.Of(inst)
	if shape == 0 || shape == TrapShape {
		return false
	}
	*h = h.With(shape, kind)
	return true
}

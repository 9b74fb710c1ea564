package index

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// decode is the one pass over all the code. It finds the references and the hashes.
func (b *builder) decode() {
	const batchBytes = 128 << 10
	starts := []int{0}
	for id, size := 0, uint32(0); id < len(b.Funcs); id++ {
		if size += b.Funcs[id].Size; size >= batchBytes || id == len(b.Funcs)-1 {
			starts, size = append(starts, id+1), 0
		}
	}
	batches := make([][]Ref, len(starts)-1)
	scratch, codeScratch := make([][]Ref, b.workers.Count()), make([][]byte, b.workers.Count())
	b.workers.Each(len(batches), func(worker, i int) {
		refs := scratch[worker][:0]
		for id := starts[i]; id < starts[i+1]; id++ {
			b.Funcs[id].FirstRef = uint32(len(refs))
			refs = b.decodeOrReuse(&b.Funcs[id], refs, &codeScratch[worker])
		}
		// These look-ups miss the cache. In a loop of their own, the processor can wait for several at once.
		for j := range refs {
			refs[j].Func = b.StartingAt(refs[j].Target)
		}
		scratch[worker], batches[i] = refs, slices.Clone(refs)
	})
	firsts := make([]int, len(batches)+1)
	for i, batch := range batches {
		firsts[i+1] = firsts[i] + len(batch)
	}
	b.Refs = make([]Ref, firsts[len(batches)])
	b.workers.Each(len(batches), func(_, i int) {
		copy(b.Refs[firsts[i]:], batches[i])
		for id := starts[i]; id < starts[i+1]; id++ {
			b.Funcs[id].FirstRef += uint32(firsts[i])
		}
	})
}

func (b *builder) decodeRange(f *Func, refs []Ref, scratch *[]byte) []Ref {
	fail := func(why Reason, flags Flags) {
		f.Flags |= flags
		if f.Immovable == Movable {
			f.Immovable = why
		}
	}
	var (
		inst      amd64.Inst
		hasher    = NewHasher()
		lastFlow  = amd64.Trap
		code      = b.File.At(f.Addr)
		absolute  = !b.File.IsPIC()
		firstRef  = len(refs)
		addr, end = f.Addr, f.End()
	)
	for addr < end {
		if !amd64.Decode(code, &inst) || uint32(inst.Len) > vaddr.Distance(addr, end) {
			fail(Undecodable, Unpatchable)
			addr, code = addr+1, code[1:]
			continue
		}
		next := vaddr.Add(addr, uint32(inst.Len))
		if hasher.Add(&inst) || !inst.IsPadding() {
			lastFlow = inst.Flow
		}
		if inst.RIPRelative() {
			refs = append(refs, refTo(addr, inst.RelativeOperand(code, addr), useOf(&inst)))
		}
		switch inst.Flow {
		case amd64.OddBranch:
			fail(ShortOnlyBranch, 0)
			fallthrough
		case amd64.Call, amd64.Jump, amd64.CondJump:
			if !inst.IsDirectBranch() {
				break
			}
			ref := refTo(addr, inst.BranchOperand(code, addr), Jump)
			if inst.Flow == amd64.Call {
				ref.Use = Call
			} else if f.Range().Has(ref.Target) {
				break
			}
			ref.Fixed = !ref.Field.Reaches(b.File.Base)
			refs = append(refs, ref)
			if ref.Use == Jump {
				f.Flags |= returns
			}
		case amd64.Return:
			f.Flags |= returns
		case amd64.IndirectJump:
			f.Flags |= JumpsIndirectly | returns
			fallthrough
		default:
			if absolute && inst.HasWideField() {
				refs = b.appendAbsolute(refs, &inst, addr, code)
			}
		}
		addr, code = next, code[inst.Len:]
	}
	f.Hash, f.LooseHash = hasher.Sums()
	if lastFlow == amd64.Next || lastFlow == amd64.CondJump {
		f.Flags |= fallsOff
	}
	// This searches the bytes, since data among the code can hide the load from the loop above.
	if amd64.MayLoadReturnAddress(b.clearedCode(f, refs[firstRef:], scratch)) {
		f.Flags |= mayLoadReturnAddress
	}
	if absolute {
		before := len(refs)
		if refs = b.appendStrayAbsolute(f, refs, firstRef); len(refs) > before {
			fail(DataInCode, Unpatchable)
			slices.SortStableFunc(refs[firstRef:], bySite)
		}
	}
	return refs
}

// refTo returns the reference for an operand of the instruction at addr.
func refTo(addr vaddr.In, operand amd64.Operand, use Use) Ref {
	return Ref{Site: operand.Site, Target: operand.Target, Field: operand.Field, Use: use, Lead: uint8(operand.Site - addr)}
}

func useOf(inst *amd64.Inst) Use {
	switch inst.Access() {
	case amd64.Read:
		return Read
	case amd64.Write:
		return Write
	default:
		return Address
	}
}

// appendAbsolute adds the instruction's absolute fields that have relocations. One without that equals a function's
// address may still be an address, and is added as a Guess.
func (b *builder) appendAbsolute(refs []Ref, inst *amd64.Inst, addr vaddr.In, code []byte) []Ref {
	add := func(offset, size uint8, use Use) {
		operand, inRange := amd64.AbsoluteOperand(code[offset:], size, b.File.Base, vaddr.Add(addr, uint32(offset)))
		ref := refTo(addr, operand, use)
		ref.Fixed = ref.Field.MayOverflow(b.File.Base, ref.Target)
		if !b.absoluteSites.has(ref.Site) {
			if !inRange || !b.mayBeUnrelocated(ref.Target) {
				return
			}
			ref.Use, ref.Fixed = Guess, true
		}
		refs = append(refs, ref)
	}
	displacement, immediate := inst.MayHoldAbsolute()
	if displacement {
		add(inst.DispOff, inst.DispSize, useOf(inst))
	}
	if immediate {
		add(inst.ImmOff, inst.ImmSize, Address)
	}
	return refs
}

// mayBeUnrelocated reports whether a number with no relocation is worth recording as a possible address.
func (b *builder) mayBeUnrelocated(number vaddr.In) bool {
	if b.HasRelocations {
		return b.StartingAt(number) != None
	}
	// An address of data may lead to code addresses. Go's runtime lists those itself.
	return b.isNamedPlace(number) || len(b.runtime.Functions) == 0 && b.image.Has(number) && !b.code.Has(number)
}

// appendStrayAbsolute adds the relocated words that decoding did not find as an instruction's field. They are data
// among the code.
func (b *builder) appendStrayAbsolute(f *Func, refs []Ref, firstRef int) []Ref {
	known, code := refs[firstRef:], b.File.At(f.Addr)
	for site := f.Addr; site < f.End(); site++ {
		if !b.absoluteSites.has(site) {
			continue
		}
		for len(known) > 0 && known[0].Site < site {
			known = known[1:]
		}
		if word := code[site-f.Addr:]; len(word) >= int(amd64.OperandField.Size()) && (len(known) == 0 || known[0].Site != site || known[0].Field.IsRelative()) {
			target, _ := amd64.OperandField.Read(word, b.File.Base, site)
			refs = append(refs, Ref{Site: site, Target: target, Field: amd64.OperandField, Use: Address})
		}
	}
	return refs
}

func bySite(a, b Ref) int { return int(a.Site) - int(b.Site) }

package arm64

import (
	"bytes"
	"iter"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// This file recognizes the short pieces of code that tell the index what a function is for.

// instsOf yields the whole words of code.
func instsOf(code []byte) iter.Seq[Inst] {
	return func(yield func(Inst) bool) {
		for ; len(code) >= instSize && yield(instAt(code)); code = code[instSize:] {
		}
	}
}

func (isa) IsFiller(code []byte) bool {
	// Code ends on a word's end, so any odd bytes follow data, and come first.
	odd := len(code) % instSize
	for word := range instsOf(code[odd:]) {
		if word != nop && word != moldFiller && !word.isFiller() {
			return false
		}
	}
	return len(bytes.Trim(code[:odd], "\x00\xd4")) == 0
}

// IsCheckedJumpSlot takes any lone jump for such a slot if the program may have one, as nothing sets them apart here.
func (isa) IsCheckedJumpSlot(code []byte, hasChecks func() bool) bool {
	if len(code) == 2*instSize && instAt(code).isBTI() {
		code = code[instSize:]
	}
	return len(code) == instSize && instAt(code).is(0xfc000000, opB) && hasChecks()
}

// IsTypeHash is false, as such a hash is plain data before the function here.
func (isa) IsTypeHash([]byte) bool { return false }

// IsJumpThunk is false: hardening puts only calls through thunks.
func (isa) IsJumpThunk([]byte, bool) bool { return false }

// GOTBase is 0: no code model counts from the GOT.
func (isa) GOTBase(*elffile.File) vaddr.In { return 0 }

func (isa) DistancesFrom(_ vaddr.In, _ *elffile.File, _ vaddr.InRange, out []arch.Reference) []arch.Reference {
	return out
}

// IsAnchor matches the address after a call of Duff's device in Go 1.25. That has no frame, so its caller makes up a record for
// profilers that follow frame pointers. Nothing returns through it, and the old body has the same name.
func (isa) IsAnchor(file *elffile.File, addr vaddr.In) bool {
	const takeAddress, storeRecord Inst = 0x1000009b, 0xa93eeffd // adr x27, .+16; stp x29, x27, [sp, #-24]
	code := file.At(addr - 4*instSize)
	return instAt(code) == takeAddress && instAt(code[instSize:]) == storeRecord
}

// FindSecondArgument finds the last instruction that sets x1 on the straight way to the first call. It must do nothing else, and none after it may read x1.
func (isa) FindSecondArgument(code []byte) (offset uint32, ok bool) {
	const second = 1 << 1
	at := uint32(0)
	for word := range instsOf(code) {
		reads, writes := word.registers()
		switch flow, _ := word.flow(); {
		case flow == arch.Call:
			return offset, ok
		case flow != arch.Next:
			ok = false
		case writes&second != 0:
			offset, ok = at, writes == second && (word.isADR() || word.hasPageOffset() || word.is(0xffc00000, opAddImmediate))
		case reads&second != 0:
			ok = false
		}
		at += instSize
	}
	return 0, false
}

// FusedSize is never asked for, as no jump needs padding.
func (isa) FusedSize([]byte) uint8 { return 0 }

func (isa) IsTrivialFunction(code []byte) bool {
	for word := range instsOf(code) {
		if flow, _ := word.flow(); flow != arch.Next || word.mayFault() && word.rn() != fp {
			return flow == arch.Return
		}
	}
	return false
}

// mayFault reports whether the instruction may raise a signal, other than by running out of stack.
func (i Inst) mayFault() bool {
	switch flow, _ := i.flow(); i.class() {
	case loadOrStore:
		return !i.isLiteralLoad() && i.rn() != sp
	case branchOrSystem:
		return flow == arch.Trap || flow == arch.Next && !i.isHint()
	case reserved, scalable, unallocated:
		return true
	}
	return false
}

func (isa) StartMayFault(code []byte) bool {
	if instAt(code).isBTI() {
		code = code[instSize:]
	}
	return len(code) >= instSize && instAt(code).mayFault()
}

func (isa) AccessesOnePlace(code []byte) bool {
	a, ok := instAt(code).access()
	return ok && a.index == noReg && !a.writesBack
}

// PossibleRelativeFields takes each word for an offset from itself, or from the start of one of GNU ld's long veneers.
func (isa) PossibleRelativeFields(code []byte, addr vaddr.In) iter.Seq2[vaddr.In, [2]vaddr.In] {
	return func(yield func(vaddr.In, [2]vaddr.In) bool) {
		const veneerLead = 3 * instSize
		site := addr
		for word := range instsOf(code) {
			if target := site + vaddr.In(word); word != 0 && !yield(site, [2]vaddr.In{target, target - veneerLead}) {
				return
			}
			site += instSize
		}
	}
}

// PLTEntryAround looks back for the entry's adrp, since the size of entries depends on BTI and on signing.
func (isa) PLTEntryAround(section *elffile.Section, site vaddr.In) vaddr.In {
	wordAt := func(addr vaddr.In) Inst { return instAt(section.Data[addr-section.Start():]) }
	for site >= section.Start()+instSize && !wordAt(site).loadsPage(site) {
		site -= instSize
	}
	if site >= section.Start()+instSize && wordAt(site-instSize).isBTI() {
		site -= instSize
	}
	return site
}

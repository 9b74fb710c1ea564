package verify

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// watchLandmark follows an address that the input's instruction at site completes.
func (w *arm64Worker) watchLandmark(site vaddr.In, word a64.Word, addr vaddr.In) {
	if w.literals.Has(addr) && !w.in.IsPIC() {
		w.watchPooled(site, word, addr)
	}
	if !word.IsMemoryAccess() {
		w.watchWhole(site, word.Rd(), addr)
	} else if w.landmarks.Has(addr) && !w.biased.Has(site) {
		w.inspections = append(w.inspections, inspection{site, addr, accessed})
	}
}

// watchPooled follows an address that is loaded from a pool, by the instruction at site or, if that only takes the pool's address, by the next.
func (w *arm64Worker) watchPooled(site vaddr.In, word a64.Word, pool vaddr.In) {
	load := word
	if !word.IsMemoryAccess() {
		site += a64.Size
		if load = w.oldWord(site); !load.LoadsWordAt(word.Rd()) {
			return
		}
	}
	if value := w.in.bytes(pool, 8); load.LoadsWord() && len(value) == 8 && !w.biased.Has(pool) {
		if addr, ok := w.in.Base.In(binary.LittleEndian.Uint64(value)); ok {
			w.watchWhole(site, load.Rd(), addr)
			w.useUnrelocated(site, addr)
		}
	}
}

// watchWideMoves follows the addresses that the input puts together from pieces of 16 bits. Those instructions never change.
func (w *arm64Worker) watchWideMoves() {
	const farthest = 8 * a64.Size
	for _, s := range w.in.Loaded {
		if !s.IsCode() || w.in.IsPIC() {
			continue
		}
		for at := a64.Size; at+a64.Size <= len(s.Data); at += a64.Size {
			last := a64.At(s.Data[at:])
			if !last.InsertsPiece() {
				continue
			}
			for before := at - a64.Size; before >= max(at-farthest, 0) && a64.At(s.Data[before:]).Flow() == a64.Next; before -= a64.Size {
				first := a64.At(s.Data[before:])
				if _, writes := first.Registers(); writes.Has(last.Rd()) {
					if value, ok := a64.LowHalf(first, last); ok {
						site, addr := vaddr.Add(s.Start(), uint32(at)), w.in.Address(uint64(value))
						w.watchWhole(site, last.Rd(), addr)
						w.useUnrelocated(site, addr)
					}
					break
				}
			}
		}
	}
}

// useUnrelocated records that the code takes a function's old address, where no relocation tells so.
func (w *arm64Worker) useUnrelocated(site, addr vaddr.In) {
	if f := w.byEntry[addr]; !w.hasRelocations && f != nil && !f.isGo && !w.literals.Has(site) {
		w.useValue(vaddr.Unmoved(site), addr, vaddr.Unmoved(addr))
	}
}

// watchWhole follows the address that the instruction at site leaves in a register.
func (w *arm64Worker) watchWhole(site vaddr.In, r a64.Reg, addr vaddr.In) {
	if !w.landmarks.Has(addr) || w.biased.Has(site) || w.literals.Has(site) {
		return
	}
	if how := w.followBriefly(site+a64.Size, 1<<r, true); how != 0 {
		w.inspections = append(w.inspections, inspection{site, addr, how})
	}
}

// followBriefly follows a value straight on from addr, in registers and one slot of the frame, and into the first call.
func (w *arm64Worker) followBriefly(addr vaddr.In, holders a64.Set, mayCall bool) (how inspectionKind) {
	const instructions = 10
	var slot a64.Access
	for n := 0; n < instructions && (holders != 0 || slot.Count > 0); n, addr = n+1, addr+a64.Size {
		word := w.oldWord(addr)
		a, isAccess := word.Access()
		isOperand := holders.Has(word.Rn()) || holders.Has(word.Rm())
		switch {
		// A call through a pointer to a member may add that to a vtable's address, either way round.
		case isAccess && holders.Has(a.Base) && a.Offset >= 0 && !a.IsPrefetch && (!a.HasIndex || !a.MovesWords()):
			how |= accessed
		case isOperand && word.Compares() && w.oldWord(addr+a64.Size).TestsOrder():
			how |= ordered
		case word.Subtracts() && holders.Has(word.Rn()):
			how |= subtracted | ending
		case word.Subtracts() && isOperand:
			how |= subtracted
		}
		inFrame := isAccess && a.InFrame() && a.MovesWords() && a.Count == 1
		isPassedOn := word.IsMove() && holders.Has(word.Rm()) || word.InsertsUpperPiece() && holders.Has(word.Rd()) ||
			inFrame && a.Loads && slot.Count > 0 && a.Base == slot.Base && a.Offset == slot.Offset
		_, writes := word.Registers()
		if inFrame && !a.Loads && holders.Has(word.Rd()) {
			slot = a
		} else if word.IsMemoryAccess() && !a.Loads || writes.Has(slot.Base) {
			slot = a64.Access{}
		}
		if holders &^= writes; isPassedOn {
			holders |= writes
		}
		switch flow := word.Flow(); {
		case flow == a64.Jump:
			addr = a64.Target(word, addr) - a64.Size
		case flow == a64.Call && mayCall:
			return how | w.followBriefly(a64.Target(word, addr), holders&a64.Arguments, false)
		case flow != a64.Next && flow != a64.CondJump:
			return how
		}
	}
	return how
}

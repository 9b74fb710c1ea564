package index

import (
	"maps"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// A program may ask the unwinder where a frame's function starts, and compare that with a function's address. Rust's
// Backtrace::capture does so with its own, to leave out the frames from there on. The unwinder answers with the start
// of the fragment, which differs from the address in cold code, and in all new code of a pinned function.

// keepSoughtFrames keeps the functions whose addresses may be compared so: those that the asker
// takes, and those that take their own address and then walk the stack.
func (b *builder) keepSoughtFrames() {
	askers := b.usersOf(b.targetSet("_Unwind_FindEnclosingFunction", "_Unwind_GetRegionStart"))
	if len(askers) == 0 {
		return
	}
	for _, asker := range askers {
		for _, id := range b.takenBy(asker) {
			b.keepInPlace(id, AddressCompared)
		}
	}
	for id := range b.stackWalkers() {
		if slices.Contains(b.takenBy(id), id) {
			b.keepInPlace(id, AddressCompared)
		}
	}
}

// stackWalkers returns the functions that lead to _Unwind_Backtrace within a few calls.
func (b *builder) stackWalkers() map[FuncID]bool {
	// That is how deep the backtrace crate goes when nothing is inlined.
	const depth = 5
	wanted, walkers := b.targetSet("_Unwind_Backtrace"), map[FuncID]bool{}
	for range depth {
		users := b.usersOf(wanted)
		clear(wanted)
		for _, id := range users {
			if !walkers[id] && b.Funcs[id].Name != NoName {
				walkers[id], wanted[b.Funcs[id].Addr] = true, true
				for _, addr := range b.imports[imported{name: b.Text(b.NameOf(id))}] {
					wanted[addr] = true
				}
			}
		}
	}
	return walkers
}

// usersOf returns the functions that refer to any of the addresses, or to a word that holds one. Rust calls through the GOT even in a static program.
func (b *builder) usersOf(addresses map[vaddr.In]bool) (users []FuncID) {
	if len(addresses) == 0 {
		return nil
	}
	wanted := maps.Clone(addresses)
	for _, c := range b.cells {
		if addresses[c.value] {
			wanted[c.place] = true
		}
	}
	for _, site := range b.sitesOf(wanted) {
		// The PLT only passes the call on, and reads the slots of all other functions too.
		if !b.isInPLT(site) {
			users = append(users, b.Owner(b.RangeAt(site)))
		}
	}
	return slices.Compact(users)
}

// takenBy returns the functions whose addresses a function takes, or loads from a word such as a GOT slot.
func (b *builder) takenBy(id FuncID) (taken []FuncID) {
	var listing rangeListing
	for part := range b.Parts(id) {
		insts := listing.of(b.Index, part).Listing().Insts
		for _, ref := range b.reachedBy(part) {
			for len(insts) > 1 && insts[0].End() <= ref.Site {
				insts = insts[1:]
			}
			if ref.Use == Address && ref.Func != None {
				taken = append(taken, ref.Func)
			} else if ref.Use == Read && len(insts) > 0 && insts[0].Flow != arch.IndirectCall && insts[0].Flow != arch.IndirectJump {
				for _, c := range cellsIn(b.cells, vaddr.Sized(ref.Target, 1)) {
					taken = append(taken, b.EntryAt(c.value))
				}
			}
		}
	}
	return taken
}

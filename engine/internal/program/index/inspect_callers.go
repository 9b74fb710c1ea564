package index

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// keepInspectedCallers keeps the bytes of the direct callers of a function that reads through its return address, for
// example to decode the call, or to find arguments that follow it.
func (b *builder) keepInspectedCallers(followers []follower) {
	reads := make([]bool, len(b.Funcs))
	b.workers.Each(len(b.Funcs), func(worker, id int) {
		f := &b.Funcs[id]
		if f.Parent != None || f.Name == NoName || b.runtime.Code.Has(f.Addr) || !f.Has(mayLoadReturnAddress) {
			return
		}
		for _, e := range followers[worker].follow(state{f.Addr, b.Arch.ReturnAddress()}, 0).events {
			reads[id] = reads[id] || e.effect&touches != 0 && e.effect&arch.MaybeStale == 0
		}
	})
	entries := map[vaddr.In]bool{}
	for id, f := range b.Funcs {
		if reads[id] {
			entries[f.Addr] = true
			// It may compare the call's target with its own address.
			b.mark(FuncID(id), AddressPinned)
		}
	}
	for range maxCalls {
		entries = b.keepCallersOf(entries)
	}
}

// keepCallersOf keeps the bytes of the code that refers to the entries. It returns the entries of the functions that
// jump to one, since those pass on their own return address.
func (b *builder) keepCallersOf(entries map[vaddr.In]bool) map[vaddr.In]bool {
	jumpers := map[vaddr.In]bool{}
	for _, ref := range b.refsTo(entries) {
		id := b.RangeAt(ref.Site)
		b.keepBytes(id, BytesInspected)
		if ref.Use == Jump {
			jumpers[b.Funcs[b.Owner(id)].Addr] = true
		}
	}
	return jumpers
}

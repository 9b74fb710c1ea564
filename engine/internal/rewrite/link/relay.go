package link

import (
	"math"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// The old entry of a tiny function may have room only for a short jump, which can't reach the new code.
// It can reach a relay: a near jump that overwrites unused old code of a moved function close by, its host.
//
//	tiny:   jmp relay
//	host:   jmp new host
//	        ...
//	relay:  jmp new tiny
//
// Two jumps cost more than such a function gains by moving, so only instrumenting uses relays, in order to count every call.

// relay is the near jump at addr to a function's new code.
type relay struct {
	to   *function
	addr vaddr.In
}

// placeRelays finds a relay for each function that needs one, where there is room.
func (l *Layout) placeRelays() {
	type host struct {
		*function
		free vaddr.InRange
	}
	hosts, size := make([]host, 0, len(l.functions)), vaddr.In(l.index.Arch.NearJumpSize)
	for _, f := range l.functions {
		if f != nil && f.Forwarding.Dead.Start+size <= f.Forwarding.Dead.End {
			hosts = append(hosts, host{f, f.Forwarding.Dead})
		}
	}
	// Functions and hosts are both in address order, so taking the lowest free bytes in reach leaves the most for later functions.
	for _, f := range l.functions {
		if f == nil || !f.Forwarding.Short || !l.oldEntryIsUsed(f) {
			continue
		}
		lowest, highest := l.shortJumpReach(f.Forwarding.Addr)
		for len(hosts) > 0 && max(hosts[0].free.Start, lowest)+size > hosts[0].free.End {
			hosts = hosts[1:]
		}
		if len(hosts) == 0 {
			return
		}
		if addr := max(hosts[0].free.Start, lowest); addr <= highest {
			hosts[0].free.Start, hosts[0].hostsRelay = addr+size, true
			l.relays = append(l.relays, relay{f, addr})
		}
	}
}

// shortJumpReach returns the lowest and the highest target of a short jump at addr. Where that is smaller than a near one, it has a signed byte.
func (l *Layout) shortJumpReach(addr vaddr.In) (lowest, highest vaddr.In) {
	end := int(addr) + int(l.index.Arch.ShortJumpSize)
	return vaddr.In(max(0, end+math.MinInt8)), vaddr.In(end + math.MaxInt8)
}

// Relay is the two jumps that lead from an old entry to the new code. Both overwrite code of the input.
type Relay struct {
	Entry, Addr vaddr.In
	// Short goes at Entry, and Near at Addr.
	Short, Near []byte
}

// Relays returns the relays in address order.
func (l *Layout) Relays() (relays []Relay) {
	a := l.index.Arch
	for _, r := range l.relays {
		entry, addr := r.to.Forwarding.Addr, vaddr.Unmoved(r.addr)
		relays = append(relays, Relay{
			Entry: entry, Short: a.AppendJumpTo(nil, vaddr.Unmoved(entry), addr, a.ShortJumpSize),
			Addr: r.addr, Near: a.AppendJumpTo(nil, addr, r.to.entry(), a.NearJumpSize),
		})
	}
	return relays
}

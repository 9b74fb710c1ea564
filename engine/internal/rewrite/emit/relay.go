package emit

import (
	"encoding/binary"
	"math"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Where an old entry has room for a short jump only, that can lead to a relay: a near jump
// to the new code, which stands in the spare old code of a function close by.
//
//	tiny:   jmp relay
//	other:  jmp new other
//	        ...
//	relay:  jmp new tiny
//
// Two jumps cost more than such a function gains by moving, so only counting it is worth them.

// relay is the near jump at addr that the old entry of code leads to.
type relay struct {
	code *Code
	addr uint32
}

// PlaceRelays finds a relay for each function that needs one, where there is room,
// and takes that room out of the table's FDEs. All fragments must have been placed.
func (l *Linker) PlaceRelays(table *unwind.Table) {
	var hosts []*Code
	for _, code := range l.codes {
		if code != nil && code.forwarding.Dead.Start+amd64.NearJumpSize <= code.forwarding.Dead.End {
			hosts = append(hosts, code)
		}
	}
	// Both lists are in address order, so taking the lowest free bytes in reach leaves most for those to come.
	for id, code := range l.codes {
		if code == nil || !code.forwarding.Short || !l.Index.Funcs[id].Has(index.AddressPinned|index.BranchPinned) {
			continue
		}
		from := int(code.forwarding.Addr + amd64.ShortJumpSize)
		for ; len(hosts) > 0; hosts = hosts[1:] {
			spare := &hosts[0].forwarding.Dead
			addr := uint32(max(int(spare.Start), from+math.MinInt8))
			if addr+amd64.NearJumpSize > spare.End {
				continue
			}
			if int(addr) <= from+math.MaxInt8 {
				if field, size, changed := table.EndAt(addr); changed {
					l.cutFDEs = append(l.cutFDEs, Patch{field, size})
				}
				spare.Start, hosts[0].hostsRelay = addr+amd64.NearJumpSize, true
				l.relays = append(l.relays, relay{code, addr})
			}
			break
		}
	}
}

// WriteRelays makes the changes that the relays need. edit returns the output's bytes from an input address on.
func (l *Linker) WriteRelays(edit func(addr uint32) []byte) {
	for _, r := range l.relays {
		from := r.code.forwarding.Addr
		copy(edit(from), amd64.AppendJump(nil, int32(r.addr-from-amd64.ShortJumpSize), true))
		copy(edit(r.addr), amd64.AppendJump(nil, int32(l.entries[r.code.Func]-r.addr-amd64.NearJumpSize), false))
	}
	for _, p := range l.cutFDEs {
		binary.LittleEndian.PutUint32(edit(p.Addr), p.Value)
	}
}

// describeRelay returns the unwind facts of a relay to the function.
func (a *Assembler) describeRelay() *unwind.Description {
	g := a.plan.Graph
	return new(g.Frame.Describe([]addrmap.Piece{{Kind: addrmap.Added, Old: g.Forwarding.Addr, Size: amd64.NearJumpSize}}))
}

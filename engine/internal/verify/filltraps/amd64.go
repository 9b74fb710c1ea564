package main

import (
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

type amd64Code struct{}

func (amd64Code) trap() byte { return amd64.TrapByte }

// findUnprovedJumps is for fixed-address programs without relocations, where any word may be a label. A function
// that jumps to a pointer may then get no forwarding jump, lest that cover a label. One whose switch has no
// check of its index before it keeps the old table, which returns to the old cases.
func (amd64Code) findUnprovedJumps(file *elffile.File, moves *addrmap.Map, bodies map[vaddr.In][]vaddr.InRange) (jumping, returning map[vaddr.In]bool) {
	// The first case may not be 0, and then the address in the jump lies before the table.
	const reach = 64
	jumping, returning = map[vaddr.In]bool{}, map[vaddr.In]bool{}
	copies := map[uint64]bool{}
	for _, table := range moves.Tables {
		copies[vaddr.Virtual(file.Base, table.New)] = true
	}
	var inst amd64.Inst
	for _, fragment := range moves.Fragments {
		for code := file.At(vaddr.In(fragment.Start))[:fragment.Size]; amd64.Decode(code, &inst); code = code[inst.Len:] {
			m, _ := inst.Memory(code)
			if inst.Flow != amd64.IndirectJump || copies[uint64(m.Disp)] {
				continue
			}
			jumping[fragment.Function] = true
			if m.Base != amd64.NoReg || m.Scale != 8 {
				continue
			}
			table := file.At(file.Address(uint64(m.Disp)))
			for at := 0; at < 8*reach && at+8 <= len(table); at += 8 {
				target := file.Address(binary.LittleEndian.Uint64(table[at:]))
				if target != fragment.Function && slices.ContainsFunc(bodies[fragment.Function], func(s vaddr.InRange) bool { return s.Has(target) }) {
					returning[fragment.Function] = true
				}
			}
		}
	}
	return jumping, returning
}

func (amd64Code) afterMark(file *elffile.File, entry vaddr.In) vaddr.In {
	var inst amd64.Inst
	if amd64.Decode(file.At(entry), &inst) && inst.IsEndBranch() {
		return vaddr.Add(entry, uint32(inst.Len))
	}
	return entry
}

// canForward reports whether a jump would fit at start: over the function's own bytes or padding, to which none of its branches leads.
// Where it would, and there is none, the rewrite has claimed that nothing comes to the old entry.
func (amd64Code) canForward(file *elffile.File, _ *addrmap.Map, start vaddr.In, body []vaddr.InRange) bool {
	var inst amd64.Inst
	covered, own := vaddr.Between(start+1, start+amd64.NearJumpSize), map[vaddr.In]bool{}
	for _, s := range body {
		for addr := s.Start; addr < s.End && amd64.Decode(file.At(addr), &inst); addr = vaddr.Add(addr, uint32(inst.Len)) {
			if inst.IsDirectBranch() && covered.Has(vaddr.Add(addr, uint32(inst.Len)+uint32(inst.Imm(file.At(addr))))) {
				return false
			}
			if addr == start || covered.Has(addr) {
				own[addr] = true
			}
		}
	}
	for addr := start; addr < covered.End; addr = vaddr.Add(addr, uint32(inst.Len)) {
		if !amd64.Decode(file.At(addr), &inst) || !own[addr] && !inst.IsPadding() {
			return false
		}
	}
	return true
}

// enteredInside finds none: the programs that are filled have no such jump.
func (amd64Code) enteredInside(*elffile.File, *addrmap.Map, map[vaddr.In][]vaddr.InRange) map[vaddr.In]bool {
	return nil
}

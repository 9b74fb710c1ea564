// Filltraps copies an optimized binary, with int3 over the old code that should no longer run.
//
//	go run ./engine/internal/verify/filltraps [-relocations=false] OPTIMIZED COPY
//
// The old code normally hides a reference that the rewrite missed. In the copy, such a reference ends the
// program with SIGTRAP. The tests and the benchmark use it. It reads only the binary and its address map.
package main

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

func main() {
	log.SetFlags(0)
	relocations := flag.Bool("relocations", true, "the program was linked with --emit-relocs")
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: filltraps [-relocations=false] OPTIMIZED COPY")
	}
	if err := run(flag.Arg(0), flag.Arg(1), *relocations); err != nil {
		log.Fatalf("%s: %v", flag.Arg(0), err)
	}
}

func run(input, output string, relocations bool) error {
	data, err := os.ReadFile(input)
	if err != nil {
		return err
	}
	file, err := elffile.Parse(data)
	if err != nil {
		return err
	}
	moves, err := addrmap.Read(file)
	if err != nil {
		return err
	}
	if moves == nil {
		return errors.New("has no address map; name an output of postlink")
	}
	forwards := map[vaddr.In]vaddr.In{}
	for _, jump := range moves.Overwrites {
		forwards[jump.Addr] = vaddr.Add(jump.Addr, uint32(len(jump.Bytes)))
	}
	bodies := oldBodies(moves)
	var jumping, returning map[vaddr.In]bool
	if !relocations && !file.IsPIC() {
		jumping, returning = findUnprovedJumps(file, moves, bodies)
	}
	var dead []vaddr.InRange
	filled := 0
	for entry, body := range bodies {
		start := afterEndBranch(file, entry)
		live, forwarded := vaddr.Between(entry, entry), forwards[start] != 0
		// With no room for a jump, whoever comes to the old entry is meant to run the old code.
		if returning[entry] || !forwarded && (jumping[entry] || !canForward(file, start, body)) {
			continue
		}
		if forwarded {
			live.End = forwards[start]
		}
		for _, s := range body {
			if live.Has(s.Start) {
				s.Start = live.End
			}
			dead = append(dead, s)
		}
		filled++
	}
	for _, s := range dead {
		for addr := s.Start; addr < s.End; addr++ {
			file.At(addr)[0] = amd64.TrapByte
		}
	}
	fmt.Printf("filled %d of %d old bodies\n", filled, len(bodies))
	return os.WriteFile(output, data, 0o777)
}

// oldBodies returns the old instructions of each moved function, by its old entry.
func oldBodies(moves *addrmap.Map) map[vaddr.In][]vaddr.InRange {
	bodies := map[vaddr.In][]vaddr.InRange{}
	for _, fragment := range moves.Fragments {
		for _, p := range fragment.Pieces {
			// What stands before an entry is data, such as the hash of the function's type.
			if p.OldSize > 0 && p.New >= fragment.Start {
				bodies[fragment.Function] = append(bodies[fragment.Function], vaddr.Between(p.Old, vaddr.Add(p.Old, p.OldSize)))
			}
		}
	}
	return bodies
}

// findUnprovedJumps is for fixed-address programs without relocations, where any word may be a label. A function
// that jumps to a pointer may then get no forwarding jump, lest that cover a label. One whose switch has no
// check of its index before it keeps the old table, which returns to the old cases.
func findUnprovedJumps(file *elffile.File, moves *addrmap.Map, bodies map[vaddr.In][]vaddr.InRange) (jumping, returning map[vaddr.In]bool) {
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

func afterEndBranch(file *elffile.File, entry vaddr.In) vaddr.In {
	var inst amd64.Inst
	if amd64.Decode(file.At(entry), &inst) && inst.IsEndBranch() {
		return vaddr.Add(entry, uint32(inst.Len))
	}
	return entry
}

// canForward reports whether a jump would fit at start: over the function's own bytes or padding, to which none of its branches leads.
// Where it would, and there is none, the rewrite has claimed that nothing comes to the old entry.
func canForward(file *elffile.File, start vaddr.In, body []vaddr.InRange) bool {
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

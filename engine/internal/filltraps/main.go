// Filltraps copies an optimized binary, with int3 over the old code that should no longer run.
//
//	go run ./engine/internal/filltraps OPTIMIZED COPY
//
// The old code normally hides a reference that the rewrite missed. In the copy, such a reference ends the
// program with SIGTRAP. The tests and the benchmark use it. It reads only the binary and its address map.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/x86"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: filltraps OPTIMIZED COPY")
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatalf("%s: %v", os.Args[1], err)
	}
}

func run(input, output string) error {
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
	forwards := map[uint32]uint32{}
	for _, jump := range moves.Overwrites {
		forwards[jump.Addr] = jump.Addr + uint32(len(jump.Bytes))
	}
	bodies := oldBodies(moves)
	var dead []span
	filled := 0
	for entry, body := range bodies {
		start := afterEndBranch(file, entry)
		live, forwarded := span{entry, entry}, forwards[start] != 0
		if forwarded {
			live.end = forwards[start]
		} else if !canForward(file, start, body) {
			continue // whoever comes to the old entry is meant to run the old code
		}
		for _, s := range body {
			if live.has(s.start) {
				s.start = live.end
			}
			dead = append(dead, s)
		}
		filled++
	}
	for _, s := range dead {
		for addr := s.start; addr < s.end; addr++ {
			file.At(addr)[0] = x86.TrapByte
		}
	}
	fmt.Printf("filled %d of %d old bodies\n", filled, len(bodies))
	return os.WriteFile(output, data, 0o777)
}

type span struct{ start, end uint32 }

func (s span) has(addr uint32) bool { return s.start <= addr && addr < s.end }

// oldBodies returns the old instructions of each moved function, by its old entry.
func oldBodies(moves *addrmap.Map) map[uint32][]span {
	bodies := map[uint32][]span{}
	for _, fragment := range moves.Fragments {
		for _, p := range fragment.Pieces {
			// What stands before an entry is data, such as the hash of the function's type.
			if p.OldSize > 0 && p.New >= fragment.Start {
				bodies[fragment.Function] = append(bodies[fragment.Function], span{p.Old, p.Old + p.OldSize})
			}
		}
	}
	return bodies
}

func afterEndBranch(file *elffile.File, entry uint32) uint32 {
	var inst x86.Inst
	if x86.Decode(file.At(entry), &inst) && inst.IsEndBranch() {
		return entry + uint32(inst.Len)
	}
	return entry
}

// canForward reports whether a jump would fit at start: over the function's own bytes or padding, to which none of its branches leads.
// Where it would, and there is none, the rewrite has claimed that nothing comes to the old entry.
func canForward(file *elffile.File, start uint32, body []span) bool {
	var inst x86.Inst
	covered, own := span{start + 1, start + x86.NearJumpSize}, map[uint32]bool{}
	for _, s := range body {
		for addr := s.start; addr < s.end && x86.Decode(file.At(addr), &inst); addr += uint32(inst.Len) {
			if inst.IsDirectBranch() && covered.has(addr+uint32(inst.Len)+uint32(inst.Imm(file.At(addr)))) {
				return false
			}
			if addr == start || covered.has(addr) {
				own[addr] = true
			}
		}
	}
	for addr := start; addr < covered.end; addr += uint32(inst.Len) {
		if !x86.Decode(file.At(addr), &inst) || !own[addr] && !inst.IsPadding() {
			return false
		}
	}
	return true
}

// Filltraps copies an optimized binary, with traps over the old code that should no longer run.
//
//	go run ./engine/internal/verify/filltraps [-relocations=false] OPTIMIZED COPY
//
// The old code normally hides a reference that the rewrite missed. In the copy, such a reference ends the
// program with SIGTRAP, or on AArch64 with SIGILL. The tests and the benchmark use it. It reads only the binary and its address map.
package main

import (
	"debug/elf"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// code is what differs between instruction sets.
type code interface {
	trap() byte
	findUnprovedJumps(file *elffile.File, moves *addrmap.Map, bodies map[vaddr.In][]vaddr.InRange) (jumping, returning map[vaddr.In]bool)
	// enteredInside returns the entries of the old bodies that another function jumps into.
	enteredInside(file *elffile.File, moves *addrmap.Map, bodies map[vaddr.In][]vaddr.InRange) map[vaddr.In]bool
	// afterMark returns where a forwarding jump would be.
	afterMark(file *elffile.File, entry vaddr.In) vaddr.In
	canForward(file *elffile.File, moves *addrmap.Map, start vaddr.In, body []vaddr.InRange) bool
}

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
	var machine code = amd64Code{}
	if elf.Machine(file.Header.Machine) == elf.EM_AARCH64 {
		machine = arm64Code{}
	}
	forwards := map[vaddr.In]vaddr.In{}
	for _, jump := range moves.Overwrites {
		forwards[jump.Addr] = vaddr.Add(jump.Addr, uint32(len(jump.Bytes)))
	}
	bodies := oldBodies(moves)
	var jumping, returning map[vaddr.In]bool
	if !relocations && !file.IsPIC() {
		jumping, returning = machine.findUnprovedJumps(file, moves, bodies)
	}
	var dead []vaddr.InRange
	filled, entered := 0, machine.enteredInside(file, moves, bodies)
	for entry, body := range bodies {
		start := machine.afterMark(file, entry)
		live, forwarded := vaddr.Between(entry, entry), forwards[start] != 0
		// With no room for a jump, whoever comes to the old entry is meant to run the old code.
		if returning[entry] || entered[entry] || !forwarded && (jumping[entry] || !machine.canForward(file, moves, start, body)) {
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
			file.At(addr)[0] = machine.trap()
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

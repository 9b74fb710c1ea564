// Package verify proves that a rewritten binary behaves as its input does, from the two files alone.
//
// A bug in the rewriter may show only on a rare path, long after the binary has shipped. So a second program
// checks the result, with readers and rules of its own. It shares only the ELF view, the decoder
// for x86-64 and the reader of the address map: a bug in shared code would hide itself. The map is
// only a claim, which says where to look.
//
// Every loaded byte of the output needs a reason:
//
//	[ the input's image                    ][ new code, tables and data       ]
//	  unchanged, or "excused" by a check      "explained" by a check, or filler
//	  that proved the change right
//
// [Check] lists the checks in order. The last two refuse any byte that is left.
// Those that know instructions are behind the interface in machine.go, in files that start with amd64 or arm64.
package verify

import (
	"context"
	"debug/elf"
	"errors"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Summary counts what was proved.
type Summary struct {
	Functions, Instructions, Tables int
}

// ErrUnrelated says that the output's layout shows it to come from another input.
var ErrUnrelated = errors.New("its segments are those of another program")

// checker holds what the checks have established so far.
type checker struct {
	*Original
	out image[vaddr.Out]
	// oldEnd is where the input ends. All that the output loads from there on is new.
	oldEnd vaddr.Out
	// inset is new code in the place of the input's .gopclntab. It may be empty.
	inset   vaddr.OutRange
	claim   *addrmap.Map
	pool    parallel.Workers
	workers []worker
	// machine is that of the serial worker. Checks in parallel use only its methods that record nothing.
	machine     machine
	conventions conventions

	// oldLoads holds the input's segments without the holes that the output has in them.
	oldLoads []elf.Prog64
	// keptLoads holds the output's segment for each of those, and addedLoads the others.
	// tableLoads holds those of addedLoads that serve a moved program header table.
	keptLoads, addedLoads, tableLoads []elf.Prog64
	// kept holds the output's section for each loaded one of the input, by the input's number.
	kept []*elffile.Section
	// added holds the output's other loaded sections.
	added []*elffile.Section
	// evicted holds the input's sections that were moved to grow, or to make room for more program headers.
	evicted []*elffile.Section
	// replaced holds the input's tables that are gone, as the output has new ones. They have no section in kept.
	replaced []*elffile.Section
	// emptyFrames is the empty unwind table that a static program registers, or nil.
	emptyFrames *elffile.Section
	// ipltStart is where a static program's relocations were, if they have moved, and otherwise 0.
	// ipltBounds holds the address that each operand for one of their bounds must now have.
	ipltStart  vaddr.In
	ipltBounds map[vaddr.In]vaddr.Out

	functions []function
	byEntry   map[vaddr.In]*function
	entries   entryTable
	// owners holds the function of each of the claim's fragments.
	owners         []*function
	fragmentStarts directory[vaddr.Out]
	tables         tableIndex
	frames         frameIndex
	data           dataMoves
	golang         goState
	// addedRelocations holds the addends of the new dynamic relocations that no check has claimed yet, by place.
	addedRelocations map[vaddr.Out]uint64

	// These are sets of input addresses.
	overwritten addressSet // must never run: what a forwarding jump covers after its first byte, and retired bodies
	watched     addressSet // references to these are recorded even if unchanged
	absolute    addressSet // fields in code that the linker filled with an address
	excused     addressSet // may differ in the output
	biased      addressSet // fields whose relocation adds an offset to an address of data
	// hasLongForwarding says that some function's forwardIsLong or forwardIsMarked.
	hasLongForwarding bool
	// knowsPointers says that relocations show every address that the input holds.
	knowsPointers bool
	// hasRelocations says that the input was linked with --emit-relocs, so that they also show each address's symbol.
	hasRelocations bool
}

// Check proves that out behaves as the original does. claim is the address map that out carries.
func Check(ctx context.Context, original *Original, out *elffile.File, claim *addrmap.Map, pool parallel.Workers) (Summary, error) {
	in := original.in.File
	_, oldEnd := in.Extent()
	c := &checker{Original: original, out: image[vaddr.Out]{out}, oldEnd: vaddr.Unmoved(oldEnd), claim: claim, pool: pool, workers: make([]worker, pool.Count())}
	c.pickMachine()
	c.overwritten, c.watched, c.absolute, c.excused, c.biased = newAddressSet(in), newAddressSet(in), newAddressSet(in), newAddressSet(in), newAddressSet(in)
	// A check runs only if those before it have passed, and may count on them.
	for _, check := range []func() error{
		c.checkOldSegments,
		c.pairSections,
		c.checkHeaders,
		c.machine.survey,
		c.putDataBack,
		c.checkMovedObjects,
		c.readClaim,
		c.findForwardingJumps,
		c.retireProbedCode,
		c.retireOldCode,
		c.indexTables,
		c.checkFrameTables,
		c.checkSFrame,
		c.readAddedRelocations,
		c.checkGoModule,
		c.checkNoRelocationIsLeft,
		c.checkIPLT,
		c.checkPointers,
		c.checkDynamicTables,
		c.checkAddedSymbols,
		c.checkProbes,
		c.checkMovedCode,
		c.checkOldCode,
		c.machine.checkValueFlow,
		c.checkGoTables,
		c.checkGoFileTable,
		c.checkGoTextView,
		c.checkGoPointers,
		c.checkEmbeddedPrograms,
		c.checkValues,
		c.checkDataTies,
		c.machine.checkTables,
		c.checkJumps,
		c.excuseBuildID,
		c.together(
			c.machine.checkTypeHashes,
			c.checkInspections,
			c.checkExposedEntries,
			c.checkListedPlaces,
			c.checkSymbols,
			c.checkOldBytes,
			c.checkNewBytes,
		),
	} {
		if err := errors.Join(check(), ctx.Err()); err != nil {
			return Summary{}, err
		}
	}
	summary := Summary{Functions: len(c.functions), Tables: len(claim.Tables)}
	for i := range c.workers {
		summary.Instructions += c.workers[i].instructions
	}
	return summary, nil
}

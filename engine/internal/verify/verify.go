// Package verify proves a rewrite from its input and output alone.
//
// It shares the ELF view, the instruction decoder and the reader of the address
// map with the rewriter, and must import no more of it: a fault in shared code
// would hide itself. The map only says where to look.
//
// Every loaded byte of the output needs a reason. A check that proves a change
// to the input's bytes adds them to excused, and one that proves new bytes calls
// explain. The last checks refuse whatever is left.
package verify

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/parallel"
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
	in, out *elffile.File
	claim   *addrmap.Map
	pool    parallel.Workers
	workers []worker

	// keptLoads holds the output's segment for each loaded one of the input, and addedLoads the others.
	// tableLoads holds those of addedLoads that serve a moved program header table.
	keptLoads, addedLoads, tableLoads []elf.Prog64
	// kept holds the output's section for each loaded one of the input, by the input's number.
	kept []*elffile.Section
	// added holds the output's other loaded sections.
	added []*elffile.Section
	// evicted holds the input's sections that made room for program headers.
	evicted []*elffile.Section

	ranges    []codeRange
	functions []function
	byEntry   map[uint32]*function
	entries   entryTable
	// owners runs parallel to the claim's fragments.
	owners []*function
	tables tableIndex
	frames frameIndex
	data   dataMoves
	golang goState
	// addedRelocations holds the addends of the new dynamic relocations that no check has claimed yet, by place.
	addedRelocations map[uint32]uint64

	// These are sets of input addresses.
	overwritten addressSet // by a forwarding jump, after its first byte; and all retired code
	watched     addressSet // references to these are recorded even if unchanged
	absolute    addressSet // fields in code that the linker filled with an address
	excused     addressSet // may differ in the output
	landmarks   addressSet // entries, markers and the image's bounds
	markers     addressSet // symbols with no type
	biased      addressSet // fields whose relocation adds an offset to an address of data
	// knowsPointers says that relocations show every address that the input holds.
	knowsPointers bool
	// hasRelocations says that they also show what each was made from.
	hasRelocations bool
}

// worker holds one goroutine's findings and scratch space.
type worker struct {
	*checker
	uses      []use
	mentions  []uint32
	tableUses []tableUse
	looks     []look
	// inlinedCallees holds old entries. calledAnew runs parallel to entries, and marks the new entries that are called directly.
	inlinedCallees []uint32
	calledAnew     []bool
	explained      []span
	instructions   int

	expected []byte
	unwinder unwinder
}

// Check proves that out behaves as in does. claim is the address map that out carries.
func Check(ctx context.Context, in, out *elffile.File, claim *addrmap.Map, pool parallel.Workers) (Summary, error) {
	c := &checker{in: in, out: out, claim: claim, pool: pool, workers: make([]worker, pool.Count())}
	for i := range c.workers {
		c.workers[i].checker = c
	}
	c.overwritten, c.watched, c.absolute, c.excused = newAddressSet(in), newAddressSet(in), newAddressSet(in), newAddressSet(in)
	// A check runs only if those before it have passed, and may count on them.
	for _, check := range []func() error{
		c.checkOldSegments,
		c.pairSections,
		c.checkHeaders,
		c.putDataBack,
		c.checkMovedObjects,
		c.findRanges,
		c.readClaim,
		c.findLandmarks,
		c.findForwardingJumps,
		c.retireProbedCode,
		c.retireOldCode,
		c.indexTables,
		c.checkFrameTables,
		c.readAddedRelocations,
		c.checkGoModule,
		c.checkNoRelocationIsLeft,
		c.checkPointers,
		c.checkDynamicTables,
		c.checkProbes,
		c.checkMovedCode,
		c.checkOldCode,
		c.checkGoTables,
		c.checkGoPointers,
		c.checkValues,
		c.checkDataTies,
		c.checkTables,
		c.checkJumps,
		c.checkTypeHashes,
		c.checkLooks,
		c.checkExposedEntries,
		c.checkListedPlaces,
		c.checkSymbols,
		c.checkOldBytes,
		c.checkNewBytes,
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

// each checks n items in parallel, and returns the first one's error.
func (c *checker) each(n int, check func(w *worker, item int) error) error {
	return c.pool.Try(n, func(id, item int) error { return check(&c.workers[id], item) })
}

// serial returns the worker of the checks that don't run in parallel.
func (c *checker) serial() *worker { return &c.workers[0] }

// gather joins one kind of finding from all workers.
func gather[T any](c *checker, of func(*worker) []T) (all []T) {
	for i := range c.workers {
		all = append(all, of(&c.workers[i])...)
	}
	return all
}

// fault returns an error about an address of the old image or of the new code.
func (c *checker) fault(addr uint32, format string, args ...any) error {
	return fmt.Errorf("%s: %s", c.describe(addr), fmt.Sprintf(format, args...))
}

// describe names the function or section at addr.
func (c *checker) describe(addr uint32) string {
	if i := c.fragmentAt(addr); i >= 0 && i < len(c.owners) {
		return fmt.Sprintf("%#x in the new %s", addr, c.nameOf(c.owners[i].home))
	}
	if r := c.rangeAt(addr); r != nil && r.symbol != 0 {
		return fmt.Sprintf("%#x in %s", addr, c.nameOf(r))
	}
	for _, file := range []*elffile.File{c.in, c.out} {
		if s := file.SectionAt(addr); s != nil {
			return fmt.Sprintf("%#x in %q", addr, s.Name)
		}
	}
	return fmt.Sprintf("%#x", addr)
}

func (c *checker) nameOf(r *codeRange) string {
	return fmt.Sprintf("%.200q", c.in.Symbols.Name(r.symbol))
}

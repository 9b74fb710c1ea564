package instrument

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/instrument/counters"
	"github.com/postlink/postlink/engine/internal/profile"
)

var errDamaged = errors.New("has a damaged description of its counters; delete it, and train again")

// described is a function as the counter file lists it.
type described struct {
	profile.Function
	firstCounter, counters, firstSite, sites int
	graph                                    []byte
	// callees runs parallel to Calls.
	callees []int
}

// countReader turns one counter file into a profile.
type countReader struct {
	file      *counters.File
	functions []described
	byAddr    map[uint32]int
}

// Counts returns the profile of the functions that ran. Its strings point into the file. A
// function that was called but could not be instrumented has its entries and no graph.
func Counts(file *counters.File, workers parallel.Workers) ([]profile.Function, error) {
	c := &countReader{file: file}
	if err := c.readFunctions(); err != nil {
		return nil, err
	}
	if err := workers.Try(len(c.functions), func(_, i int) error { return c.solve(&c.functions[i]) }); err != nil {
		return nil, err
	}
	for _, f := range c.functions {
		for i, callee := range f.callees {
			if callee := &c.functions[callee]; len(callee.graph) == 0 {
				callee.Entries = profile.Add(callee.Entries, f.Calls[i].Count)
			}
		}
	}
	var ran []profile.Function
	for _, f := range c.functions {
		if f.Bound() || f.Entries > 0 {
			ran = append(ran, f.Function)
		}
	}
	return ran, nil
}

func (c *countReader) readFunctions() error {
	r := reader{data: c.file.Description}
	if version, hashes := r.number(), r.number(); !r.bad && (version != descriptionVersion || hashes != profile.HashVersion) {
		return fmt.Errorf("describes its counters in version %d.%d; use a newer postlink", version, hashes)
	}
	const smallestFunction = 24
	c.functions = make([]described, r.below(len(r.data)/smallestFunction+1))
	c.byAddr = make(map[uint32]int, len(c.functions))
	counter, site := 0, 0
	for i := range c.functions {
		f := &c.functions[i]
		c.byAddr[r.number()] = i
		f.Name, f.Rank, f.File, f.FileRank = flat.String(r.bytes()), r.number(), flat.String(r.bytes()), r.number()
		f.Hash, f.LooseHash = r.hash(), r.hash()
		f.counters, f.sites, f.graph = r.below(c.file.Plain-counter+1), r.below(c.file.Sites-site+1), r.bytes()
		f.firstCounter, f.firstSite, counter, site = counter, site, counter+f.counters, site+f.sites
	}
	if r.bad {
		return errDamaged
	}
	return nil
}

// flow is an arc with its count. Node 0 is the outside, and block n is node n+1.
type flow struct {
	from, to      int
	count         int64
	known, isEdge bool
}

func (c *countReader) solve(f *described) error {
	ran := false
	for i := range f.counters {
		ran = ran || c.file.Count(f.firstCounter+i) != 0
	}
	if !ran {
		return nil
	}
	r := &reader{data: f.graph}
	f.Blocks = make([]profile.Block, r.count())
	offset := uint32(0)
	for i := range f.Blocks {
		size, hashes := r.number(), r.hash()
		f.Blocks[i], offset = profile.Block{Offset: offset, Size: size, Hash: uint32(hashes), LooseHash: uint32(hashes >> 32)}, offset+size
	}
	flows := c.readFlows(r, f)
	if r.bad || len(f.Blocks) == 0 {
		return errDamaged
	}
	conserve(flows, len(f.Blocks)+1)
	entry := slices.IndexFunc(flows, func(fl flow) bool { return !fl.isEdge })
	for i := range flows {
		fl := &flows[i]
		// A process that ends inside a block leaves the flow short by one.
		if fl.count = max(fl.count, 0); fl.to == 0 {
			continue
		}
		f.Blocks[fl.to-1].Count += uint64(fl.count)
		if i == entry {
			f.Entries = uint64(fl.count)
		} else if fl.isEdge && fl.from > 0 {
			f.Edges = append(f.Edges, profile.Edge{From: uint32(fl.from - 1), To: uint32(fl.to - 1), Count: uint64(fl.count)})
		}
	}
	if c.readCalls(r, f, flows); r.bad {
		return errDamaged
	}
	return nil
}

func (c *countReader) readFlows(r *reader, f *described) []flow {
	flows := make([]flow, r.count())
	from, counter := 1, 0
	for i := range flows {
		from += r.signed()
		head := r.signed()
		fl := flow{from: from, to: from + head>>2, known: head&arcCounted != 0, isEdge: head&arcIsEdge != 0}
		if !r.check(min(fl.from, fl.to) >= 0 && max(fl.from, fl.to) <= len(f.Blocks) && (!fl.known || counter < f.counters)) {
			return nil
		}
		if fl.known {
			fl.count, counter = int64(c.file.Count(f.firstCounter+counter)), counter+1
		}
		flows[i] = fl
	}
	return flows
}

// conserve works out the tree's flows from its leaves inwards, ending at the
// outside: a process that dies in a function breaks conservation there least.
func conserve(flows []flow, nodes int) {
	// unknown is the XOR of a node's unknown flows, so it names the last one.
	state := make([]struct {
		surplus         int64
		degree, unknown int
	}, nodes)
	for i, fl := range flows {
		from, to := &state[fl.from], &state[fl.to]
		if fl.known {
			from.surplus -= fl.count
			to.surplus += fl.count
			continue
		}
		from.degree, from.unknown = from.degree+1, from.unknown^i
		to.degree, to.unknown = to.degree+1, to.unknown^i
	}
	for leaf := range nodes {
		for node := leaf; node != 0 && state[node].degree == 1; {
			i, surplus := state[node].unknown, state[node].surplus
			other := flows[i].to
			if flows[i].count = surplus; other == node {
				other, flows[i].count = flows[i].from, -surplus
			}
			state[node].degree = 0
			state[other].degree, state[other].unknown, state[other].surplus = state[other].degree-1, state[other].unknown^i, state[other].surplus+surplus
			node = other
		}
	}
}

func (c *countReader) readCalls(r *reader, f *described, flows []flow) {
	block, site := 0, 0
	for range r.count() {
		block += r.below(len(f.Blocks) - block)
		offset, callee, arc := r.number(), r.below(len(c.functions)+firstCallee), r.below(len(flows)+1)
		add := func(callee int, count uint64) {
			if to := &c.functions[callee]; count > 0 && to.Name != "" {
				f.Calls = append(f.Calls, profile.Call{Block: uint32(block), Offset: offset, Callee: to.Name, CalleeRank: to.Rank, Count: count})
				f.callees = append(f.callees, callee)
			}
		}
		switch {
		case r.bad || callee == unrecordedCall:
		case callee == indirectCall && r.check(site < f.sites):
			for _, target := range c.file.Targets(f.firstSite + site) {
				if id, ok := c.byAddr[target.Addr]; ok {
					add(id, target.Count)
				}
			}
			site++
		case callee == indirectCall:
		case arc > 0:
			add(callee-firstCallee, uint64(flows[arc-1].count))
		default:
			add(callee-firstCallee, f.Blocks[block].Count)
		}
	}
}

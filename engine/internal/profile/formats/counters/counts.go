package counters

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/profile"
)

var errDamaged = errors.New("has a damaged description of its counters; delete it, and train again")

// described is a function as the counter file lists it.
type described struct {
	profile.Function
	firstCounter, counters, firstSite, sites int
	graph                                    []byte
	// callees has, for each of Calls, the position of the function that it calls.
	callees []int
}

// countReader turns one counter file into a profile.
type countReader struct {
	file      *File
	functions []described
	byAddr    map[vaddr.Out]int
	// flagBits is how many bits of an arc are flags.
	flagBits int
}

// Counts returns the profile of the functions that ran. Its strings point into the file. A
// function that was called but could not be instrumented has its entries and no graph.
func Counts(file *File, workers parallel.Workers) ([]profile.Function, error) {
	c := &countReader{file: file}
	if err := c.readFunctions(); err != nil {
		return nil, err
	}
	if err := workers.Try(len(c.functions), func(_, i int) error { return c.solve(&c.functions[i]) }); err != nil {
		return nil, err
	}
	// A function without counters is known to have run only by the calls to it.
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
	r := &wire.Reader{Data: c.file.Description}
	version, hashes := readNumber(r), readNumber(r)
	if r.Err == nil && (version < 1 || version > descriptionVersion || hashes != profile.HashVersion) {
		return fmt.Errorf("describes its counters in version %d.%d; use a newer postlink", version, hashes)
	}
	if c.flagBits = arcFlagBits; version == 1 {
		c.flagBits = firstArcFlagBits
	}
	const smallestFunction = 24
	c.functions = make([]described, r.Count(smallestFunction))
	c.byAddr = make(map[vaddr.Out]int, len(c.functions))
	counter, site := c.file.controlWords, 0
	for i := range c.functions {
		f := &c.functions[i]
		c.byAddr[vaddr.Out(readNumber(r))] = i
		f.Name, f.Rank, f.File, f.FileRank = flat.String(readString(r)), readNumber(r), flat.String(readString(r)), readNumber(r)
		f.Hash, f.LooseHash = r.U64(), r.U64()
		f.counters, f.sites, f.graph = readBelow(r, c.file.Plain-counter+1), readBelow(r, c.file.Sites-site+1), readString(r)
		f.firstCounter, f.firstSite, counter, site = counter, site, counter+f.counters, site+f.sites
	}
	if r.Err != nil {
		return errDamaged
	}
	return nil
}

// solve gives a function its blocks, edges and calls, if it ran.
func (c *countReader) solve(f *described) error {
	ran := false
	for i := range f.counters {
		ran = ran || c.file.Count(f.firstCounter+i) != 0
	}
	if !ran {
		return nil
	}
	r := &wire.Reader{Data: f.graph}
	f.Blocks = make([]profile.Block, r.Count(1))
	offset := vaddr.Offset(0)
	for i := range f.Blocks {
		f.Blocks[i] = profile.Block{Offset: offset, Size: readNumber(r), Hash: r.U32(), LooseHash: r.U32()}
		offset = vaddr.Add(offset, f.Blocks[i].Size)
	}
	flows := c.readFlows(r, f)
	if r.Err != nil || len(f.Blocks) == 0 {
		return errDamaged
	}
	conserve(flows, len(f.Blocks)+1)
	if c.file.raced() {
		dropNoise(flows, len(f.Blocks)+1)
	}
	entry := slices.IndexFunc(flows, func(fl flow) bool { return !fl.has(IsEdge) })
	for i := range flows {
		fl := &flows[i]
		// A process that ends inside a block has entered it once more than it has left it, which can make a derived count negative.
		fl.count = max(fl.count, 0)
		if fl.to == 0 {
			continue
		}
		if !fl.has(ToOutside) {
			f.Blocks[fl.to-1].Count += uint64(fl.count)
		}
		if i == entry {
			f.Entries = uint64(fl.count)
		} else if fl.has(IsEdge) && fl.from > 0 {
			f.Edges = append(f.Edges, profile.Edge{From: uint32(fl.from - 1), To: uint32(fl.to - 1), Count: uint64(fl.count)})
		}
	}
	c.readCalls(r, f, flows)
	if r.Err != nil {
		return errDamaged
	}
	return nil
}

func (c *countReader) readFlows(r *wire.Reader, f *described) []flow {
	flows := make([]flow, r.Count(1))
	from, counter := 1, 0
	for i := range flows {
		from += readSigned(r)
		head := readSigned(r)
		fl := flow{from: from, to: from + head>>c.flagBits, flags: ArcFlags(head & (1<<c.flagBits - 1))}
		if min(fl.from, fl.to) < 0 || max(fl.from, fl.to) > len(f.Blocks) || fl.has(Counted) && counter >= f.counters {
			r.Fail(wire.ErrRange)
			return nil
		}
		if fl.has(Counted) {
			if fl.count = int64(c.file.Count(f.firstCounter + counter)); fl.has(IsGate) {
				fl.count = c.file.gateCount(f.firstCounter + counter)
			}
			counter++
		}
		flows[i] = fl
	}
	return flows
}

func (c *countReader) readCalls(r *wire.Reader, f *described, flows []flow) {
	block, site := 0, 0
	for range r.Count(1) {
		block += readBelow(r, len(f.Blocks)-block)
		offset, callee, arc := vaddr.Offset(readNumber(r)), readBelow(r, len(c.functions)+firstCallee), readBelow(r, len(flows)+1)
		add := func(callee int, count uint64) {
			if to := &c.functions[callee]; count > 0 && to.Name != "" {
				f.Calls = append(f.Calls, profile.Call{Block: uint32(block), Offset: offset, Callee: to.Name, CalleeRank: to.Rank, Count: count})
				f.callees = append(f.callees, callee)
			}
		}
		switch {
		case r.Err != nil || callee == unrecordedCall:
		case callee == indirectCall && site < f.sites:
			for _, target := range c.file.Targets(f.firstSite + site) {
				if id, ok := c.byAddr[target.Addr]; ok {
					add(id, target.Count)
				}
			}
			site++
		case callee == indirectCall:
			r.Fail(wire.ErrRange)
		case arc > 0:
			add(callee-firstCallee, uint64(flows[arc-1].count))
		default:
			add(callee-firstCallee, f.Blocks[block].Count)
		}
	}
}

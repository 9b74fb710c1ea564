package index

import (
	"iter"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// directory finds the range at an address in about one step.
type directory struct {
	start vaddr.In
	size  uint32
	// first holds, for each bucket of addresses, the first range that ends after the bucket's start.
	first []FuncID
	// spans repeats the ranges' bounds, packed for the cache.
	spans []vaddr.InRange
}

const bucketBits = 8

func newDirectory(funcs []Func) directory {
	if len(funcs) == 0 {
		return directory{}
	}
	d := directory{start: funcs[0].Addr, size: vaddr.Distance(funcs[0].Addr, funcs[len(funcs)-1].End())}
	d.first = make([]FuncID, 0, d.size>>bucketBits+1)
	d.spans = make([]vaddr.InRange, len(funcs))
	for id := range funcs {
		d.spans[id] = funcs[id].Range()
		for vaddr.Add(d.start, uint32(len(d.first))<<bucketBits) < funcs[id].End() {
			d.first = append(d.first, FuncID(id))
		}
	}
	return d
}

// covers reports whether addr lies between the start of the first range and the end of the last.
func (d *directory) covers(addr vaddr.In) bool { return vaddr.Distance(d.start, addr) < d.size }

// from returns the first range that ends after addr, or None outside the code.
func (d *directory) from(addr vaddr.In) FuncID {
	if !d.covers(addr) {
		return None
	}
	id := d.first[(addr-d.start)>>bucketBits]
	for d.spans[id].End <= addr {
		id++
	}
	return id
}

// RangeAt returns the function or part that holds addr, or None.
func (x *Index) RangeAt(addr vaddr.In) FuncID {
	if id := x.directory.from(addr); id != None && x.directory.spans[id].Start <= addr {
		return id
	}
	return None
}

// StartingAt returns the function or part that starts at addr, or None.
func (x *Index) StartingAt(addr vaddr.In) FuncID {
	if id := x.directory.from(addr); id != None && x.directory.spans[id].Start == addr {
		return id
	}
	return None
}

// EntryAt returns the function whose entry is addr, or None.
func (x *Index) EntryAt(addr vaddr.In) FuncID {
	if id := x.StartingAt(addr); id != None && x.Funcs[id].Parent == None {
		return id
	}
	return None
}

// RangeFrom is RangeAt, except that for an address in padding it returns the range that follows.
func (x *Index) RangeFrom(addr vaddr.In) FuncID {
	if len(x.Funcs) > 0 && x.Funcs[0].Addr-addr <= maxPrefix {
		return 0
	}
	return x.directory.from(addr)
}

// rangesIn yields the ranges that overlap a span.
func (x *Index) rangesIn(s vaddr.InRange) iter.Seq[FuncID] {
	return func(yield func(FuncID) bool) {
		id := x.directory.from(max(s.Start, x.directory.start))
		for id != None && int(id) < len(x.Funcs) && x.Funcs[id].Addr < s.End && yield(id) {
			id++
		}
	}
}

// maxPrefix is the largest PrefixSize.
const maxPrefix = 255

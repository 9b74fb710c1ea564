package verify

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// codeRange is a run of the input's code that is decoded from its start: a function, a part of one, or what lies between.
type codeRange struct {
	vaddr.InRange
	// symbol is 0 between functions.
	symbol uint32
	// owner is the moved function that has code from the range, or nil.
	owner *function
}

// findRanges divides all the input's code by its function symbols.
func (o *Original) findRanges() {
	symbols := o.in.Symbols.List
	keys := make([]uint64, 0, len(symbols)) // address<<32 | symbol, so that one integer sort orders by address
	for i := range symbols {
		if sym := &symbols[i]; sym.IsFunction() && o.in.Home(sym) != nil {
			keys = append(keys, uint64(o.in.Address(sym.Value))<<32|uint64(i))
		}
	}
	slices.Sort(keys)
	o.ranges = make([]codeRange, 0, 2*len(keys))
	for _, section := range o.in.Loaded {
		if !section.IsCode() {
			continue
		}
		first, _ := slices.BinarySearch(keys, uint64(section.Start())<<32)
		last, _ := slices.BinarySearch(keys, uint64(section.End())<<32)
		covered := section.Start()
		for _, key := range keys[first:last] {
			start, symbol := vaddr.In(key>>32), uint32(key)
			end := vaddr.Add(start, uint32(min(symbols[symbol].Size, uint64(section.End()-start))))
			if start < covered {
				covered = max(covered, end)
				o.ranges[len(o.ranges)-1].End = covered
				continue
			}
			o.addRange(covered, start, 0)
			o.addRange(start, end, symbol)
			covered = end
		}
		o.addRange(covered, section.End(), 0)
	}
	ends := make([]vaddr.In, len(o.ranges))
	for i := range o.ranges {
		ends[i] = o.ranges[i].End
	}
	o.rangeEnds = newDirectory(ends)
}

func (o *Original) addRange(start, end vaddr.In, symbol uint32) {
	if start < end {
		o.ranges = append(o.ranges, codeRange{InRange: vaddr.Between(start, end), symbol: symbol})
	}
}

// rangesFrom returns the ranges that end above addr.
func (c *checker) rangesFrom(addr vaddr.In) []codeRange {
	return c.ranges[c.rangeEnds.countUpTo(addr):]
}

// rangeAt returns the range that holds addr, or nil.
func (c *checker) rangeAt(addr vaddr.In) *codeRange {
	if rest := c.rangesFrom(addr); len(rest) > 0 && rest[0].Has(addr) {
		return &rest[0]
	}
	return nil
}

// ownerAt returns the moved function that the input's addr belongs to, or nil.
func (c *checker) ownerAt(addr vaddr.In) *function {
	if r := c.rangeAt(addr); r != nil {
		return r.owner
	}
	return nil
}

package verify

import (
	"slices"
	"sort"
)

// codeRange is a run of the input's code that is decoded from its start: a function, a part of one, or what lies between.
type codeRange struct {
	span
	// symbol is 0 between functions.
	symbol uint32
	// owner is the moved function that has code from the range, or nil.
	owner *function
}

// findRanges divides all the input's code by its function symbols.
func (c *checker) findRanges() error {
	symbols := c.in.Symbols.List
	var keys []uint64 // address, then symbol
	for i := range symbols {
		if sym := &symbols[i]; sym.IsFunction() && c.in.Home(sym) != nil {
			keys = append(keys, sym.Value<<32|uint64(i))
		}
	}
	slices.Sort(keys)
	c.ranges = make([]codeRange, 0, 2*len(keys))
	for _, section := range c.in.Loaded {
		if !section.IsCode() {
			continue
		}
		first, _ := slices.BinarySearch(keys, section.Addr<<32)
		last, _ := slices.BinarySearch(keys, uint64(section.End())<<32)
		covered := section.Start()
		for _, key := range keys[first:last] {
			start, symbol := uint32(key>>32), uint32(key)
			end := start + uint32(min(symbols[symbol].Size, uint64(section.End()-start)))
			if start < covered {
				covered = max(covered, end)
				c.ranges[len(c.ranges)-1].end = covered
				continue
			}
			c.addRange(covered, start, 0)
			c.addRange(start, end, symbol)
			covered = end
		}
		c.addRange(covered, section.End(), 0)
	}
	return nil
}

func (c *checker) addRange(start, end, symbol uint32) {
	if start < end {
		c.ranges = append(c.ranges, codeRange{span: span{start, end}, symbol: symbol})
	}
}

// rangesFrom returns the ranges that end above addr.
func (c *checker) rangesFrom(addr uint32) []codeRange {
	return c.ranges[sort.Search(len(c.ranges), func(i int) bool { return c.ranges[i].end > addr }):]
}

// rangeAt returns the range that holds addr, or nil.
func (c *checker) rangeAt(addr uint32) *codeRange {
	if rest := c.rangesFrom(addr); len(rest) > 0 && rest[0].has(addr) {
		return &rest[0]
	}
	return nil
}

// ownerAt returns the moved function that the input's addr belongs to, or nil.
func (c *checker) ownerAt(addr uint32) *function {
	if r := c.rangeAt(addr); r != nil {
		return r.owner
	}
	return nil
}

package verify

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// A program may look at its own code: hash it, patch it, or test addresses against it. No proof can rule that out.
// These checks refuse a rewrite where the input shows it plainly, within a few instructions of taking the address.

// inspection is a code address that the input uses as more than the target of a call.
type inspection struct {
	// site is the instruction that takes the address.
	site, addr vaddr.In
	how        inspectionKind
}

type inspectionKind uint8

const (
	accessed inspectionKind = 1 << iota // read or written through
	ordered                             // compared for less or greater
	subtracted
	// ending is set with subtracted for `address - x`, where the address is the end of what is measured.
	ending
)

// findLandmarks lists the addresses that a program can name as bounds: entries, and symbols with no type.
func (o *Original) findLandmarks() {
	o.landmarks, o.markers = newAddressSet(o.in.File), newAddressSet(o.in.File)
	imageStart, _ := o.in.Extent()
	o.landmarks.add(imageStart, 1)
	symbols := &o.in.Symbols
	for i := range symbols.List {
		sym := &symbols.List[i]
		if home := o.in.Home(sym); sym.IsFunction() && home != nil {
			o.landmarks.add(o.in.Address(sym.Value), 1)
			// Names may be long, so this reads no more of one than it must.
			if bytes.HasPrefix(symbols.Strings[min(int(sym.Name), len(symbols.Strings)):], []byte("__gmon_start__\x00")) {
				o.profilerStarts = append(o.profilerStarts, uint32(i))
			}
		} else if sym.Type() == elf.STT_NOTYPE && home != nil && !symbols.IsMapping(uint32(i)) &&
			(home.IsCode() || slices.Contains([]string{"_end", "end", "_edata", "edata"}, symbols.Name(uint32(i)))) {
			o.landmarks.add(o.in.Address(sym.Value), 1)
			o.markers.add(o.in.Address(sym.Value), 1)
		}
	}
}

// checkInspections shows that the code which the input looks at has not moved.
func (c *checker) checkInspections() error {
	inspections := gather(c, func(w *worker) []inspection { return w.inspections })
	slices.SortFunc(inspections, func(a, b inspection) int {
		return cmp.Or(cmp.Compare(a.site, b.site), cmp.Compare(a.addr, b.addr), cmp.Compare(a.how, b.how))
	})
	// Most were seen in both the old code and its copy.
	inspections = slices.Compact(inspections)
	for i, l := range inspections {
		user := c.rangeAt(l.site)
		if user.owner != nil && user.owner.isGo || slices.Contains(c.profilerStarts, user.symbol) {
			continue
		}
		if f := c.byEntry[l.addr]; f != nil && !f.isGo && !c.markers.Has(l.addr) {
			return c.fault(l.site, "looks at %s, which has moved", c.describe(l.addr))
		}
		if f := c.ownerAt(l.addr - 1); f != nil && !f.isGo && l.how&ending != 0 && c.markers.Has(l.addr) {
			return c.fault(l.site, "measures up to the end of %s, which has moved", c.nameOf(f.home))
		}
		for _, next := range neighbours(l.site, inspections[i+1:]) {
			if next.site-l.site >= 96 || !user.Has(next.site) || l.how&next.how&ordered == 0 {
				continue
			}
			if err := c.checkBetween(l.site, vaddr.Between(min(l.addr, next.addr), max(l.addr, next.addr))); err != nil {
				return err
			}
		}
	}
	return nil
}

// neighbours returns the later inspections of the instruction at site, and all of the next that has any. One may take several addresses.
func neighbours(site vaddr.In, later []inspection) []inspection {
	for n := 1; n < len(later); n++ {
		if last := later[n-1].site; last != site && last != later[n].site {
			return later[:n]
		}
	}
	return later
}

// checkBetween shows that no function has moved out of a range that the program compares addresses with.
// If the range is all the code, one that makes no calls may move, since no return address can lie in it.
func (c *checker) checkBetween(site vaddr.In, bounds vaddr.InRange) error {
	const longestLibrary = 1 << 20
	text := c.in.Section(".text")
	isWhole := text != nil && bounds.Start <= text.Start() && text.End() <= bounds.End
	for _, r := range c.rangesFrom(bounds.Start) {
		if r.Start >= bounds.End || !isWhole && bounds.Size() > longestLibrary {
			break
		}
		if r.owner != nil && !r.owner.isGo && (!isWhole || c.hasCall(r.InRange)) {
			return c.fault(site, "measures the code from %#x to %#x, out of which %s has moved", bounds.Start, bounds.End, c.nameOf(&r))
		}
	}
	return nil
}

func (c *checker) hasCall(s vaddr.InRange) bool {
	for code := c.in.bytes(s.Start, s.Size()); ; {
		inst := c.machine.decode(code)
		if inst.kind == undecodable || inst.isCall() {
			return inst.isCall()
		}
		code = code[inst.size:]
	}
}

// checkExposedEntries shows that every call of a function whose address an instruction takes, or in Go any data, still
// enters it at that address. A mock may write a jump there, and a signal handler may know a fault by it.
func (c *checker) checkExposedEntries() error {
	inlined := map[vaddr.In]bool{}
	for _, callee := range gather(c, func(w *worker) []vaddr.In { return w.inlinedCallees }) {
		inlined[callee] = true
	}
	isCalledAnew := func(entry vaddr.In) bool {
		slot := c.entries.find(entry)
		for i := range c.workers {
			if c.workers[i].calledAnew[slot] {
				return true
			}
		}
		return false
	}
	return c.eachUse(func(u use) error {
		switch f := c.byEntry[u.old]; {
		case f == nil || !f.isGo && !c.out.isCode(u.site):
		case inlined[u.old]:
			return c.faultOut(u.site, "has the address of %s, but a call of it is inlined", c.nameOf(f.home))
		case same(u.old, u.now) && isCalledAnew(u.old):
			return c.faultOut(u.site, "has the old address of %s, but a call of it goes past that", c.nameOf(f.home))
		case f.isGo:
			return c.checkGoEntry(f, u)
		}
		return nil
	})
}

// eachUse checks the recorded uses, and returns the error of the one with the lowest site.
func (c *checker) eachUse(check func(use) error) (first error) {
	lowest := use{^vaddr.In(0), ^vaddr.Out(0), ^vaddr.Out(0)}
	for i := range c.workers {
		for _, u := range c.workers[i].uses {
			if u.site > lowest.site || u.site == lowest.site && cmp.Or(cmp.Compare(u.old, lowest.old), cmp.Compare(u.now, lowest.now)) > 0 {
				continue
			}
			if err := check(u); err != nil {
				first, lowest = err, u
			}
		}
	}
	return first
}

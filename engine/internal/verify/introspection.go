package verify

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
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
func (c *checker) findLandmarks() error {
	c.landmarks, c.markers, c.biased = newAddressSet(c.in.File), newAddressSet(c.in.File), newAddressSet(c.in.File)
	for i := range c.workers {
		c.workers[i].calledAnew = make([]bool, len(c.entries))
	}
	imageStart, _ := c.in.Extent()
	c.landmarks.add(imageStart, 1)
	for i := range c.in.Symbols.List {
		sym := &c.in.Symbols.List[i]
		if home := c.in.Home(sym); sym.IsFunction() && home != nil {
			c.landmarks.add(c.in.Address(sym.Value), 1)
		} else if sym.Type() == elf.STT_NOTYPE && home != nil && (home.IsCode() || slices.Contains([]string{"_end", "end", "_edata", "edata"}, c.in.Symbols.Name(uint32(i)))) {
			c.landmarks.add(c.in.Address(sym.Value), 1)
			c.markers.add(c.in.Address(sym.Value), 1)
		}
	}
	return nil
}

// watchLandmark follows an address that the input's instruction at site puts in a register.
func (w *worker) watchLandmark(site vaddr.In, field uint8, addr vaddr.In, inst *amd64.Inst) {
	if !w.landmarks.Has(addr) || w.biased.Has(vaddr.Add(site, uint32(field))) {
		return
	}
	code := w.in.At(site)
	opcode, _, _ := registerForm(code)
	if isOrderTest(code, inst) && !inst.RIPRelative() {
		w.inspections = append(w.inspections, inspection{site, addr, ordered})
	}
	if opcode != leaOpcode && opcode != 0xc7 && opcode&^7 != 0xb8 || inst.Access() != amd64.NoAccess {
		return
	}
	if how := w.followBriefly(vaddr.Add(site, uint32(inst.Len)), inst.Writes(code), true); how != 0 {
		w.inspections = append(w.inspections, inspection{site, addr, how})
	}
}

const leaOpcode = 0x8d

// registerForm returns the opcode of an instruction in the one-byte map, or 0, and the two registers that its ModRM byte would name.
func registerForm(code []byte) (opcode byte, reg, rm amd64.Reg) {
	e := readEncoding(code)
	rm = amd64.NoReg
	if e.opcodeMap != legacy1 || e.prefix != "--" {
		return 0, rm, rm
	}
	if e.modrm>>6 == 3 {
		rm = amd64.Reg(e.modrm&7 | e.highB)
	}
	return e.opcode, amd64.Reg(e.modrm>>3&7 | e.highR), rm
}

// followBriefly follows a value straight on from addr, in registers and one slot of the frame, and into the first call.
func (w *worker) followBriefly(addr vaddr.In, holders amd64.RegSet, mayCall bool) (how inspectionKind) {
	const instructions = 10
	const arguments = 1<<amd64.RDI | 1<<amd64.RSI | 1<<amd64.RDX | 1<<amd64.RCX | 1<<amd64.R8 | 1<<amd64.R9
	var inst amd64.Inst
	var slot amd64.Memory
	for n := 0; n < instructions && (holders != 0 || slot.Disp != 0) && amd64.Decode(w.in.At(addr), &inst); n++ {
		code := w.in.At(addr)
		m, hasMemory := inst.Memory(code)
		opcode, reg, rm := registerForm(code)
		inSlot := slot.Disp != 0 && m == slot
		isOperand := holders.Has(rm) || inSlot || holders.Has(reg) && opcode < 0x40
		switch {
		case hasMemory && holders.Has(m.Base) && m.Disp >= 0 && inst.Access() != amd64.NoAccess:
			how |= accessed
		case isOperand && isOrderTest(code, &inst) && (inst.ImmSize == 0 || inst.Imm(code) >= 1<<16):
			how |= ordered
		case opcode == 0x29 && holders.Has(rm):
			how |= subtracted | ending
		case isOperand && opcode&^2 == 0x29:
			how |= subtracted
		}
		stored, loaded := opcode == 0x89 && holders.Has(reg), opcode == 0x8b && inSlot
		holders &^= inst.Writes(code)
		switch {
		case stored && rm != amd64.NoReg:
			holders |= 1 << rm
		case stored && m.Base == amd64.RBP && m.Index == amd64.NoReg && m.Disp < 0:
			slot = m
		case loaded:
			holders |= 1 << reg
		case inst.Access() == amd64.Write || inst.Writes(code).Has(amd64.RBP):
			slot = amd64.Memory{}
		}
		addr = vaddr.Add(addr, uint32(inst.Len))
		switch {
		case inst.Flow == amd64.Jump:
			addr = vaddr.Add(addr, uint32(inst.Imm(code)))
		case inst.Flow == amd64.Call && mayCall:
			return how | w.followBriefly(vaddr.Add(addr, uint32(inst.Imm(code))), holders&arguments, false)
		case inst.Flow != amd64.Next && inst.Flow != amd64.CondJump, opcode == 0xa8, opcode == 0xf6: // a pointer to a member has its low bit tested
			return how
		}
	}
	return how
}

// isOrderTest matches a cmp whose result is used for less or greater.
func isOrderTest(code []byte, inst *amd64.Inst) bool {
	opcode, digit, _ := registerForm(code)
	return (opcode&^2 == 0x39 || opcode == 0x3d || opcode == 0x81 && digit&7 == 7) && testsOrder(code[inst.Len:])
}

// testsOrder reports whether code starts with a jump, set or move on "below" or "above".
func testsOrder(code []byte) bool {
	e := readEncoding(code)
	group := e.opcode >> 4
	return e.opcode&0xa == 2 && (e.opcodeMap == legacy1 && group == 7 || e.opcodeMap == legacy0F && (group == 4 || group == 8 || group == 9))
}

// checkInspections shows that the code which the input looks at has not moved.
func (c *checker) checkInspections() error {
	inspections := gather(c, func(w *worker) []inspection { return w.inspections })
	slices.SortFunc(inspections, func(a, b inspection) int { return cmp.Compare(a.site, b.site) })
	// Most were seen in both the old code and its copy.
	inspections = slices.Compact(inspections)
	for i, l := range inspections {
		user := c.rangeAt(l.site)
		if user.owner != nil && user.owner.isGo || user.symbol != 0 && c.in.Symbols.Name(user.symbol) == "__gmon_start__" {
			continue
		}
		if f := c.byEntry[l.addr]; f != nil && !f.isGo && !c.markers.Has(l.addr) {
			return c.fault(l.site, "looks at %s, which has moved", c.describe(l.addr))
		}
		if f := c.ownerAt(l.addr - 1); f != nil && !f.isGo && l.how&ending != 0 && c.markers.Has(l.addr) {
			return c.fault(l.site, "measures up to the end of %s, which has moved", c.nameOf(f.home))
		}
		if i+1 < len(inspections) && inspections[i+1].site-l.site < 96 && user.Has(inspections[i+1].site) && l.how&inspections[i+1].how&ordered != 0 {
			if err := c.checkBetween(l.site, vaddr.Between(min(l.addr, inspections[i+1].addr), max(l.addr, inspections[i+1].addr))); err != nil {
				return err
			}
		}
	}
	return nil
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
	var inst amd64.Inst
	for code := c.in.bytes(s.Start, s.Size()); amd64.Decode(code, &inst); code = code[inst.Len:] {
		if inst.Flow == amd64.Call || inst.Flow == amd64.IndirectCall {
			return true
		}
	}
	return false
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
	lowest := ^vaddr.Out(0)
	for i := range c.workers {
		for _, u := range c.workers[i].uses {
			if u.site >= lowest {
				continue
			}
			if err := check(u); err != nil {
				first, lowest = err, u.site
			}
		}
	}
	return first
}

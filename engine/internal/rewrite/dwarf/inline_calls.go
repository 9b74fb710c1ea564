package dwarf

import (
	"math"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// inlining is what an editor knows of the copies in its unit. Each becomes a child of the innermost scope that held its call.
type inlining struct {
	// claims are the calls that open scopes hold, as indexes in member.inlines.
	claims []int
	// claimants holds for each call the offset of the last scope that claimed it, or 0.
	claimants []int
	origins
}

// claim notes that a scope holds the calls in a range.
func (e *editor) claim(d *entry, r vaddr.InRange) {
	for i, end := e.member.inlines.within(r); i < end; i++ {
		if e.claimants[i] != d.at {
			e.claims, e.claimants[i] = append(e.claims, i), d.at
		}
	}
}

// vanishedCall returns the copy that has replaced the call which an entry describes, or nil.
func (e *editor) vanishedCall(d *entry) *inlinedCopy {
	if d.tag != tagCallSite && d.tag != tagGNUCallSite || len(e.member.inlines) == 0 {
		return nil
	}
	a := d.find(atCallReturnPC, atLowPC)
	if a == nil || a.role != isAddress {
		return nil
	}
	virtual, _ := e.addresses.of(a)
	addr, ok := e.imageBase.In(virtual)
	if c := e.member.inlines.at(addr - 1); ok && c != nil && c.Call.End == addr {
		return c
	}
	return nil
}

// replaceCallSite removes the entry that has just been read. Its return address may now be that of another call, whose
// arguments debuggers would take from it. What it says holds only for the copy's calls into the callee, so each of those gets it.
func (e *editor) replaceCallSite(r *wire.Reader, a *abbrev, c *inlinedCopy) error {
	at := e.entry.at
	e.copyUpTo(at)
	for _, addr := range c.Returns {
		again := wire.At(e.data, uint64(at))
		_, err := e.repeat(&again, 0, func(d *entry) (bool, error) {
			err := e.follow(d)
			if d.at == at {
				e.setAddress(d.find(atCallReturnPC, atLowPC), vaddr.Virtual(e.imageBase, addr))
				d.dropAll(atCallPC)
			}
			return true, err
		})
		if err != nil {
			return err
		}
	}
	err := e.skipChildren(r, a)
	e.resumeAt(r.Pos)
	return err
}

// writeCopies appends the copies that belong to a scope. After those of the root comes all that they refer to.
func (e *editor) writeCopies(scope openEntry) error {
	for _, i := range e.claims[scope.firstClaim:] {
		if e.claimants[i] != scope.at {
			continue
		}
		var parent node
		if err := e.addInlinedCall(&parent, e.member.inlines[i]); err != nil {
			return err
		}
		for _, n := range parent.children {
			e.writeNode(n)
		}
	}
	if e.claims = e.claims[:scope.firstClaim]; scope.at != e.rootAt {
		return nil
	}
	err := e.addMissingCallers()
	for _, n := range e.top.children {
		e.writeNode(n)
	}
	return err
}

// addMissingCallers makes entries for the functions that hold copies and have none.
func (e *editor) addMissingCallers() error {
	callers := map[vaddr.In]*node{}
	for i, c := range e.member.inlines {
		if e.claimants[i] != 0 || e.isSkeleton() {
			continue
		}
		if callers[c.Caller] == nil {
			callers[c.Caller] = e.functionNamed(c.callerSymbol)
			e.reset()
			e.side = newBody
			e.addAll(c.callerCode)
			e.addCode(callers[c.Caller])
		}
		if err := e.addInlinedCall(callers[c.Caller], c); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) isSkeleton() bool { return e.member.isSkeleton() && !e.isSplit() }

// addInlinedCall describes a copy.
func (e *editor) addInlinedCall(parent *node, c *inlinedCopy) error {
	var callee *found
	if c.callee != nil {
		b, err := c.callee.browser()
		if err != nil {
			return err
		}
		callee = b.function(c.Callee)
	}
	// A Rust function with #[no_mangle] answers to its symbol and to its path, but gdb knows an inlined call by one name only.
	// So the copy goes by the symbol, and its first byte by the path too.
	hasTwoNames := callee != nil && callee.in.language == languageRust && !e.isC() && callee.lineage().text(atName) == c.calleeSymbol
	o, entry := e.originOf(callee, c.calleeSymbol, hasTwoNames), c.Pieces[0].New
	n := parent.adopt(e.instanceOf(o))
	e.reset()
	c.addScope(&e.translator, vaddr.Between[vaddr.In](0, math.MaxUint32))
	e.translator.entry = entry
	e.addCode(n)
	var call position
	if e.files != nil {
		call = e.lines.positionAt(c.Call.Start)
	}
	e.addCallPosition(n, call)
	if hasTwoNames {
		parent.adopt(e.firstByteOf(e.originOf(callee, c.calleeSymbol, false), entry, call))
	}
	if callee != nil {
		if err := e.copyChildren(n, callee, o, c); err != nil {
			return err
		}
	}
	e.addAliases(n, o, c)
	return nil
}

func (e *editor) addCallPosition(n *node, call position) {
	// gdb shows no frame for a call that lacks a file or a line, so an unknown place is line 0.
	e.addNumber(n, atCallFile, uint64(call.file))
	e.addNumber(n, atCallLine, uint64(call.line))
	if call.column != 0 {
		e.addNumber(n, atCallColumn, uint64(call.column))
	}
}

func (e *editor) instanceOf(o *origin) *node {
	n := newNode(tagInlined)
	n.names = o.names
	e.addReference(n, atAbstractOrigin, o.node)
	return n
}

// copyChildren gives n what a scope of the callee holds, as far as that is in the copy. o is the function that the scope belongs to.
func (e *editor) copyChildren(n *node, scope *found, o *origin, c *inlinedCopy) error {
	for _, f := range scope.children() {
		var err error
		switch f.tag {
		case tagParameter, tagVariable:
			if !e.isSkeleton() {
				err = e.copyVariable(n, f, o, c)
			}
		case tagLexicalBlock, tagInlined:
			err = e.copyScope(n, f, o, c)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) copyScope(parent *node, f *found, o *origin, c *inlinedCopy) (err error) {
	var hasCode bool
	if e.items, hasCode, err = f.in.codeOf(&f.entry, e.items[:0], e.imageBase); err != nil {
		return err
	}
	if !hasCode && f.tag == tagLexicalBlock {
		return e.copyChildren(parent, f, o, c)
	}
	e.reset()
	for r := range joinedCode(e.items) {
		c.addScope(&e.translator, r)
	}
	if len(e.collected) == 0 {
		return nil
	}
	n := newNode(tagLexicalBlock)
	if f.tag == tagInlined {
		o = e.originOf(f, "", false)
		n = e.instanceOf(o)
	}
	e.addCode(parent.adopt(n))
	e.copyAttributes(n, lineage{f}, atCallFile, atCallLine, atCallColumn)
	return e.copyChildren(n, f, o, c)
}

func (e *editor) copyVariable(parent *node, f *found, o *origin, c *inlinedCopy) error {
	l, n := f.lineage(), newNode(f.tag)
	abstract := o.variables[l.original()[0].key()]
	switch {
	case abstract == nil:
		// It belongs to an inner block, which the origin does not have.
		if n = e.declareVariable(l); n == nil {
			return nil
		}
	case abstract.find(atConstValue, atLocation) != nil:
		e.addReference(n, atAbstractOrigin, abstract)
		if f.tag == tagParameter {
			parent.adopt(n)
		}
		return nil
	default:
		e.addReference(n, atAbstractOrigin, abstract)
		e.copyAttributes(n, lineage{f}, atConstValue)
	}
	if n.find(atConstValue, atLocation) == nil {
		if err := e.copyLocation(n, f, c); err != nil {
			return err
		}
	}
	// Debuggers take the origin's variables for optimized out, but list parameters in the order of the instance.
	if len(n.attributes) > 1 || abstract == nil || f.tag == tagParameter {
		parent.adopt(n)
	}
	return nil
}

// copyLocation gives n the locations of a variable of the callee that still hold in the copy.
func (e *editor) copyLocation(n *node, f *found, c *inlinedCopy) (err error) {
	e.items, e.newItems = e.items[:0], e.newItems[:0]
	switch a := f.find(atLocation); {
	case a == nil:
	case a.role == isLocationList:
		e.items, err = f.in.locations.read(e.items, a, f.in.source, e.imageBase)
	case a.role == isExpression && (n.tag == tagParameter || c.makesCalls()):
		// For a parameter that has no list, gdb would show what its register held at the caller's entry.
		e.items = append(e.items, item{code: vaddr.Between[vaddr.In](1, math.MaxUint32), expression: a.block()})
	case a.role == isExpression:
		if code := e.copyExpression(a.block(), f); code != nil {
			e.addBlock(n, atLocation, code, true)
			e.nameIfStatic(n, f, code)
		}
	}
	for _, it := range e.items {
		e.reset()
		c.addLocation(&e.translator, it.code)
		if len(e.collected) == 0 {
			continue
		}
		if code := e.copyExpression(it.expression, f); code != nil {
			first := len(e.newItems)
			e.newItems = e.appendItems(e.newItems, e.sorted())
			for i := first; i < len(e.newItems); i++ {
				e.newItems[i].expression = code
			}
			e.nameIfStatic(n, f, code)
		}
	}
	if e.joinLocations(); len(e.newItems) > 0 {
		e.addList(n, atLocation, &e.out.locations, e.newItems)
	}
	return err
}

// nameIfStatic has a variable listed in indexes if its location starts with an address, as LLVM expects.
func (e *editor) nameIfStatic(n *node, f *found, code []byte) {
	if n.tag == tagVariable && startsWithAddress(code) {
		n.names = &names{plain: f.lineage().text(atName)}
	}
}

func startsWithAddress(code []byte) bool {
	return len(code) > 0 && (code[0] == opAddr || code[0] == opAddrx || code[0] == opGNUAddrIndex)
}

// copyExpression returns an expression of the callee for this unit, or nil if it does not hold in a copy. That has
// no frame, so its stack pointer is another, and values at the function's entry would be taken for the caller's.
func (e *editor) copyExpression(code []byte, f *found) []byte {
	stackPointer := e.traits.DwarfStackPointer
	for r := (wire.Reader{Data: code}); r.More(); {
		op := r.Byte()
		operand := r
		switch {
		case op == opAddr:
			r.Bytes(addressSize)
		case op == opAddrx || op == opGNUAddrIndex:
			r.ULEB()
		case op == opFbreg, op == opFrameCFA, op == opReg0+stackPointer, op == opBreg0+stackPointer,
			(op == opRegx || op == opBregx) && operand.ULEB() == uint64(stackPointer), !skipPlainOperands(&r, op):
			return nil
		}
	}
	var x table
	if e.rewriteExpression(&x, code, f.in.source, 0) != nil || len(x.data) > math.MaxUint16 {
		return nil
	}
	return x.data
}

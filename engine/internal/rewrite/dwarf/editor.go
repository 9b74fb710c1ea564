package dwarf

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// editor writes one unit anew. It copies the runs of entries that need no change, and edits the others one by one.
type editor struct {
	*source
	*worker
	abbrevs         *abbrevTable
	hasAddressTable bool
	// slack is how far an entry may move towards the unit's end while all references to it still fit their fields.
	slack uint64
	// files is nil unless the unit has a line table and inlined copies.
	files *fileTable
	// prepareRoot makes the changes that only the root entry needs.
	prepareRoot func(root *entry)

	// copied is how much of the old unit has been dealt with. What comes after that moves by delta.
	copied int
	delta  int32
	depth  int
	// open are the entries around the current one that need more work at their end.
	open []openEntry
	// sawKeptCode is set when a scope's range holds kept code.
	sawKeptCode bool
	// sawSplit is set when a function's range is that of a Go function with a cold fragment. coldTrap is the byte before the one being described.
	sawSplit *movedPart
	coldTrap vaddr.Out

	inlining
}

// openEntry is an entry whose children are being walked. Its claims start at firstClaim.
type openEntry struct {
	at, depth, firstClaim   int
	hasChildren, hasOldBody bool
	split                   *movedPart
}

// worker is the memory of one goroutine, reused from unit to unit.
type worker struct {
	translator
	hasNameIndex              bool
	abbrevTable, splitAbbrevs abbrevTable
	newAddresses              addressTable
	lines                     lineRewriter
	spare                     [2]table

	entry entry
	// nested are the entries that are being repeated, by depth.
	nested []*entry
	shifts []shift
	// references are the positions in the new unit that hold an entry's old offset in four bytes.
	references      []int32
	items, newItems []item
	expressions     expressions
	// scopes are the old ranges of the functions and blocks in moved code.
	scopes []scope
}

// scope is a range of a function, an inlined call or a lexical block.
type scope struct {
	vaddr.InRange
	// id is the offset of the scope's entry, and so higher for an inner scope.
	id uint32
}

// errNoSlack says that the unit must be written again, with wider references.
var errNoSlack = errors.New("a reference that can't reach its entry")

// run writes the unit and its lists into out.
func (e *editor) run() error {
	out := &e.out
	*out = newUnit{}
	out.ranges.lists, out.locations.lists = &e.ranges, &e.locations
	out.ranges.origin, out.locations.origin = &out.ranges.base, &out.locations.base
	if e.isSplit() && e.version < 5 {
		out.ranges.origin = nil
	}
	// Room that the unit does not come to need is never touched, and so costs nothing.
	out.info.data = make([]byte, 0, len(e.data)+len(e.data)/8)
	for i, t := range [...]*table{&out.ranges.table, &out.locations.table} {
		t.borrow(&e.spare[i])
		defer t.giveBack(&e.spare[i])
	}
	e.shifts, e.references = append(e.shifts[:0], shift{}), e.references[:0]
	e.claimants = make([]int, len(e.member.inlines))
	e.copyUpTo(e.rootAt)
	if err := e.walk(); err != nil {
		return err
	}
	e.copyUpTo(len(e.data))
	out.ranges.close()
	out.locations.close()
	out.offsets = newOffsetMap(e.shifts, len(e.data))
	if len(out.info.data) > 2*maxUnitSize-1 {
		return errTooLarge
	}
	setLength(out.info.data, e.offsetSize)
	if e.isType() {
		out.info.fixups = append(out.info.fixups, fixup{at: int32(e.rootAt - e.offsetSize), size: int8(e.offsetSize), kind: inUnit})
	}
	if len(e.shifts) > 1 {
		for _, at := range e.references {
			field := out.info.data[at:]
			binary.LittleEndian.PutUint32(field, uint32(out.offsets.find(uint64(binary.LittleEndian.Uint32(field)))))
		}
	}
	if !out.info.resolveInUnit(&out.offsets) || !out.locations.resolveInUnit(&out.offsets) {
		return errNoSlack
	}
	return nil
}

// growth returns the most that an entry has moved towards the unit's end.
func (e *editor) growth() (most int32) {
	for _, s := range e.shifts {
		most = max(most, s.delta)
	}
	return most
}

func (e *editor) copyUpTo(at int) {
	if at > e.copied {
		info := &e.out.info
		info.data, e.copied = append(info.data, e.data[e.copied:at]...), at
	}
}

// resumeAt says that what has been written stands for the old unit up to a position.
func (e *editor) resumeAt(at int) {
	e.copied = at
	if delta := int32(len(e.out.info.data) - at); delta != e.delta {
		e.delta, e.shifts = delta, append(e.shifts, shift{int32(at), delta})
	}
}

func (e *editor) walk() (err error) {
	r := wire.At(e.data, uint64(e.rootAt))
	for r.More() && err == nil {
		at := r.Pos
		code := r.ULEB()
		if code == 0 {
			e.depth--
			err = e.leave(at, r.Pos)
			continue
		}
		switch a := e.abbrevs.find(code); {
		case a == nil:
			err = errNoAbbrev
		case a.startsWithList && at != e.rootAt:
			err = e.visitVariable(&r, at, a)
		case a.needsEditing || at == e.rootAt:
			err = e.visit(&r, at, a)
		default:
			values := r.Pos
			references, isPlain := skipEntry(&r, a.steps, e.references, e.delta)
			if !isPlain && r.Err == nil {
				r.Pos = values
				err = e.visit(&r, at, a)
			} else if e.references = references; a.hasChildren {
				e.depth++
			}
		}
	}
	if err == nil && len(e.open) > 0 {
		err = errCutShort
	}
	return cmp.Or(err, readError(&r))
}

// visit reads the entry at an offset, updates its attributes and writes it.
func (e *editor) visit(r *wire.Reader, at int, a *abbrev) error {
	d := &e.entry
	if err := d.read(r, at, a, e.encoding); err != nil {
		return err
	}
	e.expressions.reset()
	if at == e.rootAt {
		e.prepareRoot(d)
	}
	if c := e.vanishedCall(d); c != nil {
		return e.replaceCallSite(r, a, c)
	}
	if e.side = newBody; at == e.rootAt {
		e.side = bothBodies
	}
	claims := len(e.claims)
	e.sawKeptCode, e.sawSplit = false, nil
	if err := e.follow(d); err != nil {
		return err
	}
	open := openEntry{at: at, depth: e.depth, firstClaim: claims, hasOldBody: e.sawKeptCode && d.tag == tagSubprogram, split: e.sawSplit}
	isRepeated := open.hasOldBody || open.split != nil
	hadChildren, isHost := d.hasChildren, len(e.claims) > claims
	if at == e.rootAt {
		isHost = len(e.member.inlines) > 0 && (hadChildren || !e.isSkeleton())
	}
	if isHost && !hadChildren {
		d.hasChildren, d.reshaped = true, true
	}
	if sibling := d.find(atSibling); isRepeated && sibling != nil {
		d.drop(sibling)
	}
	e.copyUpTo(at)
	e.write(d)
	e.resumeAt(d.end)
	if isHost || isRepeated {
		open.hasChildren = d.hasChildren
		e.open = append(e.open, open)
	}
	if hadChildren {
		e.depth++
		return nil
	}
	return e.leave(d.end, d.end)
}

// visitVariable is a quicker visit for the most common entry of clang's, in which only the index of a location list changes.
func (e *editor) visitVariable(r *wire.Reader, at int, a *abbrev) error {
	start, d := r.Pos, &e.entry
	d.attributes = append(d.attributes[:0], attribute{spec: a.specs[0], value: r.ULEB()})
	e.expressions.reset()
	e.side = newBody
	list := &d.attributes[0]
	if err := e.followLocations(d, list); err != nil {
		return err
	} else if list.dropped {
		r.Pos = start
		return e.visit(r, at, a)
	}
	e.copyUpTo(start)
	e.out.info.data = wire.AppendULEB(e.out.info.data, list.value)
	e.resumeAt(r.Pos)
	if e.references, _ = skipEntry(r, a.steps[1:], e.references, e.delta); a.hasChildren {
		e.depth++
	}
	return nil
}

// leave is called at the end of an entry's children, whose terminator is the old unit from at to end. New entries go around that.
func (e *editor) leave(at, end int) (err error) {
	if len(e.open) == 0 || e.open[len(e.open)-1].depth != e.depth {
		return nil
	}
	open := e.open[len(e.open)-1]
	e.open = e.open[:len(e.open)-1]
	e.copyUpTo(at)
	if open.hasChildren {
		err = e.writeCopies(open)
		e.endChildren()
	}
	if open.hasOldBody && err == nil {
		err = e.writeOldBody(open.at)
	}
	if open.split != nil && err == nil {
		err = e.writeColdPart(open.at, open.split)
	}
	e.resumeAt(end)
	return err
}

func (e *editor) endChildren() { e.out.info.data = append(e.out.info.data, 0) }

// widen gives an attribute a form that can hold its new value.
func (e *editor) widen(d *entry, a *attribute) {
	form := a.form
	switch {
	case a.rewritten != 0:
		if size := a.lengthSize(); size > 0 && len(e.expressions.list[a.rewritten].data)>>(8*size) != 0 {
			form = formBlock
		}
	case a.width <= 0 || a.width >= 4:
	case a.role == isReference && a.value+e.slack > 0xffff:
		form = formRef4
	case a.role == isReference && a.value+e.slack > 0xff:
		form = formRef2
	case a.value>>(8*a.width) == 0:
	case a.role == isAddress:
		form = formAddrx
	default:
		form = formData4
	}
	if form != a.form {
		a.spec, d.reshaped = e.spec(a.name, form), true
	}
}

// shape makes an entry's forms wide enough, and gives it the code for them.
func (e *editor) shape(d *entry) {
	for i := range d.attributes {
		if a := &d.attributes[i]; a.rewritten != 0 || a.width > 0 && a.width < 4 && (a.raw == nil || a.role == isReference) {
			e.widen(d, a)
		}
	}
	if d.reshaped {
		d.code = e.abbrevs.codeFor(d)
	}
}

// write appends an entry to the new unit.
func (e *editor) write(d *entry) {
	e.shape(d)
	info := &e.out.info
	info.data = wire.AppendULEB(info.data, d.code)
	for i := range d.attributes {
		a := &d.attributes[i]
		if a.dropped {
			continue
		}
		if a.form == formRef4 && a.base == nil {
			e.references = append(e.references, int32(len(info.data)))
		}
		switch {
		case a.base != nil:
			info.appendField(fromBase, int(a.width), a.value, a.base)
		case a.role == isReference && a.form != formRef4 || a.role == isInfoReference:
			e.appendReference(a)
		case a.width > 0:
			info.data = binary.LittleEndian.AppendUint64(info.data, a.value)[:len(info.data)+int(a.width)]
		case a.rewritten != 0:
			e.appendExpression(info, a.lengthSize(), nil, a.rewritten)
		case a.raw != nil:
			info.data = append(info.data, a.raw...)
		case a.width == widthLEB:
			info.data = wire.AppendULEB(info.data, a.value)
		}
	}
}

func (e *editor) appendReference(a *attribute) {
	switch info := &e.out.info; {
	case a.role == isInfoReference:
		info.appendField(e.infoReference(), int(a.width), a.value, nil)
	case a.form == formRefUdata:
		info.appendField(inUnitLEB, wire.ULEBSize(a.value+e.slack), a.value, nil)
	default:
		info.appendField(inUnit, int(a.width), a.value, nil)
	}
}

// infoReference returns the kind of fixup for an offset in the unit's section. A split unit has its section to itself.
func (e *editor) infoReference() fixupKind {
	if e.isSplit() {
		return inUnit
	}
	return inInfo
}

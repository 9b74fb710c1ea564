package dwarf

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// writeOldBody describes the old body of the function at an offset, in which some code still runs.
//
// That code can't be another range of the function, as it lies below the new entry: gdb would move
// any breakpoint there up to the entry, and lldb would take it for the entry. So it gets a function of its own,
// which repeats the scopes and variables that it needs. A block around it hides it from a breakpoint on the name.
func (e *editor) writeOldBody(at int) error {
	e.side = oldBody
	r := wire.At(e.unit.data, uint64(at))
	_, err := e.repeat(&r, 0, func(d *entry) (wanted bool, err error) {
		switch {
		case d.at == at:
			err = e.startOldBody(d)
		case d.tag == tagLexicalBlock || d.tag == tagInlined:
			var hasCode bool
			e.items, hasCode, err = e.codeOf(d, e.items[:0], e.imageBase)
			if err != nil || hasCode && !slices.ContainsFunc(e.items, func(it item) bool { return e.hasKeptCode(it.code) }) {
				return false, err
			}
			d.dropAll(atEntryPC, atGNUEntryView)
			err = e.follow(d)
		case d.tag == tagParameter || d.tag == tagVariable:
			d.dropAll(atDeclFile, atDeclLine, atDeclColumn)
			// Debuggers take a variable of the origin for optimized out if the instance lacks it.
			if err = e.follow(d); d.tag == tagVariable && d.find(atLocation, atConstValue) == nil && d.find(atAbstractOrigin) != nil {
				return false, err
			}
		case d.tag != tagGNUParameterPack && d.tag != tagEllipsis:
			return false, nil
		}
		if out := &e.source.out; e.hasNameIndex && d.tag != tagParameter {
			out.repeats = with(out.repeats, uint64(d.at), uint64(len(out.info.data)))
		}
		return true, err
	})
	e.endChildren()
	return err
}

// startOldBody writes the block, and makes a function's entry that of its old body.
func (e *editor) startOldBody(d *entry) (err error) {
	if e.items, _, err = e.codeOf(d, e.items[:0], e.imageBase); err != nil {
		return err
	}
	e.reset()
	for r := range joinedCode(e.items) {
		e.translator.add(r)
	}
	// The lowest range must come first, so that no code lies below the entry.
	e.translator.entry = 0
	block := newNode(tagLexicalBlock)
	e.addCode(block)
	block.hasChildren = true
	e.write(&block.entry)

	d.dropAll(atLowPC, atHighPC, atRanges, atEntryPC, atExternal, atObjectPointer, atMainSubprogram)
	if err := e.follow(d); err != nil {
		return err
	}
	d.attributes = append(d.attributes, block.attributes...)
	// Without the attribute, it would be external if its declaration is.
	d.add(attribute{spec: e.spec(atExternal, formFlag)})
	return nil
}

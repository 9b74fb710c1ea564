package dwarf

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// writeOldBody describes the old body of the function at an offset, in which some code still runs.
//
// That code can't be another range of the function, as it lies below the new entry: gdb would move
// any breakpoint there up to the entry, and lldb would take it for the entry. So it gets a function of its own,
// which repeats the scopes and variables that it needs. Their ranges span the dead code too, so that
// a breakpoint on a function or an inlined call whose entry has moved is never hit here.
func (e *editor) writeOldBody(at int) error {
	e.side = oldBody
	r := wire.At(e.data, uint64(at))
	_, err := e.repeat(&r, 0, func(d *entry) (wanted bool, err error) {
		switch {
		case d.at == at:
			d.dropAll(atEntryPC, atObjectPointer, atMainSubprogram)
			err = e.follow(d)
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
		if out := &e.out; e.hasNameIndex && d.tag != tagParameter {
			out.repeats = with(out.repeats, uint64(d.at), uint64(len(out.info.data)))
		}
		return true, err
	})
	return err
}

package dwarf

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// node is an entry that we add.
type node struct {
	entry
	children []*node
	// offset is its place in the new unit, once it is written.
	offset uint64
	// names is set if indexes must list the entry.
	names *names
	// code is what a scope covers.
	code []vaddr.OutRange
	// qualifier is the qualified name of a namespace or a class.
	qualifier string
}

// names are what an entry is called. Only a function has a qualified name, such as "std::swap", and perhaps one for linkage.
type names struct{ plain, qualified, linkage string }

// addedName is an entry that indexes of names must learn of.
type addedName struct {
	*names
	tag, offset uint64
}

func newNode(tag uint64) *node { return &node{entry: entry{tag: tag, reshaped: true}} }

func (n *node) adopt(child *node) *node {
	n.children = append(n.children, child)
	return child
}

// writeNode appends a node and its children to the new unit.
func (e *editor) writeNode(n *node) {
	out := &e.out
	n.offset, n.hasChildren = uint64(len(out.info.data)), len(n.children) > 0
	if n.names != nil && n.names.plain != "" {
		out.names = append(out.names, addedName{n.names, n.tag, n.offset})
	}
	e.write(&n.entry)
	for _, child := range n.children {
		e.writeNode(child)
	}
	if n.hasChildren {
		e.endChildren()
	}
}

func (e *editor) addNumber(n *node, name uint16, value uint64) {
	// write widens the form if it has to.
	form := uint16(formData1)
	if value > 0xff {
		form = formData2
	}
	n.add(attribute{spec: e.spec(name, form), value: value})
}

func (e *editor) addFlag(n *node, name uint16) {
	if e.version < 4 {
		n.add(attribute{spec: e.spec(name, formFlag), value: 1})
	} else {
		n.add(attribute{spec: e.spec(name, formFlagPresent)})
	}
}

func (e *editor) addText(n *node, name uint16, text string) {
	if text != "" {
		n.add(attribute{spec: e.spec(name, formString), raw: append([]byte(text), 0)})
	}
}

func (e *editor) addReference(n *node, name uint16, target *node) {
	n.add(attribute{spec: e.spec(name, formRef4), base: &target.offset})
}

func (e *editor) addBlock(n *node, name uint16, block []byte, isExpression bool) {
	form := uint16(formBlock)
	if isExpression && e.version >= 4 {
		form = formExprloc
	}
	n.add(attribute{spec: e.spec(name, form), raw: append(wire.AppendULEB(nil, uint64(len(block))), block...)})
}

func (e *editor) addAddress(n *node, name uint16, addr vaddr.Out) {
	a := attribute{spec: e.spec(name, formAddr)}
	if e.hasAddressTable && e.version == 5 {
		a.spec = e.spec(name, formAddrx)
	} else if e.isSplit() {
		a.spec = e.spec(name, formGNUAddrIndex)
	}
	e.setAddress(&a, vaddr.Virtual(e.imageBase, addr))
	n.add(a)
}

// addCode gives a node the ranges that have been collected.
func (e *editor) addCode(n *node) {
	n.code = slices.Clone(e.entryFirst())
	switch ranges := n.code; {
	case len(ranges) == 0:
	case len(ranges) > 1:
		e.addList(n, atRanges, &e.out.ranges, e.appendItems(e.newItems[:0], ranges))
	case e.version < 4:
		e.addAddress(n, atLowPC, ranges[0].Start)
		e.addAddress(n, atHighPC, ranges[0].End)
	default:
		e.addAddress(n, atLowPC, ranges[0].Start)
		n.add(attribute{spec: e.spec(atHighPC, formData4), value: uint64(ranges[0].Size())})
	}
}

func (e *editor) addList(n *node, name uint16, w *listWriter, items []item) {
	a := attribute{spec: w.spec(name)}
	w.refer(&a, e.writeList(w, items))
	n.add(a)
}

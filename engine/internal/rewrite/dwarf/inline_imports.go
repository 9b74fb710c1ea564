package dwarf

import "github.com/postlink/postlink/engine/internal/base/wire"

// copyAttributes gives n those of the named attributes that a lineage has, in forms that are valid in this unit.
func (e *editor) copyAttributes(n *node, l lineage, names ...uint16) {
	for _, name := range names {
		f, a := l.find(name)
		if a == nil {
			continue
		}
		sameFile := !e.isSplit() && !f.in.isSplit()
		offset, isInStrings := f.in.stringOffset(a)
		switch {
		case name == atDeclFile || name == atCallFile:
			// libdw looks up a split unit's files in a list of its own, which lacks those that we add.
			if e.files == nil || name == atDeclFile && e.isSplit() && f.in.member != e.member {
				continue
			}
			if number, ok := e.files.number(f.in.files, a.value); ok {
				e.addNumber(n, name, uint64(number))
			}
		case name == atType || name == atContainingType:
			if !e.isSkeleton() {
				e.copyType(n, f, a, sameFile)
			}
		case isInStrings && sameFile:
			n.add(attribute{spec: e.spec(name, formStrp), value: offset})
		case isInStrings || a.form == formString || a.form == formLineStrp:
			e.addText(n, name, f.in.text(a))
		case a.form == formGNUStrpAlt || a.form == formStrpSup:
			if sameFile {
				n.add(attribute{spec: e.spec(name, a.form), value: a.value})
			}
		case a.form == formFlagPresent || a.form == formFlag && a.value != 0:
			e.addFlag(n, name)
		case a.form == formImplicitConst:
			n.add(attribute{spec: e.spec(name, formSdata), raw: wire.AppendSLEB(nil, a.constant)})
		case a.role == isExpression:
			if code := e.copyExpression(a.block(), f); code != nil {
				e.addBlock(n, name, code, true)
			}
		case a.role != isConstant:
		case a.width == widthOther:
			e.addBlock(n, name, a.block(), false)
		case a.form == formSdata || a.form == formUdata || a.form == formData1 || a.form >= formData2 && a.form <= formData8:
			n.add(*a)
		}
	}
}

// copyType makes n refer to the type that an attribute of f names.
func (e *editor) copyType(n *node, f *found, a *attribute, sameFile bool) {
	target := f.target(a)
	switch {
	case target == nil:
		if a.role == isConstant && (sameFile || f.in.source == e.source) {
			n.add(attribute{spec: e.spec(a.name, a.form), value: a.value})
		}
	case target.in.source == e.source:
		n.add(attribute{spec: e.spec(a.name, formRef4), value: uint64(target.at)})
	case sameFile && target.signature() != 0:
		n.add(attribute{spec: e.spec(a.name, formRefSig8), value: target.signature()})
	case sameFile && !e.hasNameIndex && len(f.in.updater.types.data) == 0:
		// gdb 13 can't follow such a reference if it has read .debug_names or .debug_types.
		n.add(attribute{spec: e.spec(a.name, formRefAddr), value: target.in.offset + uint64(target.at)})
	default:
		e.addReference(n, a.name, e.importType(target))
	}
}

// importType repeats a type that this unit can't refer to. A class with a name is only declared, since debuggers find it by that.
func (e *editor) importType(f *found) *node {
	if n := e.types[f.key()]; n != nil {
		return n
	}
	l := f.lineage()
	scope, name := e.scopeOf(l, 0), l.text(atName)
	if isAggregate(f.tag) && name != "" {
		return e.scopeNamed(scope, f.tag, name)
	}
	n := scope.adopt(newNode(f.tag))
	e.types = with(e.types, f.key(), n)
	if e.copyAttributes(n, l, atName, atType, atContainingType, atByteSize, atEncoding, atPrototyped, atDeclaration, atGNUVector); n.find(atDeclaration) == nil {
		n.names = &names{plain: name}
	}
	for _, child := range f.children() {
		switch child.tag {
		case tagMember, tagEnumerator, tagSubrange, tagParameter, tagEllipsis:
			e.copyAttributes(n.adopt(newNode(child.tag)), lineage{child}, atName, atType, atConstValue, atArtificial, atDeclaration,
				atMemberLocation, atByteSize, atBitSize, atBitOffset, atDataBitOffset, atLowerBound, atUpperBound, atCount)
		}
	}
	return n
}

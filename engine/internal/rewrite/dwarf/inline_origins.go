package dwarf

import (
	"cmp"
	"strings"
)

// origins are the entries that a unit's inlined copies refer to. They go at the unit's end.
//
// A unit gets an abstract entry of its own for each function that is inlined in it. The callee's entry won't do:
// it is concrete, a split unit can't refer to it, and gdb looks for inlined calls only in units that have the name.
type origins struct {
	top       node
	functions map[entryKey]*origin
	standIns  map[scopeKey]*node
	types     map[entryKey]*node
}

// entryKey identifies an old entry, or else a function by its symbol.
type entryKey struct {
	in       *browser
	at       int
	symbol   string
	unscoped bool
}

func (f *found) key() entryKey { return entryKey{in: f.in, at: f.at} }

type scopeKey struct {
	parent *node
	tag    uint64
	name   string
}

// origin is the abstract entry of a function, with its parameters and outermost variables.
type origin struct {
	*node
	variables map[entryKey]*node
}

// originOf returns the origin for an instance of a function. If f is nil, the function has only a symbol.
// An unscoped origin is in no namespace.
func (e *editor) originOf(f *found, symbol string, unscoped bool) *origin {
	key, l := entryKey{symbol: symbol}, f.lineage().original()
	if f != nil {
		key = l[0].key()
		key.unscoped = unscoped
	}
	if e.functions[key] != nil {
		return e.functions[key]
	}
	o := &origin{variables: map[entryKey]*node{}}
	e.functions = with(e.functions, key, o)
	if f == nil {
		o.node = e.functionNamed(symbol)
		e.addNumber(o.node, atInline, wasInlined)
		return o
	}
	if linkage := l.text(atLinkageName, atMIPSLinkageName); e.isC() && demangled(linkage) != linkage {
		o.node = e.plainFunction(demangled(linkage))
	} else {
		o.node = e.functionLike(l, symbol, unscoped)
	}
	e.copyAttributes(o.node, l, atDeclFile, atDeclLine, atType, atPrototyped, atExternal, atArtificial)
	e.addNumber(o.node, atInline, wasInlined)
	for _, child := range l[0].children() {
		if child.tag != tagParameter && child.tag != tagVariable || e.isSkeleton() {
			continue
		}
		if n := e.declareVariable(child.lineage()); n != nil {
			o.variables[child.key()] = o.adopt(n)
		}
	}
	if f.in.member != e.member && !e.isSkeleton() {
		e.addAmbiguousVariables(o, l[0], f.in)
	}
	return o
}

// functionLike adds an entry with the names of an old one.
func (e *editor) functionLike(l lineage, symbol string, unscoped bool) *node {
	scope := &e.top
	if !unscoped && !e.isC() {
		scope = e.scopeOfFunction(l)
	}
	n := scope.adopt(newNode(tagSubprogram))
	n.names = namesIn(scope, l.text(atName), l.text(atLinkageName, atMIPSLinkageName))
	e.copyAttributes(n, l, atName, atLinkageName, atMIPSLinkageName)
	e.keepForeignLink(n, l)
	if n.find(atName, atAbstractOrigin, atSpecification) == nil {
		n.names = namesIn(scope, symbol, n.names.linkage)
		e.addText(n, atName, symbol)
	}
	// Outside C, addr2line takes a function that has no linkage name for the one whose symbol covers it.
	symbol, _, _ = strings.Cut(symbol, ".")
	if n.names.linkage == "" && n.names.plain != "" && !e.isC() && n.find(atLinkageName, atMIPSLinkageName) == nil {
		// The symbol may be that of a folded twin, and a call that the compiler has inlined has none.
		if demangled(symbol) == n.names.qualified {
			n.names.linkage = symbol
			e.addText(n, atLinkageName, symbol)
		}
	}
	return n
}

// plainFunction adds an entry that has only a name.
func (e *editor) plainFunction(name string) *node {
	n := e.top.adopt(newNode(tagSubprogram))
	n.names = namesIn(&e.top, name, "")
	e.addText(n, atName, name)
	return n
}

// wasInlined is DW_INL_inlined.
const wasInlined = 1

func with[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[key] = value
	return m
}

func namesIn(scope *node, plain, linkage string) *names {
	n := &names{plain: plain, qualified: plain, linkage: linkage}
	if scope.qualifier != "" {
		n.qualified = scope.qualifier + "::" + plain
	}
	return n
}

// scopeOfFunction returns a stand-in for what declares a function. Of a class in a type unit, Clang leaves only the signature.
func (e *editor) scopeOfFunction(l lineage) *node {
	if p, linkage := l[len(l)-1].parent(), l.text(atLinkageName, atMIPSLinkageName); p != nil && p.signature() != 0 && linkage != "" {
		scope, _ := e.scopeOfName(sourceName(linkage))
		return scope
	}
	return e.scopeOf(l, 0)
}

// scopeOfName returns the namespaces for a qualified name, and its last part.
func (e *editor) scopeOfName(name string) (scope *node, plain string) {
	scope = &e.top
	for i, depth := 0, 0; i < len(name) && !strings.HasPrefix(name, "operator"); i++ {
		switch {
		case name[i] == '<' || name[i] == '(':
			depth++
		case name[i] == '>' || name[i] == ')':
			depth--
		case depth == 0 && strings.HasPrefix(name[i:], "::"):
			scope = e.scopeNamed(scope, tagNamespace, strings.TrimPrefix(name[:i], anonymousNamespace))
			name, i = name[i+2:], -1
		}
	}
	return scope, name
}

// functionNamed adds an entry for a function of which only the symbol is known.
func (e *editor) functionNamed(symbol string) *node {
	var n *node
	if e.isC() {
		n = e.plainFunction(demangled(symbol))
	} else {
		scope, name := e.scopeOfName(demangled(symbol))
		n = scope.adopt(newNode(tagSubprogram))
		n.names = namesIn(scope, name, symbol)
		e.addText(n, atName, name)
		e.addText(n, atLinkageName, symbol)
	}
	e.addFlag(n, atExternal)
	return n
}

// declareVariable returns an entry with what holds for all instances of a variable, or nil if it is only a declaration.
func (e *editor) declareVariable(l lineage) *node {
	if l[0].find(atDeclaration) != nil {
		return nil
	}
	n := newNode(l[0].tag)
	e.copyAttributes(n, l, atName, atType, atArtificial, atConstValue)
	e.keepForeignLink(n, l)
	// A static variable has one place for good.
	if f, a := l.find(atLocation); a != nil && a.role == isExpression && startsWithAddress(a.block()) {
		if code := e.copyExpression(a.block(), f); code != nil {
			e.addBlock(n, atLocation, code, true)
			e.nameIfStatic(n, l[0], code)
		}
	}
	return n
}

// keepForeignLink lets n inherit from the entry that a lineage ends in, if that is in a file that dwz made, which we don't read.
func (e *editor) keepForeignLink(n *node, l lineage) {
	last := l[len(l)-1]
	if a := last.find(atAbstractOrigin, atSpecification); a != nil && a.role == isConstant && !e.isSplit() {
		n.add(attribute{spec: e.spec(a.name, a.form), value: a.value})
	}
}

// maxNesting limits the recursion through scopes and types, which bad input could make endless.
const maxNesting = 64

func isAggregate(tag uint64) bool { return tag == tagStructure || tag == tagClass || tag == tagUnion }

// scopeOf returns a stand-in for the namespace or the class that declares an entry.
func (e *editor) scopeOf(l lineage, depth int) *node {
	p := l[len(l)-1].parent()
	if p == nil || depth > maxNesting || !isAggregate(p.tag) && p.tag != tagNamespace && p.tag != tagModule && p.tag != tagEnumeration {
		return &e.top
	}
	l = p.lineage()
	if p.tag == tagEnumeration {
		// Rust's enumerations have methods.
		p.tag = tagStructure
	}
	return e.scopeNamed(e.scopeOf(l, depth+1), p.tag, l.text(atName))
}

const anonymousNamespace = "(anonymous namespace)"

// scopeNamed returns a namespace, or the declaration of a class.
func (e *editor) scopeNamed(parent *node, tag uint64, name string) *node {
	key := scopeKey{parent, tag, name}
	if n := e.standIns[key]; n != nil {
		return n
	}
	n := parent.adopt(newNode(tag))
	e.standIns = with(e.standIns, key, n)
	e.addText(n, atName, name)
	if isAggregate(tag) {
		e.addFlag(n, atDeclaration)
	} else {
		name = cmp.Or(name, anonymousNamespace)
		n.names = &names{plain: name}
	}
	n.qualifier = namesIn(parent, name, "").qualified
	return n
}

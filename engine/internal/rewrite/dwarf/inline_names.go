package dwarf

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// maxNamesakes limits the names of one copy, since a linker may fold thousands of tiny functions into one.
const maxNamesakes = 8

// demangled returns the qualified name that a symbol stands for, without parameters.
func demangled(symbol string) string {
	const longestBits = 16
	return demangle.Filter(symbol, demangle.NoParams, demangle.MaxLength(longestBits))
}

// sourceName also leaves out a compiler's suffix, such as ".part.0".
func sourceName(symbol string) string {
	name := demangled(symbol)
	if name == symbol {
		name, _, _ = strings.Cut(name, ".")
	}
	return cmp.Or(name, symbol)
}

// symbolsOfCallees returns the symbols of the inlined functions that have several.
func symbolsOfCallees(x *index.Index, inlines []addrmap.Inline) map[vaddr.In][]string {
	symbols := map[vaddr.In][]string{}
	for i := range inlines {
		symbols[inlines[i].Callee] = nil
	}
	for i := 0; i < len(x.Names) && len(symbols) > 0; i++ {
		if list, isCallee := symbols[x.Names[i].Addr]; isCallee {
			symbols[x.Names[i].Addr] = append(list, x.Text(&x.Names[i]))
		}
	}
	maps.DeleteFunc(symbols, func(_ vaddr.In, list []string) bool { return len(list) < 2 })
	for addr, list := range symbols {
		slices.Sort(list)
		symbols[addr] = list[:min(len(list), maxNamesakes)]
	}
	return symbols
}

// addAliases makes a breakpoint on any name of a folded function stop in a copy. gdb knows an inlined call by one
// name only, and calls must not overlap. So the copy's first byte gets a nested call for each other name.
func (e *editor) addAliases(innermost *node, o *origin, c *inlinedCopy) {
	if len(c.namesakes) == 0 {
		return
	}
	var first position
	if e.files != nil {
		first = e.lines.entryPosition(c)
	}
	entry := c.Pieces[0].New
	for i := 0; i < len(innermost.children); i++ {
		if child := innermost.children[i]; slices.ContainsFunc(child.code, func(r vaddr.OutRange) bool { return r.Has(entry) }) {
			innermost, i = child, -1
		}
	}
	known := []string{sourceName(cmp.Or(o.names.linkage, o.names.qualified))}
	for _, symbol := range c.namesakes {
		if name := sourceName(symbol); !slices.Contains(known, name) {
			known = append(known, name)
			innermost = innermost.adopt(e.firstByteOf(e.originOf(nil, symbol, false), entry, first))
		}
	}
}

// firstByteOf returns an inlined call that covers one byte.
func (e *editor) firstByteOf(o *origin, entry vaddr.Out, call position) *node {
	n := e.instanceOf(o)
	e.collected, e.translator.entry = append(e.collected[:0], vaddr.Sized(entry, 1)), entry
	e.addCode(n)
	e.addCallPosition(n, call)
	return n
}

// isC reports whether the unit is in C. There gdb ignores namespaces and demangles nothing,
// so a function of another language gets its qualified name as its only one.
func (e *editor) isC() bool {
	return slices.Contains([]uint64{languageC89, languageC, languageC99, languageC11, languageC17}, e.root.number(atLanguage))
}

package dwarf

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// ambiguousNames returns the names that several variables at file scope have.
func ambiguousNames(symbols *elffile.SymbolTable) map[string]bool {
	places, ambiguous := map[string]uint64{}, map[string]bool{}
	for i := range symbols.List {
		s := &symbols.List[i]
		if s.Type() != elf.STT_OBJECT && s.Type() != elf.STT_TLS || !s.InSection() {
			continue
		}
		name := symbols.Name(uint32(i))
		if strings.HasPrefix(name, "_Z") && !strings.HasPrefix(name, "_ZL") && !strings.HasPrefix(name, "_ZN12_GLOBAL__N_1") {
			continue
		}
		name = strings.TrimPrefix(sourceName(name), anonymousNamespace+"::")
		if place, ok := places[name]; ok && place != s.Value {
			ambiguous[name] = true
		}
		places[name] = s.Value
	}
	return ambiguous
}

// ambiguousVariables returns the variables at a scope's top, or in its anonymous namespaces, that have such names.
func ambiguousVariables(scope *found, names map[string]bool, depth int) (list []lineage) {
	if scope == nil || len(names) == 0 || depth > maxNesting {
		return nil
	}
	for _, f := range scope.children() {
		switch {
		case f.tag == tagNamespace && f.find(atName) == nil:
			list = append(list, ambiguousVariables(f, names, depth+1)...)
		case f.tag == tagVariable && names[f.lineage().text(atName)]:
			// The definition of a class's or a namespace's member lies at the top too.
			l := f.lineage()
			if p := l[len(l)-1].parent(); p != nil && (p.tag == tagCompileUnit || p.tag == tagPartialUnit || p.find(atName) == nil) {
				list = append(list, l)
			}
		}
	}
	return list
}

// addAmbiguousVariables repeats variables of another unit in the origin of one of its functions.
// A debugger looks up the names in a copy from the caller's unit, and would find their namesakes.
func (e *editor) addAmbiguousVariables(o *origin, function *found, unit *browser) {
	variables := unit.ambiguous()
	if len(variables) == 0 {
		return
	}
	taken := map[string]bool{}
	for _, f := range function.children() {
		taken[f.lineage().text(atName)] = true
	}
	// A definition follows its declaration.
	for _, l := range slices.Backward(variables) {
		name := l.text(atName)
		if taken[name] {
			continue
		}
		taken[name] = true
		n := e.declareVariable(l)
		if n == nil {
			n = newNode(tagVariable)
			e.copyAttributes(n, l, atName, atLinkageName, atType, atExternal, atDeclaration)
		}
		o.adopt(n)
	}
}

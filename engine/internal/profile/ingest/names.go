package ingest

import (
	"strings"
	"sync"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// resolver finds the code that a name in an imported profile means.
type resolver struct {
	index *index.Index
	names nametable.Table
	// bySlot has the binary's symbol for each slot of names. It takes hashing every symbol, so it is
	// built only if some name is not spelled as in the symbol table, for example because it is a GUID.
	bySlot func() []resolved
}

// resolved is the code of the symbols that have one GUID.
type resolved struct {
	found bool
	// id is None if the symbols are of different code: no guess is made between them.
	id index.FuncID
}

// newResolver makes a table of the functions' names if the profile came without one.
func newResolver(x *index.Index, functions []profile.Function, names nametable.Table) *resolver {
	if names == nil {
		names = nametable.Lazy(len(functions), func(i int) uint64 { return nametable.GUID(canonical(functions[i].Name)) })
	}
	r := &resolver{index: x, names: names}
	r.bySlot = sync.OnceValue(r.resolveSlots)
	return r
}

// StoredNames returns the names to give [Bind] along with a stored profile's functions: the tree in
// its file, which saves hashing them again. It returns nil if no function needs binding, or if a name has
// a suffix such as ".llvm.123", since the tree has the GUID of the whole name and symbols are tried without.
func StoredNames(p *profile.Profile) nametable.Table {
	needed := false
	for i := range p.Len() {
		if name := p.Header(i).Name; strings.Contains(name, ".") && name != canonical(name) {
			return nil
		}
		needed = needed || !p.Bound(i)
	}
	if !needed {
		return nil
	}
	return p.Names()
}

func (r *resolver) resolveSlots() []resolved {
	x, slots := r.index, make([]resolved, r.names.Len())
	for i := range x.Names {
		id := x.StartingAt(x.Names[i].Addr)
		if id == index.None {
			continue
		}
		for _, form := range spellings(x.Text(&x.Names[i])) {
			switch slot, inProfile := r.names.Find(nametable.GUID(form)); {
			case !inProfile:
			case slots[slot].found && slots[slot].id != id:
				slots[slot].id = index.None
			default:
				slots[slot] = resolved{true, id}
			}
		}
	}
	return slots
}

// spellings are the forms in which a profile may hold a symbol's name. LLVM also counts
// "name.part.N" as name, but that is other code: the function's offsets do not fit it.
func spellings(name string) []string {
	if unique := cutSuffix(name, ".llvm."); unique != canonical(name) {
		return []string{unique, canonical(name)}
	}
	return []string{canonical(name)}
}

// canonical removes the suffixes that differ from build to build.
func canonical(name string) string {
	for _, suffix := range [...]string{".llvm.", ".lto_priv.", ".__uniq."} {
		name = cutSuffix(name, suffix)
	}
	return name
}

func cutSuffix(name, suffix string) string {
	if at := strings.LastIndex(name, suffix); at > 0 && !strings.Contains(name[at+len(suffix):], ".") {
		return name[:at]
	}
	return name
}

// find returns the code that starts at the symbol spelled "name", "name/N" or "name/file/N", or None.
func (r *resolver) find(spelled string) index.FuncID {
	if spelled == "" || spelled == profile.Unknown {
		return index.None
	}
	if name := r.index.Lookup(spelled); name != nil {
		return r.index.StartingAt(name.Addr)
	}
	name := profile.ParseName(spelled).Name
	if namesakes := r.index.Named(name); len(namesakes) == 1 {
		return r.index.StartingAt(namesakes[0].Addr)
	}
	for _, form := range [...]string{name, canonical(name)} {
		if slot, ok := r.names.Find(nametable.GUID(form)); ok && r.bySlot()[slot].found {
			return r.bySlot()[slot].id
		}
	}
	return index.None
}

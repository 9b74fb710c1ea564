package ingest

import (
	"strings"
	"sync"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// resolver finds the ranges that imported names mean.
type resolver struct {
	index *index.Index
	// byGUID serves the names that are not spelled as in the symbol table.
	byGUID func() map[uint64]index.FuncID
}

func newResolver(x *index.Index, functions []profile.Function, names nametable.Table) *resolver {
	if names == nil {
		names = nametable.Lazy(len(functions), func(i int) uint64 { return nametable.GUID(canonical(functions[i].Name)) })
	}
	return &resolver{x, sync.OnceValue(func() map[uint64]index.FuncID {
		found := map[uint64]index.FuncID{}
		for i := range x.Names {
			id := x.StartingAt(x.Names[i].Addr)
			if id == index.None {
				continue
			}
			name := x.Text(&x.Names[i])
			for _, form := range spellings(name) {
				if guid := nametable.GUID(form); names.ContainsGUID(guid) {
					// Which of several namesakes is meant is never settled by chance.
					if other, seen := found[guid]; seen && other != id {
						found[guid] = index.None
					} else {
						found[guid] = id
					}
				}
			}
		}
		return found
	})}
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

// find returns the range that starts at the symbol spelled so, or None.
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
		if id, ok := r.byGUID()[nametable.GUID(form)]; ok {
			return id
		}
	}
	return index.None
}

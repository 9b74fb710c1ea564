package match

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// NothingMovableRan explains a profile that has only start-up code. If that is because the program's own
// functions can't be moved, and so were not counted, it returns those functions. Otherwise it returns nil.
func NothingMovableRan(program *cfg.Input, p *profile.Profile, workers parallel.Workers) *Result {
	for id := range p.Len() {
		if !isStartup(p.Header(id).Name) {
			return nil
		}
	}
	all, x := All(program, workers), program.Index
	mainMoves := slices.ContainsFunc(all.Functions, func(f Function) bool { return f.Graph != nil && x.Text(x.NameOf(f.ID)) == "main" })
	all.Functions = slices.DeleteFunc(all.Functions, func(f Function) bool { return f.Immovable == index.Movable || isStartup(x.Text(x.NameOf(f.ID))) })
	if mainMoves || len(all.Functions) == 0 {
		return nil
	}
	return all
}

// isOtherProgram reports whether the profile is of another program: nothing matched but start-up code,
// and perhaps a main that only shares its name.
func (m *matcher) isOtherProgram() bool {
	var main *record
	var total uint64
	sharesNames := false
	for id := range m.records {
		r, header := &m.records[id], m.p.Header(id)
		if isStartup(header.Name) {
			continue
		}
		total = profile.Add(total, r.Total)
		named := r.Step == ByName || r.Step == ByBlocks
		switch {
		case m.isUnmatched(id):
		case header.Name == "main":
			main = r
		case named && (r.similarity >= related || r.size == 0), r.similarity >= alike && r.size >= distinctiveSize:
			return false
		case named:
			sharesNames = true
		}
	}
	if main == nil {
		return true
	}
	isTheProgram := main.similarity >= alike && main.Matched > total/2
	return !isTheProgram && !(sharesNames && main.similarity >= alike)
}

// isStartup knows the functions that the C runtime's object files put in every program.
func isStartup(name string) bool {
	switch name {
	case "_start", "call_weak_fn", "_start_c", "_init", "_fini", "_dl_relocate_static_pie", "__libc_csu_init", "__libc_csu_fini",
		"frame_dummy", "register_tm_clones", "deregister_tm_clones", "__do_global_dtors_aux", "__do_init", "__do_fini", "atexit":
		return true
	}
	return false
}

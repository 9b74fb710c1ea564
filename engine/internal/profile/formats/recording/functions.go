package recording

import (
	"github.com/postlink/postlink/engine/internal/profile"
)

// Functions collects unbound functions by name. Its zero value is ready to use.
type Functions struct {
	byName map[string]*profile.Function
	list   []*profile.Function
	// Most records name the same function as the one before.
	lastName string
	last     *profile.Function
}

// Named returns the function spelled "name", "name/N" or "name/file/N", adding it if it is new.
func (s *Functions) Named(spelled string) *profile.Function {
	if s.last != nil && spelled == s.lastName {
		return s.last
	}
	f := s.byName[spelled]
	if f == nil {
		if s.byName == nil {
			s.byName = map[string]*profile.Function{}
		}
		named := profile.ParseName(spelled)
		f = &named
		s.byName[spelled], s.list = f, append(s.list, f)
	}
	s.lastName, s.last = spelled, f
	return f
}

// Record adds a record to a function, unless its count is zero.
func (s *Functions) Record(spelled string, record profile.Record) {
	if record.Count > 0 {
		s.Named(spelled).AddRecord(record)
	}
}

// Enter counts calls of a function.
func (s *Functions) Enter(spelled string, count uint64) {
	if count > 0 {
		f := s.Named(spelled)
		f.Entries = profile.Add(f.Entries, count)
	}
}

// List returns the functions in the order of their first mention, with repeated records added up.
func (s *Functions) List(sampled bool) []profile.Function {
	functions := make([]profile.Function, len(s.list))
	for i, f := range s.list {
		f.Sampled = sampled
		f.Compact()
		functions[i] = *f
	}
	return functions
}

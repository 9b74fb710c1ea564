package fdata

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/profile"
)

// ErrNeedsGraphs is returned for counts that .fdata has no record for.
var ErrNeedsGraphs = errors.New("these counts can be written as fdata only for a given build: postlink profile BIN FILE --format=fdata -o OUT")

// Write returns the .fdata file for unbound functions, which have either branches or samples.
func Write(functions []profile.Function) ([]byte, error) {
	escaper := strings.NewReplacer(`\`, `\\`, " ", `\ `, "\t", "\\\t")
	var branches, samples, accesses bytes.Buffer
	called := map[string]uint64{}
	for i := range functions {
		f := &functions[i]
		if f.Bound() || slices.ContainsFunc(f.Records, isUnwritable) {
			return nil, ErrNeedsGraphs
		}
		name := escaper.Replace(f.Spelled())
		for _, r := range f.Records {
			switch {
			case r.Kind == profile.Sample:
				fmt.Fprintf(&samples, "1 %s %x %d\n", name, r.From, r.Count)
			case r.Target == "":
				fmt.Fprintf(&branches, "1 %s %x 1 %s %x 0 %d\n", name, r.From, name, r.To, r.Count)
			case r.Target == profile.Unknown:
				fmt.Fprintf(&branches, "1 %s %x 0 [unknown] 0 0 %d\n", name, r.From, r.Count)
			default:
				fmt.Fprintf(&branches, "1 %s %x 1 %s %x 0 %d\n", name, r.From, escaper.Replace(r.Target), r.To, r.Count)
				if r.To == 0 {
					called[r.Target] = profile.Add(called[r.Target], r.Count)
				}
			}
		}
		for _, a := range f.Accesses {
			fmt.Fprintf(&accesses, "4 %s %x 4 %s %x %d\n", name, a.Offset, escaper.Replace(profile.Spell(a.Symbol, a.SymbolRank)), a.SymbolOffset, a.Count)
		}
	}
	// BOLT takes a function's entry count from the records that lead to it.
	for i := range functions {
		if name, entries := functions[i].Spelled(), functions[i].Entries; entries > called[name] && samples.Len() == 0 {
			fmt.Fprintf(&branches, "0 [unknown] 0 1 %s 0 0 %d\n", escaper.Replace(name), entries-called[name])
		}
	}
	switch {
	case samples.Len() == 0:
		return slices.Concat(branches.Bytes(), accesses.Bytes()), nil
	case branches.Len() == 0:
		return slices.Concat([]byte("no_lbr\n"), samples.Bytes(), accesses.Bytes()), nil
	}
	return nil, ErrNeedsGraphs
}

func isUnwritable(r profile.Record) bool {
	return r.Kind != profile.Sample && r.Kind != profile.Branch || r.From == profile.UnknownOffset || r.To == profile.UnknownOffset
}

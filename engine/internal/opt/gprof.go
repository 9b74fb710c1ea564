package opt

import "github.com/postlink/postlink/engine/internal/program/index"

// staysWhole reports whether no function may be split. gprof takes each symbol for a function of its own, and would list a split one twice.
func staysWhole(x *index.Index) bool { return x.ProfilerBound != 0 }

// leastAlignment is what every entry needs, or 0. glibc rounds the address of a call down to
// a multiple of 16 for gprof, and that must not lie in the function before.
func leastAlignment(x *index.Index) uint32 {
	if x.ProfilerBound != 0 {
		return 16
	}
	return 0
}

package match

import (
	"strings"
	"testing"
)

func TestCanonicalNames(t *testing.T) {
	// The names on a line are one function's, and no two lines are.
	seen := map[string]string{}
	for _, line := range []string{
		"f f.llvm.123 f.lto_priv.0 f.42 f.__uniq.987.llvm.5",
		"f.isra.0 f.isra.3 f.lto_priv.1.isra.0",
		"f.part.0",
		"f2",
		".hidden",
		"_ZN3app5churn17h0123456789abcdefE _ZN3app5churn17hfedcba9876543210E.llvm.77",
		"_ZN3app17h_is_not_a_hash__E",
		"_ZN28_$LT$a..B$u20$as$u20$c..D$GT$1f17h0123456789abcdefE _ZN28_$LT$a..B$u20$as$u20$c..D$GT$1f17h1123456789abcdefE",
		"_ZN28_$LT$a..E$u20$as$u20$c..D$GT$1f17h0123456789abcdefE",
		"_RINvCs1234567890a_3app4workNtB2_1TEB2_ _RINvCs123456789_3app4workNtB2_1TEB2_.llvm.1",
		"_RINvCs1234567890a_3app4workNtB2_1UEB2_",
	} {
		names := strings.Fields(line)
		want := canonical(names[0])
		if other, clash := seen[want]; clash {
			t.Errorf("%s and %s are both %s", names[0], other, want)
		}
		seen[want] = names[0]
		for _, name := range names[1:] {
			if got := canonical(name); got != want {
				t.Errorf("%s is %s, want %s", name, got, want)
			}
		}
	}
}

func FuzzCanonical(f *testing.F) {
	f.Add("_ZN3app5churn17h0123456789abcdefE.llvm.1")
	f.Add("_RINvCs123456789_3app4workNtB2_1TEB2_")
	f.Fuzz(func(t *testing.T, name string) {
		if !strings.HasPrefix(canonical(name), stem(name)) {
			t.Errorf("%q does not start with the stem %q", canonical(name), stem(name))
		}
	})
}

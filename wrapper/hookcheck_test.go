package wrapper

import (
	"strings"
	"testing"
)

const queryOutput = `<?xml version="1.1" encoding="UTF-8" standalone="no"?>
<query version="2">
  <rule class="cc_binary" name="@@//:usual"><rule-input name="@@tools//:default"/></rule>
  <rule class="cc_library" name="@@tools//:default"><rule-input name="@@tools//:flag"/></rule>
  <rule class="cc_binary" name="@@//:wrapped"><rule-input name="@@//:around"/></rule>
  <rule class="cc_library" name="@@//:around"><rule-input name="@@tools//:default"/></rule>
  <rule class="cc_binary" name="@@//:opted_out"><rule-input name="@@//:usual"/></rule>
</query>`

func TestWhyMissed(t *testing.T) {
	rules, err := parseQuery([]byte(queryOutput))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		label string
		isSet bool
		want  string
	}{
		{"@@//:usual", true, ""},
		{"@//:wrapped", true, ""},
		{"//:usual", false, "set both"},
		{"//:opted_out", true, "link_extra_lib attribute"},
	} {
		got := rules.whyMissed(c.label, map[string]bool{"@tools//:flag": c.isSet})
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", c.label, got, c.want)
		}
	}
}

func FuzzQuery(f *testing.F) {
	f.Add(queryOutput)
	f.Fuzz(func(t *testing.T, text string) {
		rules, _ := parseQuery([]byte(text))
		for label := range rules {
			if rules.whyMissed(label, nil) == "" {
				t.Errorf("%s gets the hook without a flag", label)
			}
		}
	})
}

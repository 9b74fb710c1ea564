package wrapper

import (
	"strings"
	"testing"
)

const queryOutput = `{"type":"SOURCE_FILE","sourceFile":{"name":"//:main.c"}}
{"rule":{"name":"@@//:usual","ruleClass":"cc_binary","ruleInput":["@@tools//:default"]}}
{"rule":{"name":"@@tools//:default","ruleClass":"cc_library","ruleInput":["@@tools//:flag"]}}
{"rule":{"name":"@@//:wrapped","ruleClass":"cc_binary","ruleInput":["@@//:around"]}}
{"rule":{"name":"@@//:around","ruleClass":"cc_library","ruleInput":["@@tools//:default"]}}
{"rule":{"name":"@@//:opted_out","ruleClass":"cc_binary","ruleInput":["@@//:usual"]}}
{"rule":{"name":"@@//:selected","ruleClass":"alias","attribute":[{"name":"actual"}],"ruleInput":["@@//:usual"]}}
`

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
		{"//:selected", true, "it is an alias"},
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

package verify_test

import (
	"bytes"
	"strings"
	"testing"
)

func TestProfilerBound(t *testing.T) {
	p := shuffled(t, "g++", "-pg")
	code := bytesAt(p.out, p.old("__gmon_start__"))
	code[bytes.Index(code, []byte("\x48\x8d\x35"))+3]--
	if err := p.check(); err == nil || !strings.Contains(err.Error(), `in "__gmon_start__"`) {
		t.Errorf("got %v for an end that is one byte early", err)
	}
}

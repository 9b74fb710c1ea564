package cli

import (
	"strings"
	"testing"
)

func TestProgressIsDrawnAndThenErased(t *testing.T) {
	var out strings.Builder
	p := &progress{out: &out, visible: true}
	p.start("layout")
	p.show()
	p.start("train")
	p.show()
	if got := out.String(); !strings.HasPrefix(got, "\rpostlink: layout... ") || !strings.HasSuffix(got, "\r\x1b[K") || strings.Contains(got, "train") {
		t.Errorf("drew %q", got)
	}
}

func TestProgressStaysOffPipes(t *testing.T) {
	var out strings.Builder
	p := newProgress(&out, true)
	p.start("layout")
	p.show()
	if p.finish(); out.Len() > 0 {
		t.Errorf("drew %q", out.String())
	}
}

package verify_test

import (
	"debug/elf"
	"fmt"
	"strings"
	"testing"
)

// TestOldTablesAreUnread makes the input depend on the unwind table that its rewrite has lost.
func TestOldTablesAreUnread(t *testing.T) {
	p := shuffled(t, "g++", "-static")
	expect := func(p *pair, want string) {
		t.Helper()
		if got := fmt.Sprint(p.check()); !strings.Contains(got, want) {
			t.Errorf("got %s, want %q", got, want)
		}
	}
	damaged := p.clone(t)
	damaged.out.Section(".eh_frame.empty").Data[0] = 1
	expect(damaged, "no empty one is in its place")

	for i := range p.in.Symbols.List {
		switch sym := &p.in.Symbols.List[i]; p.in.Symbols.Name(uint32(i)) {
		case "__EH_FRAME_BEGIN__":
			// The start files still hold its address.
			sym.Shndx = uint16(elf.SHN_ABS)
			expect(p, "which has been overwritten")
		case "__FRAME_END__":
			sym.Name++
			expect(p, `the program may find it by "_FRAME_END__"`)
			sym.Name--
		}
	}
}

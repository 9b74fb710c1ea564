package verify_test

import (
	"encoding/binary"
	"strings"
	"testing"
)

// leadPastOldEntry makes the new code's calls or jumps to a function's old entry go to its new one.
func (p *pair) leadPastOldEntry(function string, opcode byte) {
	old, now := p.old(function), p.now(function)
	for _, name := range []string{".text.postlink", ".text.postlink.cold"} {
		s := p.out.Section(name)
		for at := range len(s.Data) - 4 {
			if end := uint32(s.Addr) + uint32(at) + 5; s.Data[at] == opcode && end+binary.LittleEndian.Uint32(s.Data[at+1:]) == old {
				binary.LittleEndian.PutUint32(s.Data[at+1:], now-end)
			}
		}
	}
}

// The runtime's list of initializers holds the address of os.init, so that keeps it.
func TestGoRestartPastAKeptAddress(t *testing.T) {
	const jump = 0xe9
	p := shuffledGo(t, "exe").clone(t)
	p.leadPastOldEntry("os.init", jump)
	if err := p.check(); err == nil || !strings.Contains(err.Error(), `starts "os.init" again, but not at the address`) {
		t.Error(err)
	}
}
